"""Effects for each group: random intercepts and slopes, and fixed effects."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxqr import checks
from jaxqr.terms.base import Law, Table, Term


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomIntercept(Term):
    """An intercept for each label in the column `by`. It is what `group=` means."""

    name = "group"
    grouping = True
    by: str

    @property
    def effects(self) -> list[str]:
        """What each of a label's effects multiplies."""
        return ["Intercept"]

    def basis(self, rows: Table, fitted: Table) -> np.ndarray:
        return np.ones((len(rows[self.by]), 1))

    def describe(self, count: int) -> str:
        return f"{count:,} group intercepts"


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupEffects(RandomIntercept):
    """What `(1 + t | g)`, `(1 + t || g)` and `fe(g)` mean, with the `kind` "correlated", "independent" or "fixed"."""

    name: str = "group"  # type: ignore[misc]
    within: Sequence[str] = ()  # further columns, with whose labels those of `by` are combined
    intercept: bool = True
    slopes: Sequence[str] = ()
    kind: str = "correlated"

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in "within", "slopes":
            value = getattr(self, field)
            object.__setattr__(self, field, (value,) if isinstance(value, str) else tuple(value))
        checks.choice("kind", self.kind, ("correlated", "independent", "fixed"))
        if not self.effects or (self.kind == "fixed" and self.effects != ["Intercept"]):
            raise ValueError("GroupEffects needs an intercept or slopes, and fixed effects are intercepts only")

    @property
    def effects(self) -> list[str]:
        return [*["Intercept"] * self.intercept, *self.slopes]

    @property
    def numbers(self) -> list[str]:
        return list(self.slopes)

    @property
    def label_columns(self) -> list[str]:
        return [*self.within, self.by]

    @property
    def law(self) -> Law:
        return "fixed" if self.kind == "fixed" else self.kind if self.slopes else "shared"  # type: ignore[return-value]

    def basis(self, rows: Table, fitted: Table) -> np.ndarray:
        values = [*[np.ones(len(rows[self.by]))] * self.intercept, *(rows[name] for name in self.slopes)]
        return np.column_stack(values) @ self.to_data_units(fitted)

    def to_data_units(self, fitted: Table) -> np.ndarray:
        """Slopes' columns are scaled, and centred if that leaves the model alone, so the prior is free of units."""
        matrix, centred = np.eye(len(self.effects)), self.intercept and self.kind == "correlated"
        for j, name in enumerate(self.slopes, self.intercept):
            centre = fitted[name].mean() if centred else 0.0
            size = np.sqrt(np.mean((fitted[name] - centre) ** 2)) or 1.0
            matrix[0, j] = -centre / size
            matrix[j, j] = 1 / size
        return matrix
