"""Warnings about data on which quantile regression, or its intervals, should not be trusted."""

import numpy as np

from jaxqr.checks import listed, warn
from jaxqr.data.design import Design
from jaxqr.outcomes import Binary, Censored, Continuous

FEWEST_BEYOND = 5
FEWEST_CLUSTERS = 15


def about_data(design: Design, levels: np.ndarray, outcome: Continuous) -> None:
    """Heavy ties, extreme levels and few clusters."""
    rows, cluster = len(design.y), design.index("cluster")
    if cluster is not None and cluster.max() + 1 < FEWEST_CLUSTERS:
        warn(f"there are only {cluster.max() + 1} clusters: intervals are unreliable with fewer than {FEWEST_CLUSTERS}")
    if isinstance(outcome, Binary):
        return
    values, counts = np.unique(design.y[outcome.informative(design.y)], return_counts=True)
    if counts.max() > max(5, 0.1 * rows):
        warn(
            f"{design.response} has heavy ties: {counts.max()} of {rows} rows equal {values[counts.argmax()]:g}. "
            "Its quantiles move in steps and intervals are unreliable; for counts, consider adding uniform jitter"
        )
    if len(extreme := levels[rows * np.minimum(levels, 1 - levels) < FEWEST_BEYOND - 1e-9]):
        warn(
            f"too few rows lie beyond the quantile at tau = {listed(extreme)} (fewer than {FEWEST_BEYOND} of {rows}): "
            "estimates and intervals there are unreliable"
        )


def about_fit(design: Design, levels: np.ndarray, outcome: Continuous, mu: np.ndarray) -> None:
    """Perfect fits, and levels that censoring hides. `mu` is (rows, levels)."""
    rows, columns = design.X.shape
    if isinstance(outcome, Censored):
        seen = outcome.informative(mu) & outcome.informative(design.y)[:, None]
        if len(hidden := levels[seen.sum(0) < max(5 * columns, 0.05 * rows)]):
            warn(
                f"tau = {listed(hidden)} is not identified: too much is censored, and too few rows have both their "
                "response and that quantile inside the limits. Use a level further from the censored side, or more rows"
            )
    elif np.abs(design.y - mu[:, 0]).max() <= 1e-9 * (np.ptp(design.y) or max(abs(design.y[0]), 1)):
        warn(f"the fit of {design.response} is perfect: without noise, standard errors mean nothing")
