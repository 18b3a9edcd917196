"""The text cells of a CSV file or a sheet, read as a header, numbers, labels and missing values."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxqr.checks import listed, warn

HEADER_ROWS = 100  # that are searched for the header
MISSING = "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null", "."
PADDED = r"0\d+"
_FENCE, _RULE = r"(?:```+|~~~+)", r":?-+:?"  # Markdown's, after a block of code and below a table's header
_NOT_FINITE = r"(?i:inf(?:inity)?|nan|∞)"
_SPACES = "[\\s\u00a0\u202f'’]"


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the caller knows of a table."""

    wanted: Collection[str]
    labels: Collection[str] = ()
    decimal: str | None = None
    missing: Collection[str] | None = None  # in any column; if given, MISSING holds for numbers only
    comma_likely: bool = False  # as a decimal mark, so that 1.200 is ambiguous too

    @property
    def dots_are_decimal(self) -> bool:
        """Whether 1.200 can be read without a look at the other cells."""
        return self.decimal == "." or not (self.decimal or self.comma_likely)


class Header(NamedTuple):
    """A row of names, counted from zero, and how many of the wanted names it holds."""

    row: int
    names: list[str]
    found: int = 0

    @property
    def merit(self) -> tuple[int, int, int]:
        """The best has most wanted names, then most cells, and then comes first."""
        return self.found, sum(map(bool, self.names)), -self.row

    def require(self, wanted: Collection[str], path: Path) -> None:
        """Refuse a header that lacks a wanted name."""
        if absent := [name for name in wanted if name not in self.names]:
            raise ValueError(
                f"{path} has no column {listed(map(repr, absent))}; its header is {listed(self.names, 20)}"
            )


def find_header(rows: Iterable[list[str]], wanted: Collection[str]) -> Header:
    """The header, below any titles. It is found in any case of letters, so that an error can show it."""
    stripped, folded = ([cell.strip() for cell in row] for row in rows), {name.casefold() for name in wanted}
    headers = (Header(k, names, len(folded.intersection(map(str.casefold, names)))) for k, names in enumerate(stripped))
    return max(headers, key=lambda header: header.merit)


def interpret(grid: pd.DataFrame, header: Header, reading: Reading) -> pd.DataFrame:
    """The rows below the header as named columns, indexed by the row numbers that a spreadsheet shows."""
    grid = grid.set_axis(pd.RangeIndex(len(grid)) + header.row + 2)
    grid = _without_markdown(grid)
    named = [place for place, name in enumerate(header.names) if name]
    numeric = set(grid.select_dtypes("number"))  # which the file's library has read already
    texts = {place: grid[place].astype("string").str.strip() for place in named if place not in numeric}
    texts = {place: text.mask(text.isin(["", *(reading.missing or ())])) for place, text in texts.items()}
    table = pd.DataFrame({place: texts.get(place, grid[place]) for place in named}, copy=False).dropna(how="all")

    texts = {place: table[place].rename(header.names[place]) for place in texts}
    columns = {p: _column(texts[p], reading) if p in texts else without_codes(table[p], reading) for p in named}
    if reading.missing is None:
        in_numbers = any((text == "NA").any() for place, text in texts.items() if columns[place].dtype != "string")
        columns |= {place: _with_na(columns[place], text, in_numbers, reading) for place, text in texts.items()}
    return pd.DataFrame(columns, copy=False).set_axis([header.names[place] for place in named], axis=1)


def without_codes(column: pd.Series, reading: Reading) -> pd.Series:
    """The column without the user's missing values, whether 99 is written as 99 or 99.0."""
    if not reading.missing:
        return column
    codes = pd.Series(list(reading.missing), dtype=object)
    if pd.api.types.is_numeric_dtype(column):
        codes = pd.to_numeric(codes, errors="coerce").dropna()
    return column.mask(column.isin(codes))


def _without_markdown(grid: pd.DataFrame) -> pd.DataFrame:
    """A table that was pasted from Markdown has a rule below its header, or ends at a fence."""
    if (top := grid.head(1).astype("string").stack().str.strip().replace("", None).dropna()).size > 1:
        grid = grid.iloc[1:] if top.str.fullmatch(_RULE).all() else grid
    if pd.api.types.is_numeric_dtype(first := grid.iloc[:, 0]):
        return grid
    for fence in grid.index[first.astype("string").str.fullmatch(rf"\s*{_FENCE}\s*").fillna(False)][:1]:
        filled = grid.loc[fence:].astype("string").fillna("").map(str.strip).ne("")
        if filled.iloc[0].sum() > 1:  # a value like any other
            break
        if len(later := filled.index[filled.any(axis=1)][1:]):
            raise ValueError(f"row {later[0]} follows the fence that ends the table in row {fence}; remove it")
        return grid.loc[: fence - 1]
    return grid


def _column(text: pd.Series, reading: Reading) -> pd.Series:
    present = text[text.notna() & ~text.isin(MISSING)]
    if len(present) and present.isin(["True", "TRUE", "true", "False", "FALSE", "false"]).all():
        return (present.str.lower() == "true").reindex(text.index)
    numbers = _numbers(present, reading)
    if numbers is None:
        return (present if reading.missing is None else text).str.normalize("NFC").reindex(text.index)
    numbers = without_codes(numbers, reading).dropna()
    present = present.loc[numbers.index]
    if text.name in reading.labels:
        return _labels(present, numbers).reindex(text.index)
    if text.name in reading.wanted and (padded := present.str.fullmatch(PADDED)).any():
        warn(
            f"column {text.name!r} holds {present[padded].iloc[0]}, and is read as numbers: "
            f"write C({text.name}) if it holds codes"
        )
    return numbers.reindex(text.index)


def _numbers(text: pd.Series, reading: Reading) -> pd.Series | None:
    """The cells as numbers, if all of them read as numbers with one decimal mark."""
    if reading.dots_are_decimal and not text.str.contains("_", regex=False).any():  # Python takes 1_2 for 12
        with contextlib.suppress(ValueError):
            return text.astype("float64")
    if not text.head(1).str.contains(rf"\d|{_NOT_FINITE}").all():  # spares a column of words the search below
        return None
    text = text.str.replace("−", "-").str.replace("∞", "inf")
    text = text.str.replace(rf"(?<=\d){_SPACES}(?=\d{{3}})", "", regex=True)
    readings = {}
    for mark in reading.decimal or ".,":
        other = "," if mark == "." else "."
        pattern = rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
        if text.str.fullmatch(f"{pattern}|[-+]?{_NOT_FINITE}").all():
            with contextlib.suppress(ValueError):  # a lone sign or mark
                readings[mark] = text.str.replace(other, "").str.replace(mark, ".").astype("float64")
    if len(readings) == 2 and (differ := readings["."] != readings[","]).any():
        value = text[differ].iloc[0]
        if reading.comma_likely or "," in value:
            if text.name not in reading.wanted or text.name in reading.labels:
                return None
            raise ValueError(f"column {text.name!r}: {value} is ambiguous; say whether the decimal mark is . or ,")
    return next(iter(readings.values()), None)


def _labels(text: pd.Series, numbers: pd.Series) -> pd.Series:
    """Labels stay as they are written, and in numerical order. They are numbers only where that loses nothing."""
    order = numbers.groupby(text).first().sort_values(kind="stable")
    if order.index.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        return text.astype(object).map(int).astype("Int64")
    if all(label == f"{number:.15g}" or label == repr(number) for label, number in order.items()) and order.is_unique:
        return numbers
    return text.astype(object).astype(pd.CategoricalDtype(list(order.index)))


def _with_na(column: pd.Series, text: pd.Series, in_numbers: bool, reading: Reading) -> pd.Series:
    """NA is missing, except among codes like EU and SA, or in a column of text that leaves its gaps empty.

    `in_numbers` says whether this file writes NA for a missing number. Unless the file settles it, the user is told.
    """
    if column.dtype != "string" or not (na := text.isin(["NA"])).any():
        return column
    others = pd.Series(column.dropna().unique(), dtype="string")
    codes = others.str.fullmatch(r"[A-Z][A-Z/&-]{1,4}").mean() > 0.5 and not others.isin(["YES"]).any()
    is_label = codes or (text.hasnans and not in_numbers)
    settled = text.hasnans if is_label else in_numbers
    if not settled and column.name in reading.wanted:
        taken, advice = ("a category", "NA") if is_label else ("missing", "''")
        warn(f"in column {column.name!r}, NA is read as {taken}; if it is not, set the option missing to {advice}")
    return column.mask(na, "NA") if is_label else column
