"""A user's data file, of whichever kind, as a frame."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from jaxqr.checks import listed
from jaxqr.data import cells, csvfile, totals

WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
TYPED = ".dta", ".parquet", ".pq", ".feather", ".arrow"


def read(
    path: str | Path,
    wanted: Collection[str],
    labels: Collection[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    missing: Collection[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """The table that holds the wanted columns. The suffix gives the kind of file, and any other is read as CSV.

    `labels` are the columns whose values only name things. `missing` are the texts that stand for no value.
    """
    path, reading = Path(path), cells.Reading(wanted, labels, decimal, missing)
    kind = path.suffix.lower()
    if sheet is not None and kind not in WORKBOOKS:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    if kind in TYPED:
        table = _typed(path, reading)
    else:
        table = _workbook(path, reading, sheet) if kind in WORKBOOKS else csvfile.read(path, reading, encoding)
    totals.refuse(table, path)
    return table.reset_index(drop=True)


def _workbook(path: Path, reading: cells.Reading, sheet: str | None) -> pd.DataFrame:
    with _opening(path):
        sheets = pd.read_excel(path, None if sheet is None else [sheet], header=None, dtype=object, na_filter=False)

    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            return "" if pd.isna(cell) else repr(cell).replace(".", reading.decimal or ".")
        return str(cell)

    tops = {name: grid.head(cells.HEADER_ROWS).map(as_text).to_numpy().tolist() for name, grid in sheets.items()}
    headers = {name: cells.find_header(rows, reading.wanted) for name, rows in tops.items() if rows}
    if not headers:
        raise ValueError(f"{path} is empty")
    name = max(headers, key=lambda name: headers[name].found)
    headers[name].require(reading.wanted, path)
    if len(rivals := [other for other, header in headers.items() if header.found == headers[name].found]) > 1:
        raise ValueError(f"{path} has these columns in the sheets {listed(map(repr, rivals))}: say which sheet to read")
    grid = sheets[name].iloc[headers[name].row + 1 :]
    columns = {}
    for (place, column), title in zip(grid.items(), headers[name].names, strict=True):
        numeric = title not in reading.labels and all(type(cell) in (int, float) or cell == "" for cell in column)
        columns[place] = column.mask(column == "").astype(float) if numeric else column.map(as_text).astype("string")
    return cells.interpret(pd.DataFrame(columns), headers[name], dataclasses.replace(reading, comma_likely=True))


def _typed(path: Path, reading: cells.Reading) -> pd.DataFrame:
    """A file that knows its columns' types. Nullable integers keep every digit of an identifier."""
    with _opening(path), path.open("rb") as file:
        if path.suffix.lower() == ".dta":
            table = pd.read_stata(file)
        else:
            reader = pd.read_parquet if path.suffix.lower() in (".parquet", ".pq") else pd.read_feather
            table = reader(file, dtype_backend="numpy_nullable")
    indexed = [name for name in table.index.names if name in reading.wanted and name not in table]
    table = table.reset_index(indexed).rename(columns=str)
    cells.Header(0, list(table)).require(reading.wanted, path)
    for name, column in table.items():
        if column.dtype == "category" and column.cat.categories.inferred_type.startswith("mixed"):
            column = column.astype(object)  # numbers with a label for a few, such as 99 for "refused"
        if not pd.api.types.is_numeric_dtype(column):
            column = column.mask(column.isin([""]))  # Stata's missing text
        table[name] = cells.without_codes(column, reading)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


@contextlib.contextmanager
def _opening(path: Path) -> Iterator[None]:
    """Name the file in a library's error. Each library has errors of its own for a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}: {error}") from None
