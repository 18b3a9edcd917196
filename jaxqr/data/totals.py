"""Rows of totals, which a spreadsheet mixes in with the data, known by their arithmetic under any label or none."""

from pathlib import Path

import numpy as np
import pandas as pd

WORDS = r"(?i)(?:grand |sub-? ?)?(?:totals?|sums?|mean|average):?"
EDGE = 3  # rows at either end, where totals usually stand
# Evidence is counted in digits on which a cell and a sum agree. Chance gives a few in a long or wide table.
DIGITS_AT_EDGE = 4.5
DIGITS_INSIDE = 5  # and one more for each digit of the number of rows
MOST_ROUNDING = 0.05  # of a total
TOWERING = 2.5  # a sum this many times its largest term is further evidence, since data seldom hold such a value
_PLACES = 10.0 ** np.arange(-12, 7)


def refuse(table: pd.DataFrame, path: Path) -> None:
    """Name the first row of totals by the table's index."""
    numbers = {name: column.to_numpy(float, na_value=np.nan) for name, column in table.select_dtypes("number").items()}
    rows, multiplicity = len(table), np.log10(max(len(numbers) / 2, 1))
    if rows < 3:
        return
    evidence, agreeing = np.zeros((3, rows)), np.zeros((3, rows), int)
    for values in numbers.values():
        digits = _agreement(np.nan_to_num(values, posinf=0, neginf=0))
        evidence += np.maximum(digits - multiplicity, 0)
        agreeing += digits > 0
    evidence -= agreeing == 1  # one column alone must do better
    at_edge = (np.arange(rows) < EDGE) | (np.arange(rows) >= rows - EDGE)
    needed = np.where(at_edge, DIGITS_AT_EDGE, DIGITS_INSIDE + np.log10(rows))
    for row in np.flatnonzero((evidence >= needed).any(0))[:1]:
        raise ValueError(f"{path}: row {table.index[row]} looks like a total, since it adds up other rows; remove it")
    for _, column in table.select_dtypes(exclude=["number", "bool"]).items():
        edge = column[at_edge].astype("string")
        for row, label in edge[edge.str.fullmatch(WORDS).fillna(False)].items():
            if (column == label).sum() == 1 and any(_sums_up(v, table.index.get_loc(row)) for v in numbers.values()):
                raise ValueError(f"{path}: row {row} ({label}) looks like a total; remove it")


def _agreement(values: np.ndarray) -> np.ndarray:
    """For each cell, the digits that it shares with the sum of the cells above it, below it, and both."""

    def either_side(running: np.ufunc, terms: np.ndarray) -> np.ndarray:
        above, below = (np.append(0, running.accumulate(ordered)[:-1]) for ordered in (terms, terms[::-1]))
        return np.array([above, below[::-1], running(above, below[::-1])])

    sums, digits = either_side(np.add, values), np.zeros((3, len(values)))
    near = np.nonzero(np.abs(values - sums) < MOST_ROUNDING * np.abs(values))
    if not len(near[0]):
        return digits
    size, gap, unit = np.abs(values[near[1]]), np.abs(values[near[1]] - sums[near]), _last_place(values)
    counts, largest = either_side(np.add, 1.0 * (values != 0))[near], either_side(np.maximum, np.abs(values))[near]
    rounding = unit * np.sqrt(counts) + 1e-6 * size  # of each term, or to single precision
    ratio = size / largest
    # A missing-value code equals the sum that its twin swamps, and a doubled dose the sum of those before it
    patterned = (np.abs(ratio - 1) < 1e-3) | (np.abs(ratio - 2) < 2e-3)
    agree = (gap <= rounding) & (counts >= 3) & ~patterned & (size >= 10 * unit)
    towering = ((ratio >= TOWERING) & (gap <= np.maximum(unit, 0.002 * size))) * (
        1 + 4 * np.log10(np.minimum(ratio, 10))
    )  # 2.6 to 5 digits
    digits[near] = agree * (np.log10(size / np.maximum(gap, unit)) + towering)
    return digits


def _last_place(values: np.ndarray) -> float:
    """The power of ten that the values were rounded to."""
    sample = values[:: max(1, len(values) // 1000)]
    multiples = sample / _PLACES[:, None]
    whole = (np.abs(multiples - multiples.round()) <= 1e-12 * np.abs(multiples)).all(1)
    return float(_PLACES[whole].max(initial=_PLACES[0]))


def _sums_up(values: np.ndarray, row: int) -> bool:
    """Whether a cell is as large as an outdated total, or is the others' mean. Total is also a firm's name."""
    others = np.delete(values, row)
    others = others[np.isfinite(others)]
    if len(others) < 2:
        return False
    is_mean = abs(values[row] - others.mean()) < 0.002 * others.std()
    return bool(is_mean or abs(values[row]) > max(np.abs(others).max(), abs(others.sum()) / 2))
