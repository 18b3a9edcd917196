"""Penalised splines: curves in one variable, and surfaces in two."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Numeric
from jaxqr.core.pytree import static
from jaxqr.terms import margins
from jaxqr.terms.base import Columns, Table, Term
from jaxqr.terms.margins import Margin

DIRECTIONS = {"increasing": 1, "decreasing": -1}
DEFAULT_SIZES = {1: 20, 2: 6}  # k for a curve and for a surface
SMALLEST_SIZE, LARGEST_SIZE = 3, 400  # two values make a straight line; the cost grows with the cube of the size
STRAIGHT = -1  # in place of a block's number, for a column that has no curvature
SAME_LINE = 1 - 1e-10  # a squared correlation
STRAIGHT_SIZE = 4.0  # of such a column: where all share one sd, a steep trend then does not roughen the curve


class SmoothColumns(Columns):
    """A smooth's columns. Those in a block bend in the same way, and so share a variance."""

    values_at_knots: Numeric = None  # of a monotone curve, from its effects, with the sign that makes them increase
    shares: Numeric = None  # of the rows, that each of those values decides
    blocks: tuple[int, ...] = static(default=())
    local: bool = static(default=False)  # whether each column bends the curve at one knot, in order

    def times(self, effects: np.ndarray) -> np.ndarray:
        return np.asarray(effects @ self.values.T) if self.values.ndim == 2 else super().times(effects)

    def line_in(self, X: np.ndarray) -> np.ndarray:
        """What each column's coefficient adds to that of the curve's straight line: nothing, unless it is that line."""
        line, centred = self.values[:, 0] - self.values[:, 0].mean(), X - X.mean(0)
        products, squares = line @ centred, line @ line
        return np.asarray(products / squares * (products**2 > SAME_LINE * squares * (centred**2).sum(0)))

    def constrained(self, effects: np.ndarray, slopes: np.ndarray | float = 0.0) -> np.ndarray:
        """The effects of the nearest curves that are monotone, with these `slopes` added (Lin and Dunson 2014)."""
        line = np.multiply.outer(slopes, np.eye(effects.shape[-1])[0])
        values = _isotonic((effects + line) @ self.values_at_knots.T, self.shares)
        return np.asarray(np.diff(values) @ np.linalg.inv(np.diff(self.values_at_knots, axis=0)).T - line)


class Splines(NamedTuple):
    """A smooth's margins, the means of their products, which need not be zero, and the size of its multiplier."""

    margins: list[Margin]
    centre: np.ndarray | float
    unit: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Smooth(Term):
    """What `s(x)` and `te(x, z)` mean in a formula. The curve is multiplied by the column `times`, if there is one."""

    of: str | Sequence[str]
    k: int | Sequence[int] | None = None
    period: float | None = None
    monotone: str | None = None
    times: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "of", of := (self.of,) if isinstance(self.of, str) else tuple(self.of))
        super().__post_init__()
        if len(of) not in DEFAULT_SIZES or self.by is not None or (len(of) > 1 and (self.period or self.monotone)):
            raise ValueError(f"{self.name}: a Smooth is of one or two columns, and takes `times` in place of `by`")
        k = DEFAULT_SIZES[len(of)] if self.k is None else self.k
        sizes: tuple = tuple(k) if isinstance(k, list | tuple) else (k,) * len(of)
        whole = len(sizes) == len(of) and all(isinstance(size, numbers.Integral) for size in sizes)
        if not whole or min(sizes) < SMALLEST_SIZE or math.prod(sizes) > LARGEST_SIZE:
            most = int(LARGEST_SIZE ** (1 / len(of)))
            raise ValueError(f"{self.name}: k must be a whole number from {SMALLEST_SIZE} to {most}, not {k!r}")
        object.__setattr__(self, "k", tuple(map(int, sizes)))
        if self.period is not None and not (isinstance(self.period, numbers.Real) and 0 < self.period < math.inf):
            raise ValueError(f"{self.name}: period must be one positive number, such as 24, not {self.period!r}")
        if self.monotone is not None and not (isinstance(self.monotone, str) and self.monotone in DIRECTIONS):
            raise ValueError(f"{self.name}: monotone must be 'increasing' or 'decreasing', not {self.monotone!r}")
        if self.monotone and self.period:
            raise ValueError(f"{self.name} cannot be both periodic and monotone: only a constant is")

    @property
    def name(self) -> str:  # type: ignore[override]
        """As in a formula, but without the options."""
        return f"{'s' if len(self.of) == 1 else 'te'}({', '.join(self.of)})" + (f":{self.times}" if self.times else "")

    @property
    def numbers(self) -> list[str]:
        return [*self.of, *([self.times] if self.times else [])]

    @property
    def sizes(self) -> tuple[int, ...]:
        """k, for each variable."""
        assert isinstance(self.k, tuple)
        return self.k

    def describe(self, count: int) -> str:
        return f"{count} coefficients of {self.name}"

    def counted(self, fitted: Table) -> np.ndarray:
        """Which rows the curve applies to."""
        return np.asarray(fitted[self.times] != 0) if self.times else np.ones(len(fitted[self.of[0]]), bool)

    def basis(self, rows: Table, fitted: Table) -> np.ndarray:
        return np.asarray(self.columns(rows, fitted).values)

    def columns(self, rows: Table, fitted: Table) -> SmoothColumns:
        return self.evaluated(self.splines(fitted), rows)

    def splines(self, fitted: Table) -> Splines:
        """What the columns take from the fitted rows."""
        found = [self._margin(name, size, fitted) for name, size in zip(self.of, self.sizes, strict=True)]
        centre = self._products(found, fitted)[0].mean(0) if len(found) > 1 else 0.0
        unit = np.sqrt(np.mean(fitted[self.times][self.counted(fitted)] ** 2)) if self.times else 1.0
        return Splines(found, centre, unit)

    def evaluated(self, splines: Splines, rows: Table) -> SmoothColumns:
        """The columns in these rows. A category's curve is computed only in its own, and in those that lack a value."""
        found, centre, unit = splines
        if self.times:
            some = self.counted(rows) | np.isnan(sum(rows[name] for name in self.of))
            own, blocks = self._products(found, {name: rows[name][some] for name in self.of})
            values = np.zeros((len(some), own.shape[1]))
            values[some] = (own - centre) * (rows[self.times][some, None] / unit)
        else:
            values, blocks = self._products(found, rows)
            values -= centre
        made = SmoothColumns(np.zeros(len(values), np.int32), values, self.scale, 1, type(self), self.name)
        if self.monotone:
            at_knots = DIRECTIONS[self.monotone] * np.hstack([STRAIGHT_SIZE * found[0].line, found[0].bends])
            made = made.replace(values_at_knots=at_knots, shares=found[0].shares)
        return made.replace(blocks=blocks, local=len(found) == 1 and not self.period)

    def _margin(self, name: str, size: int, fitted: Table) -> Margin:
        everywhere = fitted[name]
        x = everywhere[self.counted(fitted)] if self.times else everywhere
        if len(margins.distinct_values(x, self.period)) < 2:
            within = " within the period" if self.period else ""
            raise ValueError(f"{self.name} needs at least two different values of {name}{within} among its rows")
        return margins.margin(x, everywhere, size, self.period)

    def _products(self, found: list[Margin], rows: Table) -> tuple[np.ndarray, tuple[int, ...]]:
        """Each product of a constant, a line or a bend in every variable, but for the constant one."""
        values, blocks = np.ones((len(rows[self.of[0]]), 1)), np.zeros(1, int)
        for name, one in zip(self.of, found, strict=True):
            curves = np.insert(one.curves(rows[name], np.hstack([one.line, one.bends])), 0, 1.0, 1)
            values = (values[:, :, None] * curves[:, None]).reshape(len(curves), values.shape[1] * curves.shape[1])
            blocks = (3 * blocks[:, None] + np.arange(3).repeat([1, one.line.shape[1], one.bends.shape[1]])).ravel()
        bent = (blocks % 3 == 2) | (blocks // 3 == 2)
        return (values * np.where(bent, 1, STRAIGHT_SIZE))[:, 1:], tuple(np.where(bent, blocks, STRAIGHT)[1:].tolist())


def _isotonic(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares along the last axis: each value is the largest, over starts, of the least mean from that start."""
    ordered, found = np.moveaxis(values, -1, 0), np.full(np.roll(values.shape, 1), -np.inf)
    weights = (weights + np.finfo(float).eps).reshape(-1, *[1] * (values.ndim - 1))
    for start in range(len(ordered)):
        means = (ordered[start:] * weights[start:]).cumsum(0) / weights[start:].cumsum(0)
        np.maximum(found[start:], np.minimum.accumulate(means[::-1])[::-1], out=found[start:])
    return np.moveaxis(found, 0, -1)
