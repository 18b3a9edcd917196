"""The command line, and the CSV files that spreadsheets save."""

import pandas as pd
import pytest
from samples import line

import jaxqr
from jaxqr import cli
from jaxqr.data import csvfile, design

CLEAN = pd.DataFrame({"y": [1.5, -2.25, 1200.5], "x": [1.0, 2.0, 3.0], "g": ["a", "b c", "a"]})


@pytest.mark.parametrize(
    "text",
    [
        "y,x,g\n1.5,1,a\n-2.25,2,b c\n1200.5,3,a",
        "\ufeffy,x,g\r\n1.5,1,a\r\n-2.25,2,b c\r\n1200.5,3,a\r\n",
        "y;x;g\n1,5;1;a\n-2,25;2;b c\n1.200,5;3;a\n",
        "sep=;\ny;x;g\n1,5;1;a\n−2,25;2;b c\n1 200,5;3;a\n",
        "y\tx\tg\n1.5\t1\ta\n-2.25\t2\tb c\n1200.5\t3\ta\n",
        'Results, 2026,\n,,\ny,x,g\n1.5,1,a\n,,\n\n-2.25,2,"b c"\n"1,200.5",3,a\n,,\n',
        "y, x, g,\n1.5, 1, a ,\n-2.25, 2, b c,\n1200.5, 3, a,\n",
        ",y,x,g\n0,1.5,1,a\n1,-2.25,2,b c\n2,1200.5,3,a\n",
    ],
)
def test_saved_forms_give_the_clean_table(tmp_path, text):
    (tmp_path / "data.csv").write_text(text, encoding="utf-8", newline="")
    table = csvfile.read(tmp_path / "data.csv", ["y", "x"])
    assert table.to_dict("list") == CLEAN.to_dict("list")


@pytest.fixture
def main(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line().to_csv("data.csv", index=False)
    return lambda *arguments: (cli.main(arguments), *capsys.readouterr())


def test_fit_prints_and_writes_what_the_library_gives(main):
    arguments = "fit", "data.csv", "y ~ x", "--tau", "0.1,0.5", "--out", "out"
    status, out, _ = main(*arguments)
    expected = jaxqr.fit("y ~ x", line(), [0.1, 0.5])
    assert (status, out) == (0, f"{expected!r}\n")
    assert pd.read_csv("out/summary.csv")["estimate"].tolist() == pytest.approx(expected.beta.ravel())
    pd.testing.assert_frame_equal(jaxqr.load("out/fit.nc").coef, expected.coef)
    assert "--overwrite" in main(*arguments)[2]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, ["fit", "none.csv", "y ~ x"], "none.csv"),
        (None, ["fit", "data.csv", "y ~ z"], "no column 'z'"),
        (None, ["fit", "data.csv", "y ~ (x"], "cannot read the formula"),
        (None, ["fit", "data.csv", "y ~ x", "--tau", "50"], "tau"),
        (None, ["fit", "data.csv", "y ~ x", "--prior", "laso"], "--prior must be one of"),
        (None, ["fit", "data.csv", "y ~ x", "--binary"], "0 and 1"),
        (None, ["fit", "data.csv", "y ~ x", "--lower", "0"], "beyond the limits"),
        (None, ["run", "sprase", "--out", "out"], "the bundled studies are"),
        (None, ["run", "sparse", "--out", "out", "--methods", "BLQR"], "BLQR"),
        (None, ["report", "."], "holds no study"),
        (b"", ["fit", "data.csv", "y ~ x"], "is empty"),
        (b"y;x\n1,200;1\n2,500;2\n3,100;4", ["fit", "data.csv", "y ~ x"], "1,200 is ambiguous"),
        (b"y,x\n1,5,1\n2,5,2", ["fit", "data.csv", "y ~ x"], "more values than"),
        (b"y,x\n1,1\n2,3\n3,oops\n4,2", ["fit", "data.csv", "y ~ x"], "'oops'"),
        (b"y,x\nkg,\n1,1\n2,3\n4,2", ["fit", "data.csv", "y ~ x"], "'kg'"),
        (b"g,y,x\na,1,1\nb,2,3\nTotal,3,4", ["fit", "data.csv", "y ~ x"], "looks like a total"),
        ("y,x,café\n1,2,3".encode("cp1252"), ["fit", "data.csv", "y ~ x"], "encoding"),
    ],
)
def test_a_mistake_gets_one_line(main, tmp_path, content, arguments, message):
    if content is not None:
        (tmp_path / "data.csv").write_bytes(content)
    status, out, error = main(*arguments)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error


def test_two_spellings_of_a_category(tmp_path):
    (tmp_path / "data.csv").write_text("y,g\n1,caf\u00e9\n2,cafe\u0301\n3,North\n4,north.\n5,north.", encoding="utf-8")
    with pytest.warns(jaxqr.JaxqrWarning, match="'North', 'north.', which look alike"):
        terms = design.build("y ~ g", csvfile.read(tmp_path / "data.csv", ["y", "g"])).terms
    assert terms == ["Intercept", "g[T.caf\u00e9]", "g[T.north.]"]


def test_an_identifier_is_refused_even_if_mostly_missing():
    data = line().assign(name=[f"row {k}" if k < 100 else None for k in range(300)])
    with pytest.raises(ValueError, match="100 different texts"):
        design.build("y ~ name", data)
