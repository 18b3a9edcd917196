"""Performance measures with their Monte Carlo standard errors (Morris, White and Crowther 2019).

Each function takes replications along the first axis and returns (value, standard error).
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import betainc

from jaxqr.core.axes import Numeric

OK, UNCONVERGED, FAILED = 0, 1, (2, 3, 4)
REASONS = (
    "",
    "split R-hat above 1.1",
    "the chain did not move, or the optimality check failed",
    "the estimate is not finite",
    "the data are not finite",
)
TITLES = {
    "mmad": "MMAD: median over replications of the mean absolute error of the fitted quantile",
    "pinball": "Pinball loss on test rows",
    "bias": "Bias",
    "sd": "Standard deviation of the estimates",
    "rmse": "Root mean squared error",
    "se": "Mean reported standard error",
    "coverage": "Coverage of 95% intervals",
    "coverage_posterior": "Coverage of the draws' own 95% quantiles",
    "width": "Mean width of 95% intervals",
    "true_selection": "Share of non-zero slopes selected",
    "false_selection": "Share of zero slopes selected",
    "chain_mcse": "Mean Monte Carlo error of one chain's estimate",
    "ess": "Median of each chain's least effective sample size",
    "r_hat": "Largest split R-hat",
    "skipped": "Share of sweeps that kept the coefficients for numerical reasons",
}
Figure = tuple[Numeric, Numeric]


def mean(values: np.ndarray) -> Figure:
    """The mean."""
    return values.mean(0), values.std(0, ddof=1) / np.sqrt(len(values))


def median(values: np.ndarray) -> Figure:
    """The median, with Maritz and Jarrett's standard error: a bootstrap without resampling."""
    count, ordered = len(values), np.sort(values)
    weights = np.diff(betainc((count + 1) / 2, (count + 1) / 2, np.arange(count + 1) / count))
    return np.median(ordered), np.sqrt(weights @ (ordered - weights @ ordered) ** 2)


def sd(values: np.ndarray) -> Figure:
    """The standard deviation. Its error comes from the fourth moment, since estimates may have heavy tails."""
    return root_mean(((values - values.mean(0)) ** 2) * len(values) / (len(values) - 1))


def root_mean(squares: np.ndarray) -> Figure:
    """The root of a mean, by the delta method."""
    value, error = mean(squares)
    return np.sqrt(value), error / (2 * np.sqrt(np.where(value > 0, value, 1)))


def of_cell(fits: dict[str, np.ndarray], first_slope: int) -> Iterator[tuple[str, Figure]]:
    """The measures that these records allow. A figure is one number, or one for each term."""
    estimate, truth = fits["estimate"], fits["truth"]
    if np.isfinite(fits["pinball"]).all():
        yield "pinball", mean(fits["pinball"])
    if np.isfinite(truth).all():
        yield "mmad", median(fits["mad"])
        yield "bias", mean(estimate - truth)
        yield "sd", sd(estimate - truth)
        yield "rmse", root_mean((estimate - truth) ** 2)
        for name, prefix in ("coverage", ""), ("coverage_posterior", "posterior_"):
            if f"{prefix}lower" in fits:  # a missing interval covers nothing
                covered = (fits[f"{prefix}lower"] <= truth) & (truth <= fits[f"{prefix}upper"])
                yield name, mean(covered)
                yield name, mean(covered.mean(1))
        for name, wanted in ("true_selection", truth != 0), ("false_selection", truth == 0):
            if "selected" in fits and (counts := wanted[:, first_slope:].sum(1)).all():
                yield name, mean((fits["selected"] & wanted)[:, first_slope:].sum(1) / counts)
    if "se" in fits and (known := np.isfinite(fits["se"]).all(1)).sum() > 1:
        yield "se", mean(fits["se"][known])
        yield "width", mean((fits["upper"] - fits["lower"])[known])
    if "r_hat" in fits:
        yield "chain_mcse", mean(fits["chain_mcse"])
        yield "ess", median(fits["ess"])
        yield "r_hat", (fits["r_hat"].max(), np.nan)
        yield "skipped", mean(fits["skipped"])


def paired(first: np.ndarray, second: np.ndarray) -> tuple[Figure, int]:
    """The mean difference over the replications in which neither is NaN, and their number."""
    count = min(len(first), len(second))
    differences = first[:count] - second[:count]
    differences = differences[~np.isnan(differences)]
    return mean(differences) if len(differences) > 1 else (np.nan, np.nan), len(differences)
