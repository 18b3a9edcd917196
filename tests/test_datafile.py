"""Data files as users have them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr.data import datafile, design, totals

CLEAN = pd.DataFrame({"y": [1.5, -2.25, 1200.5], "x": [1.0, 2.0, 3.0], "g": ["a", "b c", "a"]})
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "feather": lambda table, path: table.to_feather(path),
}


@pytest.fixture
def read(tmp_path):
    def of_text(text, wanted=("y", "x"), **options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8", newline="")
        return datafile.read(tmp_path / "data.csv", wanted, **options)

    return of_text


def values(column):
    return [None if pd.isna(value) else value for value in column]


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
        "\n\ny,x,g\n\n1.5,1,a\n-2.25,2,b c\n1200.5,3,a\n\n",
        "```csv\ny,x,g\n1.5,1,a\n-2.25,2,b c\n1200.5,3,a\n```\n\n",
        "~~~\ng;y;x\na;1,5;1\nb c;-2,25;2\na;1200,5;3\n~~~",
        "| y | x | g |\n|--:|---|:---|\n| 1.5 | 1 | a |\n| -2.25 | 2 | b c |\n| 1200.5 | 3 | a |\n",
    ],
)
def test_saved_forms_give_the_clean_table(read, text):
    assert read(text).to_dict("list") == CLEAN.to_dict("list")


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_file_gives_the_same_table(tmp_path, kind):
    table = pd.DataFrame({"y": [1 / 4, np.nan, -1e-9, 7], "code": ["007", "7", "1.10", "1.1"]})
    table["region"] = ["EU", "NA", None, "SA"]
    WRITERS[kind](table, path := tmp_path / f"data.{kind}")
    found = datafile.read(path, list(table), ["code"])
    assert {name: values(found[name]) for name in found} == {name: values(table[name]) for name in table}
    assert values(datafile.read(path, ["y"], missing=["7"])["y"])[2:] == [-1e-9, None]
    with pytest.raises(ValueError, match="has no column 'z'"):
        datafile.read(path, ["y", "z"])


@pytest.mark.parametrize("kind", list(WRITERS)[1:])
def test_a_damaged_file_is_named(tmp_path, kind):
    WRITERS[kind](CLEAN, path := tmp_path / f"data.{kind}")
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match=f"cannot read .*data.{kind}"):
        datafile.read(path, ["y"])


@pytest.mark.parametrize("kind", ["csv", "parquet", "feather"])
def test_long_identifiers_keep_every_digit(tmp_path, kind):
    ids = [10**17 + 1, None, 10**17 + 2]
    WRITERS[kind](CLEAN.assign(id=pd.array(ids, "Int64")), path := tmp_path / f"data.{kind}")
    assert values(datafile.read(path, ["id"], ["id"])["id"]) == ids


@pytest.mark.parametrize(
    ("cells", "levels"),
    [("10 2 1", [1, 2, 10]), ("1.5 1 10", [1, 1.5, 10]), ("10 007 9", ["007", "9", "10"]), ("9" * 20, ["9" * 20])],
)
def test_labels_are_in_numerical_order(read, cells, levels):
    column = read("\n".join(["g", *cells.split()]), ["g"], labels=["g"])["g"]
    assert list(column.astype("category").cat.categories) == levels


def test_padded_codes_that_are_used_as_numbers_get_a_warning(read):
    with pytest.warns(jaxqr.JaxqrWarning, match=r"holds 007.*write C\(x\)"):
        assert list(read("y,x\n1,007\n2,12")["x"]) == [7, 12]


@pytest.mark.parametrize(
    ("cells", "y", "expected", "told"),
    [
        ("EU,NA,SA", "2", ["EU", "NA", "SA"], "a category"),
        ("EU,NA,SA", "NA", ["EU", "NA", "SA"], "a category"),
        ("Europe,NA,", "2", ["Europe", "NA", None], ""),
        ("M,NA,F", "NA", ["M", None, "F"], ""),
        ("Europe,NA,Asia", "2", ["Europe", None, "Asia"], "missing"),
    ],
)
def test_na_in_a_column_of_text(read, recwarn, cells, y, expected, told):
    text = "\n".join(["y,g", *map(",".join, zip(["1", y, "4"], cells.split(","), strict=True))])
    table = read(text, ["y", "g"])
    assert (values(table["g"]), values(table["y"])) == (expected, [1, None if y == "NA" else 2, 4])
    assert [f"read as {told};" in str(warning.message) for warning in recwarn] == [True] * bool(told)
    assert ["NA" in values(read(text, ["g"], missing=[word])["g"]) for word in ("NA", "")] == [False, True]


def test_text_after_a_closing_fence_is_named(read):
    with pytest.raises(ValueError, match="row 6 follows the fence that ends the table in row 4"):
        read("```\ng,y,x\na,1,2\n```\n\nHope this helps\n")


@pytest.mark.parametrize("kind", ["xlsx", "csv"])
@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize(
    ("cell", "value"), [("infinity", np.inf), ("+INF", np.inf), ("-Inf", -np.inf), ("−∞", -np.inf), ("NAN", np.nan)]
)
def test_words_for_numbers_are_read_in_every_file(tmp_path, kind, row, cell, value):
    table, path = CLEAN.astype(object), tmp_path / f"data.{kind}"
    table.loc[row, "y"] = cell
    WRITERS[kind](table, path)
    np.testing.assert_array_equal(datafile.read(path, ["y", "x"])["y"], CLEAN["y"].mask(CLEAN.index == row, value))


def test_a_workbook_with_titles_and_several_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["y is in kg"]}).to_excel(book, sheet_name="About")
        CLEAN.to_excel(book, sheet_name="2025", startrow=3, startcol=1, index=False)
        CLEAN[["y", "x"]].head(2).to_excel(book, sheet_name="2026", index=False)
    assert datafile.read(path, ["y", "g"]).to_dict("list") == CLEAN.to_dict("list")
    with pytest.raises(ValueError, match="'2025', '2026': say which sheet"):
        datafile.read(path, ["y", "x"])
    assert len(datafile.read(path, ["y", "x"], sheet="2026")) == 2


def test_only_text_in_a_workbook_can_be_ambiguous(tmp_path):
    pd.DataFrame({"y": [1.183, 2.572], "x": ["1.183", "2.572"]}).to_excel(path := tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="column 'x': 1.183 is ambiguous"):
        datafile.read(path, ["y", "x"])
    assert datafile.read(path, ["y", "x"], decimal=",").to_dict("list") == {"y": [1.183, 2.572], "x": [1183, 2572]}


def test_a_stata_number_with_one_labelled_value_is_no_category(tmp_path):
    table = pd.DataFrame({"y": [1.0, 3, 2, 5], "age": [30, 41, 99, 52]})
    table.to_stata(path := tmp_path / "data.dta", value_labels={"age": {99: "refused"}})
    with pytest.raises(ValueError, match="'refused'"):
        design.build("y ~ age", datafile.read(path, ["y", "age"]))
    assert values(datafile.read(path, ["age"], missing=["refused"])["age"]) == [30, 41, None, 52]


def sales(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"name": "a", "x": rng.integers(1, 30, rows), "y": rng.normal(size=rows)})


def with_total(table, place, label, over=slice(None)):
    total = pd.DataFrame([table[["x", "y"]][over].sum()]).assign(name=label)
    return pd.concat([table[:place], total, table[place:]], ignore_index=True)


@pytest.mark.parametrize(("rows", "label", "digits"), [(8, "Gesamt", 2), (8, None, 17), (3000, None, 2)])
def test_a_total_is_found_under_any_label_and_named(read, rows, label, digits):
    for place in 0, rows:
        text = with_total(sales(rows), place, label).round(digits).to_csv(index=False)
        with pytest.raises(ValueError, match=f"row {place + 3} looks like a total"):
            read(f"Sales\n{text}\nSource: the accounts")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_subtotal_is_found_in_every_kind_of_file(tmp_path, kind):
    WRITERS[kind](with_total(sales(90), 30, "North", slice(30)), path := tmp_path / f"data.{kind}")
    with pytest.raises(ValueError, match=f"row {32 if kind in ('csv', 'xlsx') else 31} looks like a total"):
        datafile.read(path, ["y", "x"])


def test_a_label_counts_only_with_a_figure_to_match(read):
    text = sales(30).to_csv(index=False)
    assert len(read(f"{text}Total,12,0.3")) == 31  # a firm
    for row in "Total,400,", f"Average,{sales(30).x.mean():.2f},":
        with pytest.raises(ValueError, match="row 32 .* looks like a total"):
            read(text + row)


def test_honest_tables_have_no_totals():
    rng = np.random.default_rng(0)
    draws = [
        lambda n: rng.integers(-3, 4, n),
        lambda n: rng.poisson(8, n),
        lambda n: rng.normal(size=n).round(2),
        lambda n: np.sort(rng.lognormal(3, 2, n).round()),
        lambda n: np.where(rng.random(n) < 0.2, rng.choice([-1e15, 1e15, 99999], n), rng.normal(size=n)),
        lambda n: 2.0 ** (np.arange(n) % 40),
        lambda n: np.arange(n),
    ]
    refused = 0
    for _ in range(500):
        rows, kinds = rng.choice([5, 12, 50, 400]), rng.integers(len(draws), size=rng.choice([2, 3, 8]))
        try:
            totals.refuse(pd.DataFrame({kind: draws[kind](rows) for kind in kinds}), Path())
        except ValueError:
            refused += 1
    assert not refused
