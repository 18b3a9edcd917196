"""The result of `fit`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.core.axes import Draws, aligned, by_variable
from jaxqr.data.design import Design
from jaxqr.diagnostics import diagnose
from jaxqr.fitting import (
    classical,
    comparison,
    diagnostic_table,
    fresh,
    groups,
    inputs,
    intervals,
    pairing,
    plots,
    prior_checks,
    smooth_plots,
    smooths,
    storage,
)
from jaxqr.fitting.fitted import QUALITY, SPREADS, Fact, Fitted
from jaxqr.fitting.folds import near_its_fit
from jaxqr.fitting.naming import Labels
from jaxqr.fitting.settings import Chosen, Settings
from jaxqr.grouped.impute import Noise
from jaxqr.inference.joint import Joint, Sampled, tries, widening_for
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset
from jaxqr.priors import SpikeAndSlab
from jaxqr.priors.scale import Fixed
from jaxqr.terms import RandomIntercept, Smooth, Term

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Fit(Fitted):
    """Posterior draws at each level. Estimates are posterior means, and intervals are calibrated by default."""

    def __init__(
        self,
        design: Design,
        settings: Settings,
        draws: Draws,
        thin: int,
        chosen: list[Chosen] | None,
        diagnostics: dict[str, np.ndarray] | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        draws = draws | {"beta": by_variable(draws["beta"])}  # however they came, so that sums round alike
        self._means = {name: values.mean((0, 1)) for name, values in draws.items()}
        super().__init__(design, settings.levels, self._means["beta"], settings.outcome)
        self.settings, self.thin, self._draws, self._chosen = settings, thin, draws, chosen
        self._diagnostics, self._dataset = diagnostics, dataset or inputs.dataset(design, self.outcome, settings.terms)

    @property
    def calibrated(self) -> bool:
        """Whether the draws themselves are calibrated. If not, a sandwich calibrates the default intervals."""
        return self._chosen is not None and self._chosen[0].rate is not None

    @functools.cached_property
    def posterior(self) -> "xarray.Dataset":
        """The draws in the data's units, in ArviZ's layout."""
        return storage.dataset(self.design, self.settings, self._draws)

    @functools.cached_property
    def prior(self) -> "xarray.Dataset":
        """Independent draws from the prior, laid out like `posterior`. A coefficient with a flat prior is NaN."""
        draws = prior_checks.by_level([self._prior_at(t).simulate() for t in range(len(self.levels))])
        return storage.dataset(self.design, self.settings, draws)

    @functools.cached_property
    def log_prior(self) -> "xarray.Dataset":
        """Each variable's joint log prior density at each posterior draw. That of effects is given their sd."""
        densities = prior_checks.by_level([self._prior_at(t).log_densities() for t in range(len(self.levels))])
        layout = self.posterior["sigma"]
        return self.posterior[[]].assign({name: layout.copy(data=values) for name, values in densities.items()})

    def to_arviz(self, tau: float | None = None) -> "xarray.DataTree":
        """One level's posterior, prior, log prior, log likelihood and response, for ArviZ's checks."""
        if tau is None and len(self.levels) > 1:
            raise ValueError(
                f"ArviZ would take all levels for one model: give tau, one of {checks.listed(self.levels)}"
            )
        if self._draws.keys() - set(self.posterior):
            raise ValueError("this fit has too many effects to keep at every draw, as ArviZ needs: use `posterior`")
        t = 0 if tau is None else self._level(tau)
        return prior_checks.tree(self._prior_at(t), self.posterior.isel(tau=t, drop=True))

    def summary(self, level: float = 0.95, interval: str = "calibrated", simultaneous: bool = False) -> pd.DataFrame:
        """Estimates, intervals and diagnostics. `interval="posterior"` gives the draws' own quantiles.

        `simultaneous` intervals hold a coefficient at all levels at once.
        """
        method = self._intervals(level, interval)[0]
        self._diagnostics = self._diagnostics or diagnose(self._draws["beta"])
        columns = method.coefficients(level)._asdict() | {"p_value": method.p_values()} | self._diagnostics
        if self._imputed:
            columns["mcse"] = np.array([chosen.error for chosen in self._imputed])
            if self.settings.prior or self._curves:  # otherwise the draws' mean is exact
                columns["mcse"] = np.hypot(columns["mcse"], self._diagnostics["mcse"])
        return self._summary(columns, level, simultaneous, self._interval_method_for(interval))

    def contrast(self, weights: Mapping[Any, float], level: float = 0.95, interval: str = "calibrated") -> pd.DataFrame:
        """A weighted sum of coefficients: {term: weight} at each level, or {(tau, term): weight} across levels."""
        method, name = self._intervals(level, interval)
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
            found, p_value = method.contrast(matrix, level)
            rows[label] = found._asdict() | {"p_value": p_value}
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

    def predict_proba(self, new: Any) -> pd.DataFrame:
        """P(y = 1) under each level's model of a binary outcome, averaged over the posterior."""
        X, offset, terms = (
            self.design.matrix(new),
            self.design.offset_in(new),
            self._term_columns(self.settings.terms, new),
        )
        return self._by_row(fresh.probability(X, offset, terms, self._draws, self.outcome, self.levels), new)

    def group_effects(self, level: float = 0.95, term: str | None = None) -> pd.DataFrame:
        """The posterior of each group's effects, indexed by (tau, label). `term` is a term's name, or its column's."""
        return groups.effects(self.design, self.levels, self._draws, groups.named(self.settings.terms, term), level)

    def group_variance(self, level: float = 0.95, term: str | None = None) -> pd.DataFrame:
        """The posterior of the variance of a term's effects, or with slopes of their covariance matrix."""
        return groups.variances(self.design, self.levels, self._draws, groups.named(self.settings.terms, term), level)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """The standard deviations and correlations of all group terms, indexed by (tau, group, parameter)."""
        return groups.components(self.design, self.levels, self._draws, self.settings.terms, level)

    def smooths(self) -> pd.DataFrame:
        """Each smooth's effective degrees of freedom, and the most that its k allows, indexed by (tau, smooth)."""
        return smooths.table(self.settings, self._draws, self._chosen)

    def curve(self, smooth: str, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """One smooth with its band, on a grid over its rows. A `simultaneous` band holds all along it at once."""
        checks.choice("smooth", smooth, named := {one.name: one for one in smooths.named(self.settings, None)})
        return smooths.curve(self.design, self.levels, self._draws, named[smooth], level, simultaneous)

    def diagnostics(self) -> pd.DataFrame:
        """The diagnostics of every variable that was sampled, as ArviZ defines them."""
        fixed = self.calibrated or isinstance(self.settings.stated_scale, Fixed)
        imputed = tuple(f"{term.name}_" for term in self._groupings if self._imputed)
        sampled = self.posterior.drop_vars(
            ["sigma"] * fixed + [k for k in self.posterior if str(k).startswith(imputed)]
        )
        return diagnostic_table.of(sampled)

    def loo(self) -> pd.DataFrame:
        """The leave-one-out log density at each level, by Pareto-smoothed importance sampling."""
        return comparison.totals(self._pointwise("loo"), "loo")

    def kfold(self, folds: int = 10) -> pd.DataFrame:
        """The held-out pinball loss at each level. Each fold is left out of one refit."""
        return comparison.totals(self._pointwise("kfold", folds), "kfold")

    def plot_smooths(
        self,
        terms: Any = None,
        level: float = 0.95,
        simultaneous: bool = False,
        *,
        labels: Labels = None,
        ax: Any = None,
    ) -> "Figure":
        """Each smooth with its band, at each level."""
        drawn, freedom = [], self.smooths()["edf"].unstack()
        for one in smooths.named(self.settings, terms):
            curve = self.curve(one.name, level, simultaneous)
            drawn.append(smooth_plots.Drawn(one.name, curve, freedom[one.name], smooths.places(self.design, one)))
        kind = ("simultaneous" if simultaneous else "pointwise") + " bands" + ", not calibrated" * (not self.calibrated)
        return smooth_plots.figure(drawn, f"{100 * level:g}% {kind}", ax, labels)

    def plot_traces(self, tau: float | None = None, terms: Any = None) -> "Figure":
        """Each chain's draws and their histogram, at one level (by default the middle one)."""
        t, columns = len(self.levels) // 2 if tau is None else self._level(tau), plots.chosen(self, terms)
        series = {self.design.terms[j]: self._draws["beta"][:, :, t, j] for j in columns}
        return plots.traces({f"τ = {self.levels[t]:g}": series})

    def save(self, path: str | Path) -> None:
        """Write a netCDF file that `jaxqr.load` and ArviZ open. It includes the rows that were fitted."""
        storage.save(path, storage.Stored(self.design, self.settings, self._draws, self.thin, self._chosen))

    def _intervals(self, level: float, kind: str) -> tuple[intervals.OfDraws, str]:
        """The method, and its name, once the arguments are checked."""
        checks.choice("interval", kind, ("calibrated", "posterior"))
        name = self._interval_name(checks.share("level", level), False, self._interval_method_for(kind))
        return intervals.OfDraws(self._draws) if self.calibrated or kind == "posterior" else self._sandwich, name

    def _interval_method(self) -> str:
        name = "calibrated posterior" if self.calibrated else "calibrated by a posterior sandwich"
        return name + self._robustness()

    def _interval_method_for(self, kind: str) -> str:
        raw = kind == "posterior" and not self.calibrated
        return "raw posterior, not calibrated" if raw else self._interval_method()

    def _margins(self, X: np.ndarray, new: Any, level: float, interval: str) -> np.ndarray:
        method, terms = self._intervals(level, interval)[0], self.settings.terms
        if self.calibrated and not self._groupings:
            return self._joint.margins(self._coefficient_rows(new) if terms else X, level).mT
        method = intervals.OfDraws(aligned(self._draws)) if self._imputed else method
        columns = self._term_columns(terms, new)
        return np.stack([method.margins(t, X, columns, level) for t in range(len(self.levels))], -1)

    def _widening(self, new: Any, complete: np.ndarray, level: float) -> float:
        """Each known group among the rows has errors of its own, so it counts as a further set of tries."""
        codes = [inputs.columns(self.design, term, new).index[complete] for term in self._groupings]
        count = len(np.unique(np.column_stack(codes), axis=0)) if codes else 1
        return float(widening_for(count * tries(super()._widening(new, complete, level), level), level))

    @property
    def _groupings(self) -> list[Term]:
        return [term for term in self.settings.terms if term.grouping]

    @property
    def _curves(self) -> list[Term]:
        return [term for term in self.settings.terms if term not in self._groupings]

    @property
    def _dependent_columns(self) -> list[str]:
        return [*super()._dependent_columns, *(term.label_columns[0] for term in self._groupings if term.by)]

    @functools.cached_property
    def _joint(self) -> Joint:
        names = ["beta", *(f"{term.name}_effect" for term in self._curves)]
        draws = np.concatenate([self._draws[name] for name in names], -1)
        draws = draws.reshape(-1, *draws.shape[2:])
        if not self.calibrated:
            return self._sandwich.joint(draws[..., len(self.design.terms) :], self._means)
        estimate = np.hstack([self._means[name] for name in names])
        return Sampled(self.levels, estimate, draws, pairing.caution(self._dataset, pairing.POSTERIOR_CAUTION))

    def _freedom_of(self, term: Term) -> float:
        if not (isinstance(term, Smooth) and self.calibrated):
            return np.inf
        return float(self.smooths()["edf"].xs(term.name, level=1).mean())

    def _classical_beta(self) -> np.ndarray | None:
        plain = self.outcome == Continuous() and not self.settings.terms and not self.design.basis.defect
        return classical.solve(self.design, self.levels) if plain else None

    def _facts(self) -> dict[Fact, list[str]]:
        facts = super()._facts()
        if any(term.law != "fixed" for term in groups.among(self.settings.terms)):
            for (group, name), values in self.variance_components()["estimate"].groupby(level=[1, 2], sort=False):
                if name != "sd(fixed effects)":
                    facts[Fact("{}: {}", (group, name), SPREADS)] = [f"{value:#.3g}".rstrip(".") for value in values]
        if smooths.among(self.settings.terms):
            for name, values in self.smooths()["edf"].groupby(level=1, sort=False):
                facts[Fact("{}, edf", (name,), QUALITY)] = [f"{value:.1f}" for value in values]
        return facts

    def _unidentified_pairs(self) -> list[tuple[float, str]]:
        pairs = zip(self.levels.tolist(), self._chosen or (), strict=False)
        return [(tau, term) for tau, chosen in pairs for term in chosen.unidentified]

    @functools.cached_property
    def _sandwich(self) -> intervals.OfSandwich:
        return intervals.OfSandwich(self._draws, self._dataset, self.levels)

    def _prior_at(self, t: int) -> prior_checks.LevelPrior:
        draws = {name: values[:, :, t] for name, values in self._draws.items() if name in self.posterior}
        return prior_checks.LevelPrior(
            self._dataset, self.settings, t, self._chosen[t] if self._chosen else None, draws
        )

    def _pointwise(self, method: str, folds: int = 10) -> comparison.Pointwise:
        rates = [level.rate for level in self._chosen] if self._chosen else [None] * len(self.levels)
        if method == "loo":
            return comparison.leave_one_out(self._dataset, self.levels, self._draws, rates)
        dataset = near_its_fit(self._dataset, self.settings, self._draws["beta"], rates)
        return comparison.k_fold(dataset, self.settings, folds, self.thin)

    def _level(self, tau: Any) -> int:
        checks.choice("tau", checks.levels(tau)[0].item(), self.levels.tolist())
        return int(np.abs(self.levels - tau).argmin())

    @property
    def _imputed(self) -> list[Chosen]:
        """Each level's record, if the groups' effects were imputed."""
        return [chosen for chosen in self._chosen or () if chosen.noise is not None]

    def _linear(self, X: np.ndarray, new: Any) -> np.ndarray:
        mu, terms = super()._linear(X, new), self._term_columns(self.settings.terms, new)
        mu += fresh.of_terms(terms, self._means)
        if self._imputed:
            noises = [Noise(*chosen.noise or ()) for chosen in self._imputed]
            return mu + fresh.imputed_shifts(X, terms, self._dataset.terms, self._draws, noises, self.levels)
        return mu + fresh.new_label_shifts(terms, self._dataset, self._means, self.levels)

    def _mu_as_fitted(self, rows: Any) -> np.ndarray:
        if not self._groupings:
            return self._mu(rows)
        X, offset = self.design.matrix(rows), self.design.offset_in(rows)
        return fresh.as_fitted(X, self._term_columns(self.settings.terms, rows), self._draws) + offset

    def _heading(self) -> list[str]:
        settings, (chains, draws) = self.settings, self._draws["sigma"].shape[:2]
        outcome = "" if self.outcome == Continuous() else f"; outcome: {self.outcome}"
        prior = "custom" if settings.prior is NotImplemented else settings.prior or "weak"
        lines = [
            f"Bayesian quantile regression: {self.design.formula}",
            f"{self._rows()}{outcome}; prior: {prior}",
            f"{chains} chains of {draws:,} draws" + (f", one in {self.thin} sweeps" if self.thin > 1 else ""),
        ]
        for term in (term for term in settings.terms if not isinstance(term, Smooth | RandomIntercept)):
            sd = ", ".join(f"{value:.4g}" for value in self._means[f"{term.name}_sd"])
            lines.append(
                f"Standard deviation of the {term.describe(self._means[f'{term.name}_effect'].shape[1])}: {sd}"
            )
        return [*lines, *self._unidentified()]

    def _tables(self) -> dict[str, pd.DataFrame]:
        found = {}
        if groups.among(self.settings.terms):
            estimates = self.variance_components()["estimate"].map("{:.4g}".format)
            found["Variance components"] = estimates.unstack(0).loc[estimates.loc[self.levels[0]].index]
        if smooths.among(self.settings.terms):
            table = self.smooths().unstack(0, sort=False)
            wide = table["edf"].round(1).assign(most=table["most"].iloc[:, 0]).rename_axis(None)
            found["Effective degrees of freedom of the smooths"] = wide
        return found

    def _unidentified(self) -> list[str]:
        """A sentence for each set of terms that some levels cannot identify."""
        levels: dict[str, list[float]] = {}
        for tau, chosen in zip(self.levels, self._chosen or (), strict=False):
            levels.setdefault(checks.listed(chosen.unidentified), []).append(tau)
        return [self.outcome.unidentified(checks.listed(some), terms) for terms, some in levels.items() if terms]


def load(path: str | Path, trust: bool = False) -> Fit:
    """Open a saved fit. A formula that could run code is refused unless you `trust` the file."""
    return Fit(*storage.load(path, trust))
