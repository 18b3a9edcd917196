"""A fit as a function of new rows, with the joint law of its coefficients. Tests, effects and plots read this."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data import inverse
from jaxqr.data.design import Design
from jaxqr.fitting import inputs
from jaxqr.inference.joint import Joint
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset
from jaxqr.terms import Smooth, Term
from jaxqr.terms.base import Columns
from jaxqr.terms.smooth import Splines


class Surface(ABC):
    """The fitted quantiles of one response. `beta` is (levels, terms)."""

    _dataset: Dataset
    _bands_with_groups = True  # whether predictions have intervals where there are group terms

    def __init__(self, design: Design, levels: np.ndarray, beta: np.ndarray, outcome: Continuous) -> None:
        self.design, self.levels, self.beta, self.outcome = design, levels, beta, outcome

    def predict(self, new: Any, back_transform: bool = False) -> pd.DataFrame:
        """The quantiles for each row of `new`, sorted so that they never cross. A missing input gives NaN.

        With `back_transform`, those of y where the response is log(y) or the like.
        """
        return self._quantiles(self._mu(new), new, inverse.of_response(self.design, back_transform))

    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        interval: str = "calibrated",
        *,
        simultaneous: bool = False,
        back_transform: bool = False,
    ) -> pd.DataFrame:
        """Predicted quantiles with their intervals. Columns are ("estimate", "lower" or "upper", tau).

        `simultaneous` intervals hold for all of the rows at all levels at once.
        """
        level, link = checks.share("level", level), inverse.of_response(self.design, back_transform)
        checks.choice("simultaneous", simultaneous, (True, False))
        X = self.design.matrix(new)
        mu, margins = self._linear(X, new), self._margins(X, new, level, interval)
        if simultaneous and (complete := ~np.isnan(mu[:, 0])).any():
            margins = margins * self._widening(new, complete, level)
        parts = zip(("estimate", "lower", "upper"), (mu, *(mu + margins)), strict=True)
        table = pd.concat({key: self._quantiles(values, new, link) for key, values in parts}, axis=1)
        table.attrs["interval"] = self._interval_name(level, simultaneous, self._interval_method_for(interval))
        return table

    @abstractmethod
    def _interval_method(self) -> str: ...

    @property
    @abstractmethod
    def _joint(self) -> Joint:
        """Of the coefficients, followed by the effects of the `_curves`."""

    def _linear(self, X: np.ndarray, new: Any) -> np.ndarray:
        return X @ self.beta.T + self.design.offset_in(new)

    def _mu(self, new: Any) -> np.ndarray:
        return self._linear(self.design.matrix(new), new)

    def _mu_as_fitted(self, rows: Any) -> np.ndarray:
        """For rows that were fitted, the quantiles that their responses can fairly be held against."""
        return self._mu(rows)

    def _unidentified_pairs(self) -> list[tuple[float, str]]:
        """The (level, coefficient) pairs to which the data set no limit."""
        return []

    @property
    def _groupings(self) -> list[Term]:
        """The terms that give each group effects of its own."""
        return []

    @property
    def _curves(self) -> list[Term]:
        """The terms that describe the whole population, as a smooth does and a group's own effect does not."""
        return []

    @property
    def _predictors(self) -> dict[str, bool]:
        """The columns that the coefficients and curves read, each with whether it is only a label."""
        read = {name: False for term in self._curves for name in term.numbers if name in self.design.frame}
        return {term.by: True for term in self._curves if term.by} | self.design.predictors | read

    def _coefficient_rows(self, new: Any) -> np.ndarray:
        """What each row multiplies the `_joint` coefficients by."""
        parts = [columns.dense() for columns in self._term_columns(self._curves, new)]
        return np.hstack([self.design.matrix(new), *parts]) if parts else self.design.matrix(new)

    def _term_columns(self, terms: Sequence[Term], new: Any) -> list[Columns]:
        """The formula's smooths, of which each category may have one, share one reading of the rows."""
        table = self.design.smooth_table([name for smooth in self._splines for name in smooth.numbers], new) or {}
        found = {smooth.name: smooth.evaluated(splines, table) for smooth, splines in self._splines.items()}
        return [found[term.name] if term.name in found else inputs.columns(self.design, term, new) for term in terms]

    @functools.cached_property
    def _splines(self) -> dict[Smooth, Splines]:
        """Of the formula's smooths."""
        tables = {term: self.design.smooth_table(term.numbers) for term in self._curves if type(term) is Smooth}
        return {smooth: smooth.splines(table) for smooth, table in tables.items() if table}

    def _margins(self, X: np.ndarray, new: Any, level: float, interval: str) -> np.ndarray:
        """How far below and above each estimate its interval ends, as (2, rows, levels)."""
        checks.choice("interval", interval, ["calibrated"])
        return self._joint.margins(X, level).mT

    def _widening(self, new: Any, complete: np.ndarray, level: float) -> float:
        """Of the `complete` rows' intervals, for them to hold at once."""
        return float(self._joint.widening(self._coefficient_rows(new)[None, complete], level, together=True).item())

    def _quantiles(self, mu: np.ndarray, new: Any, link: inverse.Inverse) -> pd.DataFrame:
        values = inputs.on_rows(self.design, self.outcome, new).predicted(np.sort(mu, axis=1).T, self.levels[:, None])
        return self._by_row(np.where(np.isnan(mu), np.nan, link(values.T)), new)

    def _interval_name(self, level: float, simultaneous: bool, method: str | None = None) -> str:
        return f"{100 * level:g}% {'simultaneous ' * simultaneous}intervals: {method or self._interval_method()}"

    def _interval_method_for(self, kind: str) -> str:
        return self._interval_method()

    def _robustness(self) -> str:
        names = [name for role, name in self.design.roles.items() if role in (*inputs.CLUSTER_ROLES, "serial")]
        return f", robust to dependence by {' and '.join(names)}" if names else ""

    @property
    def _dependent_columns(self) -> list[str]:
        """Those whose labels mark rows that depend on each other."""
        return [name for role, name in self.design.roles.items() if role in inputs.CLUSTER_ROLES]

    def _classical_beta(self) -> np.ndarray | None:
        """The estimates of `rq`, if they are worth drawing beside these."""
        return None

    def _freedom_of(self, term: Term) -> float:
        """A curve's effective degrees of freedom."""
        return np.inf

    @property
    def _taus(self) -> pd.Index:
        return pd.Index(self.levels, name="tau")

    def _by_row(self, values: np.ndarray, new: Any) -> pd.DataFrame:
        return pd.DataFrame(values, new.index if isinstance(new, pd.DataFrame) else None, self._taus)
