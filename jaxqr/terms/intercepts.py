"""Random intercepts."""

import dataclasses

import numpy as np

from jaxqr.terms.base import Table, Term


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomIntercept(Term):
    """An intercept for each label in the column `by`. It is what `group=` means."""

    name = "group"
    by: str

    def basis(self, rows: Table, fitted: Table) -> np.ndarray:
        return np.ones((len(rows[self.by]), 1))

    def describe(self, count: int) -> str:
        return f"{count:,} group intercepts"
