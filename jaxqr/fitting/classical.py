"""`rq`: classical quantile regression from a formula."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import calibration, checks, runner
from jaxqr.classical import batch, errors
from jaxqr.data import design as designs
from jaxqr.data.design import Design
from jaxqr.fitting import doubts, plots, tall, units
from jaxqr.fitting.fitted import Fitted
from jaxqr.outcomes import Continuous, check_loss

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = {
    "iid": "one error density for all rows (iid)",
    "nid": "Hendricks-Koenker sandwich (nid)",
    "ker": "Powell kernel sandwich (ker)",
    "boot": "bootstrap",
}


def rq(
    formula: str,
    data: Any,
    tau: float | Sequence[float] = 0.5,
    penalty: float | str = 0.0,
    standardize: bool = True,
    *,
    weights: str | None = None,
    cluster: str | None = None,
    seed: int = 0,
) -> "RqFit":
    """Minimise Σ weight·check loss + penalty·Σ|slopes| exactly.

    `penalty="cv"` chooses it at each level by 5-fold cross-validation. With `standardize`, it acts
    on the slopes of standardised columns. `cluster` makes the folds and the bootstrap take whole clusters.
    """
    levels, seed = checks.levels(tau), checks.count("seed", seed, least=0)
    checks.choice("standardize", standardize, (True, False))
    if not (
        penalty == "cv"
        if isinstance(penalty, str)
        else isinstance(penalty, numbers.Real) and 0 <= float(penalty) < np.inf
    ):
        raise ValueError(f"penalty must be 'cv' or a number that is not negative, not {penalty!r}")
    design = designs.build(formula, data, weights=weights, cluster=cluster)
    if design.basis.defect and not penalty:
        raise ValueError(f"{design.basis.defect}: remove terms, or shrink them with penalty='cv' or a shrinkage prior")
    shares = np.ones(len(design.terms)) / (1 if standardize else design.basis.spread)
    shares[0] *= not design.intercept
    penalties = (
        _cross_validate(design, levels, shares, seed) if penalty == "cv" else np.full(len(levels), float(penalty))
    )
    result = RqFit(design, levels, penalties, shares, seed)
    doubts.about_data(design, levels, result.outcome)
    doubts.about_fit(design, levels, result.outcome, design.X @ result.beta.T)
    return result


def solve(
    design: Design, levels: np.ndarray, penalties: Any = None, weights: Any = None, start: Any = None
) -> np.ndarray:
    """β as (lanes, terms), for a level, a row of `penalties` and a call of `weights(lanes)` in each lane."""
    scaling = units.of_response(design)
    X, matrix, inverse = design.basis.white if penalties is None else design.basis.standard
    y = scaling.into(design.y)
    if start is not None:
        start = inverse @ (start - scaling.centre * (np.arange(len(start)) == 0))[:, None] / scaling.size

    base = np.ones((len(y), 1)) if design.weights is None else design.weights[:, None]

    def costs(lanes: np.ndarray) -> np.ndarray:
        return base if weights is None else weights(lanes) if design.weights is None else weights(lanes) * base

    cluster = None if start is None else design.index("cluster")
    kept = int(4 * (X.size * (1 if cluster is None else len(y) / (cluster.max() + 1))) ** 0.5)
    if penalties is None and start is not None and len(y) > 1.5 * kept:  # resamples stay near the fit
        margins = np.abs(y - X @ start[:, 0]) / (np.linalg.norm(X, axis=1) + 1e-150)

        def resampled(lanes: np.ndarray) -> np.ndarray:
            return tall.near(X, y, levels[lanes], costs(lanes), start[:, 0], margins, kept)

        theta = runner.in_tiles(resampled, len(levels), 4 * len(y) + 3 * X.shape[1] ** 2).T
    elif penalties is None and tall.worthwhile(*X.shape):
        theta = np.array(runner.each(lambda k: tall.solve(X, y, levels[k], costs(k)), np.arange(len(levels))[:, None]))
    else:

        def whole(lanes: np.ndarray) -> np.ndarray:
            penalty = None if penalties is None else penalties[lanes].T
            return batch.on_shared_rows(X, y[:, None], levels[lanes], costs(lanes), penalty, start)

        theta = runner.in_tiles(whole, len(levels), 10 * len(y) + 3 * X.shape[1] ** 2).T
    return scaling.coefficients(theta, matrix)


class RqFit(Fitted):
    """Exact classical estimates. `penalty` holds the one used at each level."""

    def __init__(
        self, design: Design, levels: np.ndarray, penalties: np.ndarray, shares: np.ndarray, seed: int
    ) -> None:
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

    def summary(self, se: str | None = None, level: float = 0.95, replicates: int = 1000) -> pd.DataFrame:
        """Estimates with "nid", "iid", "ker" or "boot" errors.

        The default is "nid", but "boot" with clusters or a penalty, and "ker" where "nid" is plainly too small.
        """
        cluster, (rows, columns) = self.design.index("cluster"), self.design.X.shape
        resampled = cluster is not None or self._penalties is not None
        chosen, se = se is not None, se or ("boot" if resampled else "nid")
        checks.choice("se", se, METHODS)
        if resampled and se != "boot":
            raise ValueError(f"se={se!r} ignores the {'penalty' if cluster is None else 'clusters'}: use se='boot'")
        level, replicates = checks.share("level", level), checks.count("replicates", replicates, least=2)
        values = None if se == "boot" else self._asymptotic(se)
        # "nid" assumes that nearby quantiles are linear too.
        if values is not None and not chosen and rows >= 20 * columns:
            kernel = self._asymptotic("ker")
            if kernel is not None and (kernel > 2.5 * values).any():
                se, values = "ker", kernel
        if values is None:
            if se != "boot":
                checks.warn(f"ties or too few rows leave no density estimate for se={se!r}: using the bootstrap")
            se, values = "boot", self._bootstrap(replicates)
        freedom = max(rows - columns, 1) if cluster is None else cluster.max()
        lower, upper = calibration.interval(self.beta, values, freedom, level)
        name = f"{100 * level:g}% intervals: {'' if cluster is None else 'cluster '}{METHODS[se]}"
        return self._by_term({"estimate": self.beta, "se": values, "lower": lower, "upper": upper}, interval=name)

    def plot(self, terms: Any = None, level: float = 0.95) -> "Figure":
        """Coefficients across τ, with their intervals."""
        return plots.coefficients(self, self.summary(level=level), terms, None)

    def plot_quantiles(self, x: str | None = None) -> "Figure":
        """Fitted quantiles against one column, over the data. Other columns stay at typical values."""
        return plots.curves(self, x, lambda new: pd.concat({"estimate": self.predict(new)}, axis=1))

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.design.y)) if self.design.weights is None else self.design.weights

    def _asymptotic(self, method: str) -> np.ndarray | None:
        design, (X, matrix, _) = self.design, self.design.basis.white
        far = 100 * units.of_response(design).size  # a wild value must not set the scale of rounding errors
        residuals = (design.y - self.beta @ design.X.T).clip(-far, far)
        if method == "nid":
            h = np.array([errors.inner_bandwidth(tau, len(X)) for tau in self.levels])
            gaps = (solve(design, self.levels + h) - solve(design, self.levels - h)) @ design.X.T
            densities = map(errors.nid_density, gaps, h)
        elif method == "ker":
            densities = map(errors.kernel_density, residuals, self.levels)
        else:
            densities = map(errors.iid_density, residuals, self.levels, [X.shape[1]] * len(self.levels))
        found = [errors.sandwich(X, self._weights, *pair) for pair in zip(densities, self.levels, strict=True)]
        if any(covariance is None for covariance in found):
            return None
        return np.sqrt([np.einsum("ip,ip->i", matrix @ covariance, matrix) for covariance in found])

    def _bootstrap(self, replicates: int) -> np.ndarray:
        cluster = self.design.index("cluster")
        count = len(self.design.y) if cluster is None else int(cluster.max()) + 1
        checks.memory(3 * replicates * len(self.design.terms), f"{replicates:,} bootstrap replicates")

        def weights(lanes: np.ndarray) -> np.ndarray:
            drawn = np.random.default_rng([self._seed, lanes[0]]).integers(count, size=(count, len(lanes)))
            drawn *= len(lanes)
            drawn += np.arange(len(lanes))
            times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(count, -1).astype(float)
            return times if cluster is None else times[cluster]

        def spread(t: int) -> np.ndarray:
            penalties = None if self._penalties is None else np.tile(self._penalties[t], (replicates, 1))
            return solve(self.design, np.full(replicates, self.levels[t]), penalties, weights, self.beta[t]).std(
                0, ddof=1
            )

        return np.array([spread(t) for t in range(len(self.levels))])

    def _heading(self) -> list[str]:
        penalty = "" if self._penalties is None else "; penalty: " + ", ".join(f"{value:.4g}" for value in self.penalty)
        return [f"Classical quantile regression: {self.design.formula}", self._rows() + penalty]


def _cross_validate(design: Design, levels: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    cluster = design.index("cluster")
    members = np.arange(len(design.y)) if cluster is None else cluster
    if members.max() < 4 or not shares.any():
        raise ValueError("penalty='cv' needs a slope, and at least 5 rows or clusters")
    fold = np.random.default_rng(seed).permutation(members.max() + 1)[members]
    X, y = design.basis.standard.X, units.of_response(design).into(design.y)
    weights = np.ones(len(y)) if design.weights is None else design.weights

    def tile(lanes: np.ndarray) -> np.ndarray:
        problem = X[..., None], y[:, None], levels[lanes], weights[:, None], shares[:, None], fold
        _, optimal, penalties = runner.call(batch.cross_validate, *problem)
        return batch.proved(penalties, optimal)

    return runner.in_tiles(tile, len(levels), 60 * len(y) + 20 * X.shape[1] ** 2)
