"""CSV files as spreadsheets save them."""

import csv
import itertools
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from jaxqr.checks import listed

SEPARATORS = ",;\t|"
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null", "."]
_SPACES = "[\\s\u00a0\u202f'’]"


def read(
    path: str | Path, wanted: Collection[str], decimal: str | None = None, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    """The table whose header is the first row that holds the wanted names."""
    try:
        separator, skipped, header = _header(Path(path), wanted, encoding)
        table = pd.read_csv(
            path,
            sep=separator,
            skiprows=skipped,
            names=range(len(header) + 1),  # one spare, for a separator at the end of each row
            dtype=None if separator == "," and decimal != "," else str,
            encoding=encoding,
            keep_default_na=False,
            na_values=MISSING,
            skipinitialspace=separator != "\t",
            low_memory=False,
        )
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text: save it as CSV UTF-8, or name its encoding, such as cp1252"
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).split('error: ')[-1].strip()}") from None
    if not isinstance(table.index, pd.RangeIndex) or table[len(header)].notna().any():
        row = table[len(header)].notna().argmax() + 1
        raise ValueError(f"{path}: data row {row} has more values than the header's {len(header)} names")

    for key, column in table.select_dtypes(exclude=["number", "bool"]).items():
        text = column.astype("string").str.strip().str.normalize("NFC")
        table[key] = text.mask(text.isin(MISSING))
    table = table.dropna(how="all")
    if len(table) and any(str(value).lower().rstrip(":") in ("total", "totals", "sum") for value in table.iloc[-1]):
        raise ValueError(f"{path}: the last row looks like a total; remove it")
    named = {key: name for key, name in enumerate(header) if name}
    columns = [_numbers(table[key].rename(name), separator, decimal, name in wanted) for key, name in named.items()]
    return pd.concat(columns, axis=1).reset_index(drop=True)


def _header(path: Path, wanted: Collection[str], encoding: str) -> tuple[str, int, list[str]]:
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, 100))
    if any("\0" in line for line in lines):
        raise UnicodeError
    candidates = []
    for separator in SEPARATORS:
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")):
            cells = [cell.strip() for cell in row]
            score = len(set(wanted) & set(cells)), sum(map(bool, cells)), -number
            candidates.append((score, separator, number + 1, cells))
    if not candidates:
        raise ValueError(f"{path} is empty")
    _, separator, skipped, header = max(candidates, key=lambda candidate: candidate[0])
    if missing := [name for name in wanted if name not in header]:
        raise ValueError(f"{path} has no column {listed(map(repr, missing))}; its header is {listed(header, 20)}")
    return separator, skipped, header


def _numbers(column: pd.Series, separator: str, decimal: str | None, wanted: bool) -> pd.Series:
    """Text as numbers, if all of it reads as numbers with one decimal mark."""
    if column.dtype != "string":
        return column
    text = column.dropna().str.replace("−", "-").str.replace(rf"(?<=\d){_SPACES}(?=\d{{3}})", "", regex=True)
    readings = {}
    for mark in decimal or ".,":
        other = "," if mark == "." else "."
        pattern = rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
        if (text.str.fullmatch(pattern) & text.str.contains(r"\d")).all():
            readings[mark] = text.str.replace(other, "").str.replace(mark, ".").astype(object).astype(float)
    if len(readings) == 2 and (differ := readings["."] != readings[","]).any():
        value = text[differ].iloc[0]
        if separator == ";" or "," in value:
            if not wanted:
                return column
            raise ValueError(f"column {column.name!r}: {value} is ambiguous; say whether the decimal mark is . or ,")
    if not readings:
        return column
    numbers = next(iter(readings.values()))
    return (numbers.astype("Int64") if text.str.fullmatch(r"-?\d{1,15}").all() else numbers).reindex(column.index)
