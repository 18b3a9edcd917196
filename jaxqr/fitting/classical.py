"""`rq`: classical quantile regression from a formula."""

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
from jaxqr.fitting import doubts, exact, inputs, pairing
from jaxqr.fitting.exact import solve
from jaxqr.fitting.fitted import Fitted
from jaxqr.inference import calibration
from jaxqr.inference.joint import Joint, Normal, Sampled, student_tails
from jaxqr.outcomes import Continuous, check_loss
from jaxqr.plan.calibrate import Calibrated, calibrate
from jaxqr.plan.dataset import Dataset

METHODS = {
    "sandwich": "adaptive sandwich",
    "iid": "one error density for all rows (iid)",
    "nid": "Hendricks-Koenker sandwich (nid)",
    "ker": "Powell kernel sandwich (ker)",
    "boot": "bootstrap",
}
REPLICATES = 1000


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
        else isinstance(penalty, numbers.Real) and 0 <= float(penalty) < np.inf
    ):
        raise ValueError(f"penalty must be 'cv' or a number that is not negative, not {penalty!r}")
    design = designs.build(formula, data, **inputs.roles(weights, cluster, serial))
    if design.basis.defect and not penalty:
        raise ValueError(f"{design.basis.defect}: remove terms, or shrink them with penalty='cv' or a shrinkage prior")
    shares = np.ones(len(design.terms)) / (1 if standardize else design.basis.spread)
    shares[0] *= not design.intercept
    with runner.progress(len(levels) * (2 if penalty == "cv" else 1), "fit", progress):
        if penalty == "cv":
            penalties = exact.cross_validate(design, levels, shares, seed)
        else:
            penalties = np.full(len(levels), float(penalty))
        result = RqFit(design, levels, penalties, shares, seed, progress)
    doubts.about_data(design, result._dataset, levels)
    doubts.about_fit(design, result._dataset, levels, {"beta": result.beta})
    return result


def sandwich_errors(
    datasets: Sequence[Dataset], levels: Sequence[float], found: Sequence[Calibrated] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's default errors, and its degrees of freedom: the rows from which its density is estimated."""
    found = found or calibrate(datasets, levels)
    errors = [one.errors(dataset) * one.efficiency**0.5 for one, dataset in zip(found, datasets, strict=True)]
    return np.array(errors), np.array([[one.near_rows / 2] for one in found])


class RqFit(Fitted):
    """Exact classical estimates. `penalty` holds the one used at each level."""

    def __init__(
        self,
        design: Design,
        levels: np.ndarray,
        penalties: np.ndarray,
        shares: np.ndarray,
        seed: int,
        progress: bool | None = None,
    ) -> None:
        self._progress, self._dataset = progress, inputs.dataset(design, Continuous())
        self._penalties, self._seed = np.outer(penalties, shares) if penalties.any() else None, seed
        super().__init__(design, levels, solve(design, levels, self._penalties), Continuous())
        self.penalty = pd.Series(penalties, self._taus, name="penalty")

    @property
    def objective(self) -> pd.Series:
        """The minimum at each level."""
        losses = check_loss(self.design.y - self.beta @ self.design.X.T, self.levels[:, None])
        value = losses @ self._weights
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
        lower, upper = calibration.interval(self.beta, values, freedom, level)
        columns = {"estimate": self.beta, "se": values, "lower": lower, "upper": upper}
        columns["p_value"] = student_tails(self.beta, values, freedom)
        return self._summary(columns, level, simultaneous, self._interval_method(se))

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.design.y)) if self.design.weights is None else self.design.weights

    @functools.cached_property
    def _ordinary(self) -> wild.Ordinary:
        return wild.ordinary_range(self.design.y)

    @functools.cached_property
    def _calibrated(self) -> tuple[list[Dataset], list[float], list[Calibrated]]:
        """Where codes carry the fit, only its residuals keep their digits."""
        whole, (centre, reach), datasets = self._dataset, self._ordinary, []
        for fitted in self.beta @ self.design.X.T:
            carried = np.abs(fitted - centre).max() > wild.FAR * reach > 0
            datasets.append(dataclasses.replace(whole, y=whole.y - fitted) if carried else whole)
        return datasets, self.levels.tolist(), calibrate(datasets, self.levels.tolist())

    @functools.cached_property
    def _joint(self) -> Joint:
        if self._penalties is not None:
            with runner.progress(0, "fit", self._progress):
                return Sampled(self.levels, self.beta, self._bootstrap(REPLICATES, tame=True))
        datasets, _, found = self._calibrated
        mu = self._dataset.fitted(means := {"beta": self.beta})
        coupled = pairing.coupled(self._dataset, self.levels, means, mu, found, blurred=False)
        roots = self.design.basis.white.matrix @ coupled.roots(np.array([one.covariance for one in found]))
        roots *= np.array([[[d.units.size * one.efficiency**0.5]] for one, d in zip(found, datasets, strict=True)])
        caution = pairing.caution(self._dataset, self.levels, pairing.CLASSICAL_CAUTION)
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
        found = [errors.sandwich(X, self._weights, *pair, matrix) for pair in zip(densities, self.levels, strict=True)]
        return None if np.isnan(found).any() else np.array(found)

    def _bootstrap(self, replicates: int, tame: bool) -> np.ndarray:
        """(replicates, levels, terms). The levels share their resamples."""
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
