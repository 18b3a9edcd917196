"""The result of `fit`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import calibration, checks
from jaxqr.data import frames
from jaxqr.data.design import Design
from jaxqr.data.threads import one_at_a_time
from jaxqr.diagnostics import diagnose
from jaxqr.fitting import classical, comparison, plots, storage
from jaxqr.fitting.fitted import Fitted
from jaxqr.fitting.intervals import Intervals
from jaxqr.fitting.prepare import Settings
from jaxqr.outcomes import Binary, Continuous
from jaxqr.priors import SpikeAndSlab

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Fit(Fitted):
    """Posterior draws at each level. Estimates are posterior means, and intervals are calibrated by default."""

    def __init__(self, design: Design, settings: Settings, draws: dict[str, np.ndarray], found: Any, thin: int) -> None:
        super().__init__(design, settings.levels, draws["beta"].mean((0, 1)), settings.outcome)
        self.settings, self.thin, self._draws = settings, thin, draws
        self._diagnostics = found or diagnose(draws["beta"])

    @functools.cached_property
    def posterior(self) -> "xarray.Dataset":
        """The raw draws in the data's units, in ArviZ's layout."""
        return storage.dataset(self.design, self.levels, self._draws)

    def summary(self, level: float = 0.95, interval: str = "calibrated") -> pd.DataFrame:
        """Estimates, intervals and diagnostics. `interval="posterior"` gives the raw posterior's."""
        name = self._intervals.name(level, interval)
        return self._by_term(self._intervals.coefficients(level, interval) | self._diagnostics, interval=name)

    def contrast(self, weights: Mapping[Any, float], level: float = 0.95, interval: str = "calibrated") -> pd.DataFrame:
        """A weighted sum of coefficients: {term: weight} at each level, or {(tau, term): weight} across levels."""
        name = self._intervals.name(level, interval)
        if not isinstance(weights, Mapping) or not any(weights.values()):
            raise ValueError("weights must map terms, or (tau, term) pairs, to numbers that are not all zero")
        across = all(isinstance(key, tuple) for key in weights)
        rows = {}
        for label in ["across levels"] if across else self.levels:
            matrix: np.ndarray = np.zeros(self.beta.shape)
            for key, weight in weights.items():
                tau, term = key if across else (label, key)
                checks.choice("term", term, self.design.terms)
                matrix[self._level(tau), self.design.terms.index(term)] += weight
            rows[label] = self._intervals.contrast(matrix, level, interval)
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("tau")
        table.attrs["interval"] = name
        return table

    def difference(self, upper: float, lower: float, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient at one level minus its value at another."""
        if self._level(upper) == self._level(lower):
            raise ValueError("difference needs two different levels of tau")
        rows = [self.contrast({(upper, term): 1, (lower, term): -1}, level) for term in self.design.terms]
        return pd.concat(rows).set_axis(pd.Index(self.design.terms, name="term"))

    def selection(self, level: float = 0.95) -> pd.DataFrame:
        """Which terms matter, by the rule in `.attrs["rule"]`."""
        if isinstance(self.settings.prior, SpikeAndSlab):
            inclusion = (self._draws["beta"] != 0).mean((0, 1))
            columns = {"estimate": self.beta, "inclusion": inclusion, "selected": inclusion > 0.5}
            return self._by_term(columns, rule="inclusion probability above 0.5")
        table = self.summary(level)[["estimate", "lower", "upper"]]
        table.attrs["rule"] = f"the calibrated {100 * level:g}% interval excludes zero"
        return table.assign(selected=(table["lower"] > 0) | (table["upper"] < 0))

    def predict_interval(self, new: Any, level: float = 0.95, interval: str = "calibrated") -> pd.DataFrame:
        """Predicted quantiles with their intervals. Columns are ("estimate", "lower" or "upper", tau)."""
        name, X = self._intervals.name(level, interval), self.design.matrix(new)
        se = np.column_stack([self._intervals.se(t, X, interval) for t in range(len(self.levels))])
        if "group" in self.design.roles:
            known = self._groups_of(new)
            se = np.hypot(se, np.where(known[:, None] < 0, 0, self._draws["group_effect"].std((0, 1)).T[known]))
        freedom = np.array([one.freedom if interval == "calibrated" else 1e9 for one in self._intervals.levels])
        mu = self._linear(X, new)
        parts = zip(("estimate", "lower", "upper"), (mu, *calibration.interval(mu, se, freedom, level)), strict=True)
        table = pd.concat({key: self._quantiles(values, new) for key, values in parts}, axis=1)
        table.attrs["interval"] = name
        return table

    def predict_proba(self, new: Any) -> pd.DataFrame:
        """P(y = 1) under each level's model of a binary outcome, averaged over the posterior."""
        if not isinstance(self.outcome, Binary):
            raise ValueError("predict_proba needs outcome=outcomes.Binary()")
        X, offset, total = self.design.matrix(new), self.design.offset_in(new), 0.0
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in self._draws.items()}
        chosen = range(0, len(flat["beta"]), max(1, len(flat["beta"]) // 400))
        known = self._groups_of(new) if "group" in self.design.roles else None
        for draw, normal in zip(chosen, np.random.default_rng(0).normal(size=len(chosen)), strict=True):
            mu = X @ flat["beta"][draw].T + offset
            if known is not None:
                mu += np.where(known[:, None] < 0, normal * flat["group_sd"][draw], flat["group_effect"][draw].T[known])
            total += self.outcome.probability(mu, self.levels)
        return self._by_row(np.asarray(total) / len(chosen), new)

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The raw posterior of each group's intercept, indexed by (tau, group)."""
        draws = self._group_draws("group_effect")
        index = pd.MultiIndex.from_product([self.levels, self.design.labels("group")], names=["tau", "group"])
        return _described(draws, level, index)

    def group_variance(self, level: float = 0.95) -> pd.DataFrame:
        """The raw posterior of the variance of the groups' intercepts."""
        return _described(self._group_draws("group_sd") ** 2, level, self._taus)

    def diagnostics(self) -> pd.DataFrame:
        """ArviZ's diagnostics of every variable, the scale and the groups included."""
        import arviz

        return arviz.summary(self.posterior, kind="diagnostics")

    def loo(self) -> pd.DataFrame:
        """The leave-one-out log density at each level, by ArviZ's Pareto-smoothed importance sampling."""
        return comparison.totals(self._pointwise("loo"), "loo")

    def kfold(self, folds: int = 10) -> pd.DataFrame:
        """The held-out pinball loss at each level. All folds run as one batch."""
        return comparison.totals(self._pointwise("kfold", folds), "kfold")

    def plot(self, terms: Any = None, level: float = 0.95) -> "Figure":
        """Coefficients across τ with calibrated bands, beside the classical fit if there is one."""
        plain = type(self.outcome) is Continuous and "group" not in self.design.roles and not self.design.basis.defect
        beside = classical.solve(self.design, self.levels) if plain else None
        return plots.coefficients(self, self.summary(level), terms, beside)

    def plot_quantiles(self, x: str | None = None, level: float = 0.95) -> "Figure":
        """Fitted quantiles against one column, over the data. Other columns stay at typical values."""
        return plots.curves(self, x, lambda new: self.predict_interval(new, level))

    def plot_traces(self, tau: float | None = None, terms: Any = None) -> "Figure":
        """Each chain's draws and their histogram, at one level (by default the middle one)."""
        t, columns = len(self.levels) // 2 if tau is None else self._level(tau), plots.chosen(self, terms)
        series = {self.design.terms[j]: self._draws["beta"][:, :, t, j] for j in columns}
        return plots.traces({f"τ = {self.levels[t]:g}": series})

    def save(self, path: str | Path) -> None:
        """Write a netCDF file that `jaxqr.load` and ArviZ open. It includes the rows that were fitted."""
        storage.save(path, self.design, self.settings, self._draws, self.thin)

    @functools.cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self.design, self.levels, self.outcome, self._draws)

    def _pointwise(self, method: str, folds: int = 10) -> comparison.Pointwise:
        if method == "loo":
            return comparison.leave_one_out(self.design, self.settings, self._draws)
        return comparison.k_fold(self.design, self.settings, folds, self.thin)

    def _level(self, tau: Any) -> int:
        checks.choice("tau", checks.levels(tau)[0].item(), self.levels.tolist())
        return int(np.abs(self.levels - tau).argmin())

    def _group_draws(self, name: str) -> np.ndarray:
        if "group" not in self.design.roles:
            raise ValueError("this fit has no random intercepts: fit with group=")
        return self._draws[name]

    @one_at_a_time
    def _groups_of(self, new: Any) -> np.ndarray:
        """Each row's group number: -1 if the group is new, missing or not given."""
        name, table = self.design.roles["group"], frames.Table(new)
        if name not in table.names:
            return np.full(len(table.select(table.names[:1])), -1)
        values = frames.clean(table.select([name])[name], label=True)
        frames.refuse_rounded_labels(values)
        return frames.positions(frames.as_categories(values), self.design.labels("group"))

    def _linear(self, X: np.ndarray, new: Any) -> np.ndarray:
        mu = super()._linear(X, new)
        if "group" not in self.design.roles:
            return mu
        # A new group's intercept is unknown, so its quantile is that of intercept plus error.
        residuals = (self.design.y[:, None] - self.design.X @ self.beta.T).T
        offsets = [
            0 if isinstance(self.outcome, Binary) else np.quantile(*pair)
            for pair in zip(residuals, self.levels, strict=True)
        ]
        return mu + np.vstack([self._draws["group_effect"].mean((0, 1)).T, offsets])[self._groups_of(new)]

    def _heading(self) -> list[str]:
        settings, (chains, draws) = self.settings, self._draws["sigma"].shape[:2]
        outcome = "" if type(self.outcome) is Continuous else f"; outcome: {self.outcome}"
        prior = "custom" if settings.prior is NotImplemented else settings.prior or "weak"
        lines = [
            f"Bayesian quantile regression: {self.design.formula}",
            f"{self._rows()}{outcome}; prior: {prior}",
            f"{chains} chains of {draws:,} draws" + (f", one in {self.thin} sweeps" if self.thin > 1 else ""),
        ]
        if "group" in self.design.roles:
            sd = ", ".join(f"{value:.4g}" for value in self._draws["group_sd"].mean((0, 1)))
            lines.append(f"Standard deviation of the {len(self.design.labels('group')):,} group intercepts: {sd}")
        return lines


def load(path: str | Path, trust: bool = False) -> Fit:
    """Open a saved fit. A formula that could run code is refused unless you `trust` the file."""
    design, settings, draws, thin = storage.load(path, trust)
    return Fit(design, settings, draws, None, thin)


def _described(draws: np.ndarray, level: float, index: pd.Index) -> pd.DataFrame:
    flat = draws.reshape(-1, len(index))
    lower, upper = calibration.credible(flat, checks.share("level", level))
    return pd.DataFrame({"estimate": flat.mean(0), "se": flat.std(0, ddof=1), "lower": lower, "upper": upper}, index)
