"""`rq`: classical quantile regression from a formula."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr import checks, runner
from jaxqr.classical import errors, wild
from jaxqr.data import design as designs
from jaxqr.data.design import Design
from jaxqr.fitting import doubts, exact, group_doubts, groups, inputs, labels, pairing, panel
from jaxqr.fitting.exact import solve
from jaxqr.fitting.fitted import Fitted
from jaxqr.inference import calibration
from jaxqr.inference.joint import Joint, Normal, Sampled, student_tails
from jaxqr.outcomes import Continuous, check_loss
from jaxqr.plan.calibrate import Calibrated, calibrate
from jaxqr.plan.dataset import Dataset
from jaxqr.terms import Term
from jaxqr.terms.base import of_new_labels

METHODS = {
    "sandwich": "adaptive sandwich",
    "iid": "one error density for all rows (iid)",
    "nid": "Hendricks-Koenker sandwich (nid)",
    "ker": "Powell kernel sandwich (ker)",
    "boot": "bootstrap",
}
REPLICATES = 1000
BRIEF = 2**14  # values of X over all levels, up to which making a progress bar would be much of the work


def rq(
    formula: str,
    data: Any,
    tau: float | Sequence[float] = 0.5,
    penalty: float | str = 0.0,
    standardize: bool = True,
    *,
    weights: str | None = None,
    cluster: inputs.Clusters = None,
    serial: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> "RqFit":
    """Minimise Σ weight·check loss + penalty·Σ|slopes| exactly.

    `penalty="cv"` chooses it at each level by 5-fold cross-validation. With `standardize`, it acts
    on the slopes of standardised columns. `cluster` and `serial` mark dependent rows, as in `fit`.
    `progress` shows a bar, here and in `summary`. The default does in terminals and notebooks.
    """
    levels, seed = checks.levels(tau), checks.count("seed", seed, least=0)
    checks.choice("standardize", standardize, (True, False))
    if not (
        penalty == "cv"
        if isinstance(penalty, str)
        else isinstance(penalty, float | numbers.Real) and 0 <= float(penalty) < np.inf
    ):
        raise ValueError(f"penalty must be 'cv' or a number that is not negative, not {penalty!r}")
    design = designs.build(formula, data, **inputs.roles(weights, cluster, serial))
    if design.basis.defect and not penalty:
        raise ValueError(f"{design.basis.defect}: remove terms, or shrink them with penalty='cv' or a shrinkage prior")
    terms = labels.terms_of(design, ())
    if random := [labels.title(term) for term in terms if term.law != "fixed"]:
        raise ValueError(f"random effects have a law, which an exact fit does not: use fit, or write fe({random[0]})")
    dataset = inputs.dataset(design, Continuous(), terms)
    group_doubts.refuse(dataset, terms)
    shares = np.ones(len(design.terms)) if standardize else 1 / design.basis.spread
    shares[0] *= not design.intercept
    on_bar = bool(progress or penalty or terms) or design.X.size * len(levels) > BRIEF
    fits = len(levels) * (2 if penalty == "cv" else 1)
    with runner.progress(fits, "fit", progress) if on_bar else contextlib.nullcontext():
        if penalty == "cv" and terms:
            penalties = np.array([panel.cross_validate(dataset, tau, _weights(design), shares, seed) for tau in levels])
        elif penalty == "cv":
            penalties = exact.cross_validate(design, levels, shares, seed)
        else:
            penalties = np.full(len(levels), float(penalty))
        result = RqFit(design, dataset, levels, penalties, shares, seed, progress, on_bar)
    doubts.about_data(design, dataset, levels)
    doubts.about_fit(design, dataset, levels, result._means)
    group_doubts.about_exact_fit(dataset, terms, levels)
    return result


def _weights(design: Design) -> np.ndarray:
    return np.ones(len(design.y)) if design.weights is None else design.weights


def sandwich_errors(
    datasets: Sequence[Dataset], levels: Sequence[float], found: Sequence[Calibrated] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's default errors, and its degrees of freedom: the rows from which its density is estimated."""
    found = found or calibrate(datasets, levels)
    errors = [one.errors(dataset) * one.efficiency**0.5 for one, dataset in zip(found, datasets, strict=True)]
    return np.array(errors), np.array([[one.near_rows / 2] for one in found])


class RqFit(Fitted):
    """Exact classical estimates."""

    _bands_with_groups = False

    def __init__(
        self,
        design: Design,
        dataset: Dataset,
        levels: np.ndarray,
        penalties: np.ndarray,
        shares: np.ndarray,
        seed: int,
        progress: bool | None = None,
        on_bar: bool = True,
    ) -> None:
        self._progress, self._dataset = progress, dataset
        self._penalties, self._seed = np.outer(penalties, shares) if penalties.any() else None, seed
        if dataset.terms:
            each = [None] * len(levels) if self._penalties is None else self._penalties
            pairs, weights = list(zip(levels, each, strict=True)), _weights(design)
            found = runner.each_in_numpy(lambda pair: panel.solve(dataset, pair[0], weights, pair[1]), pairs)
            self._means = {name: np.array([one[name] for one in found]) for name in found[0]}
        else:
            self._means = {"beta": solve(design, levels, self._penalties, on_bar)}
        super().__init__(design, levels, self._means["beta"], Continuous())
        self._each_penalty = penalties

    @property
    def penalty(self) -> pd.Series:
        """The one used at each level."""
        return pd.Series(self._each_penalty, self._taus, name="penalty")

    @property
    def objective(self) -> pd.Series:
        """The minimum at each level."""
        losses = check_loss(self._dataset.y - self._dataset.fitted(self._means), self.levels[:, None])
        value = losses @ _weights(self.design)
        if self._penalties is not None:
            value += (self._penalties * np.abs(self.beta) * self.design.basis.spread).sum(1)
        return pd.Series(value, self._taus, name="objective")

    def summary(
        self, se: str | None = None, level: float = 0.95, replicates: int = REPLICATES, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Estimates with "sandwich", "nid", "iid", "ker" or "boot" errors.

        The default is the sandwich that `fit` calibrates by, or with a penalty the bootstrap.
        It takes wild responses, such as missing-value codes, for mild outliers. The other three are quantreg's.
        """
        dependence, penalised, (rows, columns) = (
            self._dataset.dependence,
            self._penalties is not None,
            self.design.X.shape,
        )
        chosen, se = se is not None, se or ("boot" if penalised else "sandwich")
        checks.choice("se", se, METHODS)
        if penalised and se != "boot":
            raise ValueError(f"se={se!r} ignores the penalty: use se='boot'")
        if self._groupings and se not in ("sandwich", "boot"):
            raise ValueError(f"se={se!r} reads the residuals near zero, and each fixed effect makes one: leave se out")
        one_way = len(dependence.clusters) == 1 and dependence.periods is None
        if dependence and se != "sandwich" and not (one_way and se == "boot"):
            advice = "use jaxqr.fit with a shrinkage prior" if penalised else "leave se out"
            raise ValueError(f"se={se!r} ignores the clusters or the order of these rows: {advice}")
        level, replicates = checks.share("level", level), checks.count("replicates", replicates, least=2)
        freedom: float | np.ndarray = max(rows - columns, 1)
        values: np.ndarray | None
        with runner.progress(0, "fit", self._progress):
            if se == "sandwich":
                values, freedom = sandwich_errors(*self._calibrated)
            elif se == "boot" or (values := self._asymptotic(se)) is None:
                if se != "boot":
                    checks.warn(f"ties or too few rows leave no density estimate for se={se!r}: using the bootstrap")
                se, values = "boot", self._bootstrap(replicates, tame=not chosen).std(0, ddof=1)
                freedom = dependence.clusters[0].max() if one_way else freedom
                freedom = panel.units(self._dataset).max() if self._groupings else freedom
        lower, upper = calibration.interval(self.beta, values, freedom, level)
        columns = {"estimate": self.beta, "se": values, "lower": lower, "upper": upper}
        columns["p_value"] = student_tails(self.beta, values, freedom)
        return self._summary(columns, level, simultaneous, self._interval_method(se))

    def group_effects(self, term: str | None = None) -> pd.DataFrame:
        """The fixed effects of a column's labels, by tau. They are not unique where τ times a label's rows is whole."""
        chosen = groups.named(self._groupings, term)
        index = labels.names(self.design, chosen).rename(chosen.by)
        return pd.DataFrame(self._means[f"{chosen.name}_effect"].T, index, self._taus)

    @property
    def _groupings(self) -> list[Term]:
        return list(labels.terms_of(self.design, ()))

    def _linear(self, X: np.ndarray, new: Any) -> np.ndarray:
        terms, dataset = [inputs.columns(self.design, term, new) for term in self._groupings], self._dataset
        effects = [self._means[f"{term.name}_effect"] for term in terms]
        mu = sum((term.times(values).T for term, values in zip(terms, effects, strict=True)), super()._linear(X, new))
        if any((term.index < 0).any() for term in terms):
            errors = dataset.y - dataset.fitted(self._means)
            for t, tau in enumerate(self.levels):
                mu[:, t] += of_new_labels(terms, dataset.terms, [values[t] for values in effects], errors[t], tau)
        return mu

    def _margins(self, X: np.ndarray, new: Any, level: float, interval: str) -> np.ndarray:
        if self._groupings:
            raise ValueError("an exact fit gives no interval for a fixed effect, and so none for a prediction: use fit")
        return super()._margins(X, new, level, interval)

    @functools.cached_property
    def _ordinary(self) -> wild.Ordinary:
        return wild.ordinary_range(self.design.y)

    @functools.cached_property
    def _calibrated(self) -> tuple[list[Dataset], list[float], list[Calibrated]]:
        """Where codes carry the fit, only its residuals keep their digits."""
        whole, (centre, reach), datasets = self._dataset, self._ordinary, []
        if whole.terms:
            each = [{name: values[t] for name, values in self._means.items()} for t in range(len(self.levels))]
            datasets = panel.without_effects(whole, each)
        for fitted in () if whole.terms else self.beta @ self.design.X.T:
            carried = np.abs(fitted - centre).max() > wild.FAR * reach > 0
            datasets.append(dataclasses.replace(whole, y=whole.y - fitted) if carried else whole)
        return datasets, self.levels.tolist(), calibrate(datasets, self.levels.tolist())

    @functools.cached_property
    def _joint(self) -> Joint:
        if self._penalties is not None:
            with runner.progress(0, "fit", self._progress):
                return Sampled(self.levels, self.beta, self._bootstrap(REPLICATES, tame=True))
        datasets, _, found = self._calibrated
        dataset, mu = self._dataset, self._dataset.fitted(self._means)
        if dataset.terms:
            dataset, mu = datasets[0], datasets[0].y - dataset.y + mu  # the rows keep their sides
        coupled = pairing.coupled(dataset, self.levels, self._means, mu, found, blurred=False)
        roots = dataset.basis.white.matrix @ coupled.roots(np.array([one.covariance for one in found]))
        roots *= np.array([[[d.units.size * one.efficiency**0.5]] for one, d in zip(found, datasets, strict=True)])
        caution = pairing.caution(self._dataset, pairing.CLASSICAL_CAUTION)
        return Normal(self.levels, self.beta, roots, coupled.factors(), sandwich_errors(*self._calibrated)[1], caution)

    def _interval_method(self, se: str | None = None) -> str:
        se = se or ("sandwich" if self._penalties is None else "boot")
        return "cluster " * ("cluster" in self.design.roles) + METHODS[se] + self._robustness()

    def _asymptotic(self, method: str) -> np.ndarray | None:
        design, (X, matrix, _) = self.design, self.design.basis.white
        residuals = self._ordinary.cut(design.y - self.beta @ design.X.T)
        if method == "nid":
            h = np.array([errors.inner_bandwidth(tau, len(X)) for tau in self.levels])
            runner.expect(2 * len(h))
            gaps = (solve(design, self.levels + h) - solve(design, self.levels - h)) @ design.X.T
            densities = map(errors.nid_density, gaps, h, [self._ordinary] * len(h))
        elif method == "ker":
            densities = map(errors.kernel_density, residuals, self.levels)
        else:
            densities = map(errors.iid_density, residuals, self.levels, [X.shape[1]] * len(self.levels))
        found = [
            errors.sandwich(X, _weights(design), *pair, matrix) for pair in zip(densities, self.levels, strict=True)
        ]
        return None if np.isnan(np.array(found)).any() else np.array(found)

    def _bootstrap(self, replicates: int, tame: bool) -> np.ndarray:
        """(replicates, levels, terms). The levels share their resamples."""
        if self._groupings:
            runner.expect(replicates * len(self.levels))
            each = [None] * len(self.levels) if self._penalties is None else self._penalties
            pairs, given = zip(self.levels, each, strict=True), _weights(self.design)
            return np.stack([panel.bootstrap(self._dataset, t, given, p, replicates, self._seed) for t, p in pairs], 1)
        cluster = self.design.index("cluster")
        count = len(self.design.y) if cluster is None else int(cluster.max()) + 1
        checks.memory(3 * replicates * len(self.design.terms), f"{replicates:,} bootstrap replicates")

        def weights(lanes: np.ndarray) -> np.ndarray:
            drawn = np.random.default_rng([self._seed, lanes[0]]).integers(count, size=(count, len(lanes)))
            drawn *= len(lanes)
            drawn += np.arange(len(lanes))
            times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(count, -1).astype(float)
            return times if cluster is None else times[cluster]

        def resampled(t: int) -> np.ndarray:
            penalties = None if self._penalties is None else np.tile(self._penalties[t], (replicates, 1))
            beta = self.beta[t]
            design = exact.tamed(self.design, beta, self._ordinary) if tame else self.design
            return exact.in_lanes(design, np.full(replicates, self.levels[t]), penalties, weights, beta)

        runner.expect(replicates * len(self.levels))
        return np.stack([resampled(t) for t in range(len(self.levels))], 1)

    def _heading(self) -> list[str]:
        penalty = "" if self._penalties is None else "; penalty: " + ", ".join(f"{value:.4g}" for value in self.penalty)
        return [f"Classical quantile regression: {self.design.formula}", self._rows() + penalty]
