"""The command line."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from samples import line

import jaxqr
from jaxqr import cli, outcomes
from jaxqr.data import datafile, design
from jaxqr.fitting import inputs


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
        (None, ["fit", "data.csv", "y ~ x", "--normal", "z=0,1"], "each name must be one of"),
        (None, ["fit", "data.csv", "y ~ x", "--normal", "x=0,1", "--normal", "x=1,1"], "twice"),
        (None, ["fit", "data.csv", "y ~ x", "--normal", "x=0,1", "--prior", "lasso"], "cannot be combined"),
        (None, ["fit", "data.csv", "y ~ x", "--cluster", "x,y,x"], "one column or two"),
        (None, ["fit", "data.csv", "y ~ x", "--serial", "day"], "no column 'day'"),
        (None, ["fit", "data.csv", "y ~ x", "--binary"], "0 and 1"),
        (None, ["fit", "data.csv", "y ~ x", "--lower", "0"], "beyond the limits"),
        (None, ["run", "sprase", "--out", "out"], "the bundled studies are"),
        (None, ["run", "sparse", "--out", "out", "--methods", "BLQR"], "BLQR"),
        (None, ["run", "sparse", "--out", "data.csv"], "cannot write data.csv: it is not a folder"),
        (None, ["fit", "data.csv", "y ~ x", "--sheet", "a"], "not a workbook"),
        (None, ["report", "."], "holds no study"),
        (b"Y,X\n1,2\nx,3", ["fit", "data.csv", "y ~ x"], "its header is Y, X"),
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


@pytest.mark.parametrize("out", ["data.csv", "data.csv/below", "taken", "dangling", "/proc"])
def test_an_unwritable_output_is_found_before_the_fit(main, tmp_path, monkeypatch, out):
    (tmp_path / "taken" / "fit.nc").mkdir(parents=True)
    (tmp_path / "dangling").mkdir()
    (tmp_path / "dangling" / "summary.csv").symlink_to("none/summary.csv")
    monkeypatch.setattr(jaxqr, "fit", lambda *_, **__: pytest.fail("the fit began"), raising=False)
    status, _, error = main("fit", "data.csv", "y ~ x", "--out", out, "--overwrite")
    assert status == 2 and out in error


def test_codes_and_identifiers_reach_the_fit_as_labels(main, monkeypatch):
    seen = []
    monkeypatch.setattr(jaxqr, "fit", lambda formula, table, *_, **__: seen.append(table), raising=False)
    line().assign(code=["1.1", "1.10", "1.2"] * 100, id=range(10**17, 10**17 + 300)).to_csv("data.csv", index=False)
    assert main("fit", "data.csv", "y ~ x + C(code)", "--cluster", "id")[0] == 0
    built = design.build("y ~ x + C(code)", seen[0], cluster="id")
    assert (built.terms[2:], len(built.labels("cluster"))) == (["C(code)[T.1.10]", "C(code)[T.1.2]"], 300)


def test_dependence_and_priors_reach_the_fit(main, monkeypatch):
    seen = []
    monkeypatch.setattr(jaxqr, "fit", lambda _, table, tau, **options: seen.append((table, options)), raising=False)
    more = {"City, State": ["1.1", "1.10", "1.2"] * 100, "year": [*range(1, 21)] * 15}
    line().assign(**more, day=pd.date_range("2020-01-01", periods=300)[::-1]).to_csv("data.csv", index=False)
    normals = "--normal", "x=-2,0.5", "--normal", "bs(x, df=4)=0,1e3"
    assert main("fit", "data.csv", "y ~ x", "--cluster", '"City, State", year', *normals)[0] == 0
    table, options = seen.pop()
    assert options["cluster"] == list(more) and table["City, State"].nunique() == 3
    assert options["prior"].mean == {"x": (-2, 0.5), "bs(x, df=4)": (0, 1000)}
    for name, periods in ("year", [*range(20)] * 15), ("day", [*range(300)][::-1]):
        assert main("fit", "data.csv", "y ~ x", "--serial", name)[0] == 0
        table, options = seen.pop()
        built = design.build("y ~ x", table, serial=options["serial"])
        assert inputs.dataset(built, outcomes.Continuous()).dependence.periods.tolist() == periods


@pytest.mark.parametrize("text", ["x", "x=1", "=1,2", "x=1,a", "x=1,2,3"])
def test_a_normal_prior_needs_a_term_and_two_numbers(main, capsys, text):
    with pytest.raises(SystemExit, match="2"):
        main("fit", "data.csv", "y ~ x", "--normal", text)
    assert "such as income=0.5,0.02" in capsys.readouterr().err


def test_an_ascii_locale_and_a_damaged_cache(tmp_path):
    line(20).rename(columns={"x": "größe"}).to_csv(tmp_path / "größe.csv", index=False)
    study = 'methods."ré" = "qr"\nreplications = 2\n[data]\nfile = "größe.csv"\nformula = "y ~ größe"'
    (tmp_path / "étude.toml").write_text(study, encoding="utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment["JAXQR_CACHE"] = str(tmp_path / "cache")

    def run(out):
        command = [sys.executable, "-m", "jaxqr", "run", "étude.toml", "--out", out, "--methods", "ré"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)

    first = run("é1")
    assert first.stdout.decode().startswith("étude\n") and first.stdout.decode().endswith("é1\n")
    assert "größe" in (tmp_path / "é1" / "summary.csv").read_text("utf-8")
    entry = max((tmp_path / "cache" / "programs").iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    second = run("é2")
    assert (second.stdout, second.stderr) == (first.stdout[:-2] + b"2\n", b"")
    assert entry.stat().st_size > 100


def test_a_study_reads_a_workbook_and_warns_once(main, tmp_path):
    line(30).assign(y=lambda d: d.y.mask(d.index == 4, -99)).to_excel("data.xlsx", sheet_name="a", index=False)
    data = 'file = "data.xlsx"\nsheet = "a"\nmissing = ["-99"]\nformula = "y ~ x"'
    (tmp_path / "s.toml").write_text(f'methods = ["qr"]\n[data]\n{data}')
    status, out, error = main("run", "s.toml", "--out", "out", "--replications", "2")
    assert (status, error.count("dropped 1 of 30 rows")) == (0, 1) and "n=20" in out


def test_two_spellings_of_a_category(tmp_path):
    (tmp_path / "data.csv").write_text("y,g\n1,caf\u00e9\n2,cafe\u0301\n3,North\n4,north.\n5,north.", encoding="utf-8")
    with pytest.warns(jaxqr.JaxqrWarning, match="'North', 'north.', which look alike"):
        terms = design.build("y ~ g", datafile.read(tmp_path / "data.csv", ["y", "g"])).terms
    assert terms == ["Intercept", "g[T.caf\u00e9]", "g[T.north.]"]


def test_an_identifier_is_refused_even_if_mostly_missing():
    data = line().assign(name=[f"row {k}" if k < 100 else None for k in range(300)])
    with pytest.raises(ValueError, match="100 different texts"):
        design.build("y ~ name", data)
