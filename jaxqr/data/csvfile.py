"""CSV files as spreadsheets save them."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from jaxqr.data import cells

SEPARATORS = ",;\t|"


def read(path: Path, reading: cells.Reading, encoding: str) -> pd.DataFrame:
    """The table whose header is the first row that holds the wanted names, indexed by the file's row numbers."""
    try:
        separator, header, padded = _layout(path, reading.wanted, encoding)
        spare = len(header.names)  # one more column, for a separator at the end of each row
        reading = dataclasses.replace(reading, comma_likely=separator == ";")
        as_text = [  # pandas reads the others' numbers faster, but forgets how they were written
            place
            for place, name in enumerate(header.names)
            if name in reading.labels or name in padded or not reading.dots_are_decimal
        ]
        grid = pd.read_csv(
            path,
            sep=separator,
            skiprows=header.row + 1,
            names=range(spare + 1),
            dtype=dict.fromkeys(as_text, "string"),
            encoding=encoding,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        )
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text: save it as CSV UTF-8, or name its encoding, such as cp1252"
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).split('error: ')[-1].strip()}") from None
    overflowing = grid[spare].astype("string").fillna("").str.strip() != ""
    if not isinstance(grid.index, pd.RangeIndex) or overflowing.any():
        row = header.row + 2 + (overflowing.argmax() if isinstance(grid.index, pd.RangeIndex) else 0)
        raise ValueError(f"{path}: row {row} has more values than the header's {spare} names")
    return cells.interpret(grid, header, reading)


def _layout(path: Path, wanted: Collection[str], encoding: str) -> tuple[str, cells.Header, set[str]]:
    """From the first lines: the separator, the header, and the columns with a value such as 007."""
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, cells.HEADER_ROWS))
    if any("\0" in line for line in lines):
        raise UnicodeError
    if not lines:
        raise ValueError(f"{path} is empty")
    rows = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=mark != "\t")) for mark in SEPARATORS}
    headers = {mark: cells.find_header(rows[mark], wanted) for mark in SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark].merit)
    (header := headers[separator]).require(wanted, path)
    named = (pair for row in rows[separator] for pair in zip(header.names, row, strict=False))
    return separator, header, {name for name, cell in named if re.fullmatch(cells.PADDED, cell)}
