"""Everything that the rest of the package may ask of a term."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np

from jaxqr import checks
from jaxqr.core import csr
from jaxqr.core.axes import ColumnLanes, Lanes, Numeric
from jaxqr.core.noise import Noise
from jaxqr.core.products import inner
from jaxqr.core.pytree import Pytree, static
from jaxqr.core.variates import half_cauchy_precision

Table = Mapping[str, np.ndarray]  # numbers as floats, and labels as codes that are -1 if the fit did not see them
# A label's effects have one sd, an sd each, a covariance matrix, or no law at all.
Law = Literal["shared", "independent", "correlated", "fixed"]
# A term's name labels an axis of the draws, and the role of its column `by`.
TAKEN_NAMES = None, "chain", "draw", "tau", "term", "beta", "sigma", "weights", "cluster", "serial"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Term:
    """A row adds z'u to its quantile: z is its `basis`, and u are the effects of its label in the column `by`.

    Effects are N(0, sd²), and sd is half-Cauchy with this `scale`, which by default is the spread of y.
    A subclass is a frozen dataclass of plain values. Its draws are `{name}_effect` and `{name}_sd`.
    """

    name: ClassVar[str]  # or a property, if a model may hold several terms of the class
    grouping: ClassVar[bool] = False  # its labels are many and short, so a calibrated fit imputes their effects
    by: str | None = None  # without it, all rows share one set of effects
    scale: float | None = None

    def __post_init__(self) -> None:
        if getattr(self, "name", None) in TAKEN_NAMES:
            raise ValueError(f"{type(self).__name__} needs a `name`, other than {checks.listed(TAKEN_NAMES[1:], 20)}")
        if self.scale is not None and not 0 < self.scale < np.inf:
            raise ValueError(f"{type(self).__name__}: scale must be finite and positive, not {self.scale!r}")

    @property
    def numbers(self) -> list[str]:
        """The numeric columns that `basis` reads."""
        return []

    @property
    def label_columns(self) -> list[str]:
        """The columns whose values together make a label. A table holds the labels' codes under `by`."""
        return [] if self.by is None else [self.by]

    @property
    def law(self) -> Law:
        """How a label's effects are related."""
        return "shared"

    def basis(self, rows: Table, fitted: Table) -> np.ndarray:
        """z, as (rows, effects of a label). Take knots and the like from the `fitted` rows."""
        raise NotImplementedError(f"{type(self).__name__} must define basis(rows, fitted)")

    @staticmethod
    def draw_precision(rng: Noise, effects: ColumnLanes, scale: Lanes, old: Lanes) -> Lanes:
        """1/sd² given the effects. Another prior for sd redefines this and `log_prior`."""
        return half_cauchy_precision(rng, scale, len(effects), inner(effects, effects), old)

    @staticmethod
    def log_prior(sd: Lanes, scale: Lanes) -> Lanes:
        """The log density of sd, up to a constant."""
        return -jnp.log1p((sd / scale) ** 2)

    def describe(self, count: int) -> str:
        """What the effects are, for the printed fit."""
        return f"{count:,} {self.name} effects"

    def columns(self, rows: Table, fitted: Table) -> "Columns":
        """The term evaluated on some rows."""
        values, kind = np.asarray(self.basis(rows, fitted), float), type(self).__name__
        if values.ndim != 2 or not values.shape[1] or any(len(column) != len(values) for column in rows.values()):
            raise ValueError(f"{kind}.basis must return (rows, effects of a label), not the shape {values.shape}")
        if not np.isfinite(values).all() and all(np.isfinite(rows[name]).all() for name in self.numbers):
            raise ValueError(f"{kind}.basis is infinite or NaN in {(~np.isfinite(values)).any(1).sum()} rows")
        if self.by is None:
            return Columns(np.zeros(len(values), np.int32), values, self.scale, 1, type(self), self.name, self.law)
        count = int(fitted[self.by].max()) + 1
        return Columns(rows[self.by], values, self.scale, count, type(self), self.name, self.law)


class Columns(Pytree):
    """A term's columns in a model: each row has `values` in the block of its label, and zeros elsewhere."""

    index: Numeric  # (rows,), which all lanes share
    values: Numeric  # (rows, effects of a label)
    scale: Numeric
    count: int = static()  # of labels
    kind: type[Term] = static()
    name: str = static(default="group")
    law: Law = static(default="shared")

    @property
    def covariance_prior(self) -> tuple[int, int]:
        """Huang and Wand's ν, and how many effects are correlated with each other. ν = 2 makes that uniform."""
        size = self.values.shape[1] if self.law == "correlated" else 1
        return min(size, 2), size

    def times(self, effects: np.ndarray) -> np.ndarray:
        """Each row's z'u, from (..., all effects) to (..., rows). It is zero for a new label.

        Many draws of the effects are ten times quicker in Fortran's order, in which each effect's lie together.
        """
        values = self.values * (self.index >= 0)[:, None]
        if effects.ndim == values.ndim == 2 and effects.flags.fnc:
            size = values.shape[1]
            places = self.index.clip(0)[:, None] * size + np.arange(size)
            return np.asarray(csr.of_rows(values, places, self.count * size) @ effects.T).T
        return np.einsum("...nq,...nq->...n", self.by_row(effects), values)

    def at_rows(self, rows: np.ndarray | slice) -> Self:
        """Of these rows alone."""
        return self.replace(index=self.index[rows], values=self.values[rows])

    def dense(self) -> np.ndarray:
        """The matrix of (rows, all effects)."""
        if self.count == 1 and (self.index == 0).all():
            return np.asarray(self.values)
        checks.memory(2 * self.values.size * self.count, f"the columns of the term {self.name}")
        own = self.index[:, None] == np.arange(self.count)
        return np.asarray(own[..., None] * self.values[:, None]).reshape(len(own), -1)

    def by_row(self, effects: np.ndarray) -> np.ndarray:
        """Each row's u, from (..., all effects) to (..., rows, effects of a label)."""
        return effects.reshape(*effects.shape[:-1], self.count, -1)[..., self.index, :]


def of_new_labels(
    new: Sequence[Columns], fitted: Sequence[Columns], effects: Sequence[np.ndarray], errors: np.ndarray, tau: float
) -> np.ndarray:
    """What each new row's unknown effects add to its quantile: that of z'u + error, over the fitted rows."""
    z = np.hstack([term.values * (term.index < 0)[:, None] for term in new])
    u = np.hstack([term.by_row(values) for term, values in zip(fitted, effects, strict=True)])
    distinct, back = np.unique(z, axis=0, return_inverse=True)
    return np.array([np.quantile(u @ row + errors, tau) if row.any() else 0.0 for row in distinct])[back]
