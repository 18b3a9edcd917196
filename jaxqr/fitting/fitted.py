"""What Bayesian and classical fits share: coefficients, predictions, scores and displays."""

import html
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.data.design import NUMBERS_FOR, Design
from jaxqr.fitting import inputs
from jaxqr.outcomes import Continuous, Survival, check_loss


class Fitted(ABC):
    """Linear quantiles of one response. `beta` is (levels, terms)."""

    def __init__(self, design: Design, levels: np.ndarray, beta: np.ndarray, outcome: Continuous) -> None:
        self.design, self.levels, self.beta, self.outcome = design, levels, beta, outcome

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, terms by tau."""
        return pd.DataFrame(self.beta.T, pd.Index(self.design.terms, name="term"), self._taus)

    def predict(self, new: Any) -> pd.DataFrame:
        """The quantiles for each row of `new`, sorted so that they never cross. A missing input gives NaN."""
        return self._quantiles(self._linear(self.design.matrix(new), new), new)

    def score(self, new: Any = None) -> pd.Series:
        """The mean pinball loss at each level, on new data or on the fitted rows. Lower is better."""
        y, quantiles, weights = self._scored(new)
        losses = check_loss(y[:, None] - quantiles, self.levels)
        return pd.Series(np.average(losses, 0, weights), self._taus, name="pinball")

    def pseudo_r2(self, new: Any = None) -> pd.Series:
        """One minus the pinball loss over that of the best constant (Koenker and Machado 1999)."""
        y, _, weights = self._scored(new)
        constant = np.quantile(y, self.levels, weights=weights, method="inverted_cdf")
        baseline = np.average(check_loss(y[:, None] - constant, self.levels), 0, weights)
        return (1 - self.score(new) / np.where(baseline > 0, baseline, np.nan)).rename("pseudo_r2")

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Estimates, standard errors and intervals, indexed by (tau, term)."""

    @abstractmethod
    def _heading(self) -> list[str]: ...

    def __repr__(self) -> str:
        table = self.summary()
        lines = [*self._heading(), table.attrs["interval"]]
        lines += ["", table.to_string(formatters=_formats(table), max_rows=100)]
        return "\n".join(
            [*lines, *(f"\n{title}\n{one.to_string(max_rows=100)}" for title, one in self._tables().items())]
        )

    def _repr_html_(self) -> str:
        table = self.summary()
        title, *lines = map(html.escape, [*self._heading(), table.attrs["interval"]])
        text = f"<p><b>{title}</b><br>{'<br>'.join(lines)}</p>{table.to_html(formatters=_formats(table), max_rows=100)}"
        return text + "".join(
            f"<p>{html.escape(k)}</p>{one.to_html(max_rows=100)}" for k, one in self._tables().items()
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Those that are shown below the coefficients, by title."""
        return {}

    def _linear(self, X: np.ndarray, new: Any) -> np.ndarray:
        return X @ self.beta.T + self.design.offset_in(new)

    def _quantiles(self, mu: np.ndarray, new: Any) -> pd.DataFrame:
        values = inputs.on_rows(self.design, self.outcome, new).predicted(np.sort(mu, axis=1).T, self.levels[:, None])
        return self._by_row(np.where(np.isnan(mu), np.nan, values.T), new)

    def _scored(self, new: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        comparable(self.outcome)
        data = self.design.frame if new is None else new
        y, quantiles = self.design.observed(data), self.predict(data).to_numpy()
        weights = np.ones(len(y)) if new is not None or self.design.weights is None else self.design.weights
        if not (complete := ~np.isnan(y + quantiles[:, 0])).any():
            raise ValueError("the new data have no complete row")
        return y[complete], quantiles[complete], weights[complete]

    @property
    def _taus(self) -> pd.Index:
        return pd.Index(self.levels, name="tau")

    def _by_row(self, values: np.ndarray, new: Any) -> pd.DataFrame:
        return pd.DataFrame(values, new.index if isinstance(new, pd.DataFrame) else None, self._taus)

    def _by_term(self, columns: dict[str, Any], **attrs: str) -> pd.DataFrame:
        terms, codes = np.unique(np.array(self.design.terms, object), return_inverse=True)
        pairs = [np.arange(len(self.levels)).repeat(len(codes)), np.tile(codes, len(self.levels))]
        index = pd.MultiIndex([self.levels, terms], pairs, names=["tau", "term"], verify_integrity=False)
        table = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)
        table.attrs.update(attrs)
        return table

    def _rows(self) -> str:
        named = self.design.roles.items()
        roles = "".join(f"; {role}: {name}" for role, name in named if not role.startswith(NUMBERS_FOR))
        return f"{len(self.design.y):,} rows{roles}"


def comparable(outcome: Continuous) -> None:
    """Refuse to score predictions against times that are not all known."""
    if isinstance(outcome, Survival):
        raise ValueError("a censored time cannot score a prediction: judge a Survival fit by test and plot_calibration")


def _formats(table: pd.DataFrame) -> dict[str, Any]:
    special = {"ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}", "mcse": "{:.2g}"}
    return {name: special.get(name, "{:.5g}").format for name in table}
