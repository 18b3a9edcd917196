"""Designs whose true quantiles are known, with the formulas that jaxqr and qgam fit to them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

LEVELS = 0.05, 0.25, 0.5, 0.95
TURN = 2 * np.pi


class Design(NamedTuple):
    rows: int
    quantile: Callable  # of (data, level). A uniform level for each row gives the response
    formula: str = "s(x)"
    qgam: str = "s(x, k=20)"
    spread: str = ""  # qgam's model of the spread, where that varies. It is fitted both with and without it
    place: Callable = lambda uniform: uniform  # the law of x

    def data(self, seed):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.uniform(size=(self.rows, 4)), columns=["x", "z", "v", "w"])
        data = data.assign(x=self.place(data.x), g=rng.choice(["a", "b"], self.rows))
        return data.assign(y=self.quantile(data, rng.uniform(size=self.rows)))

    def truth(self, data):
        return np.column_stack([self.quantile(data, level) for level in LEVELS])


def bump(x):
    """Gu and Wahba's third test function."""
    return 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10


def additive(d):
    return 2 * np.sin(np.pi * d.z) + np.exp(2 * d.v) + bump(d.x)


def standard_gamma(level, shape):
    return (stats.gamma.ppf(level, shape) - shape) / np.sqrt(shape)


def crash(d, level):
    """A quiet start and then a noisy swing, as in the motorcycle data."""
    swing = -5 * np.exp(-(((d.x - 0.37) / 0.09) ** 2)) + 2 * np.exp(-(((d.x - 0.56) / 0.09) ** 2))
    return swing + (0.1 + np.exp(-(((d.x - 0.55) / 0.25) ** 2))) * normal(level)


normal = stats.norm.ppf
FOUR = "s(x) + s(z) + s(v) + s(w)"
# The method's constants were chosen on other data sets of these designs.
FAMILIAR = {
    "sine, normal": Design(500, lambda d, u: np.sin(TURN * d.x) + 0.5 * normal(u)),
    "bump, growing spread": Design(1000, lambda d, u: bump(d.x) + (0.5 + 2 * d.x) * normal(u), spread="s(x)"),
    "skewed": Design(500, lambda d, u: 2 * np.sin(1.5 * TURN * d.x) + standard_gamma(u, 3)),
    "heavy tails": Design(500, lambda d, u: bump(d.x) / 2 + stats.t.ppf(u, 3)),
    "changing shape": Design(
        1000, lambda d, u: np.sin(TURN * d.x) + 0.7 * stats.skewnorm.ppf(u, 8 * (d.x - 0.5)), spread="s(x)"
    ),
    "skew that fades": Design(1000, lambda d, u: 3 * d.x**2 + standard_gamma(u, 1 + 15 * d.x**2)),
    "lognormal": Design(600, lambda d, u: bump(d.x) / 3 + np.exp(0.8 * normal(u))),
    "exponential, growing": Design(500, lambda d, u: np.cos(TURN * d.x) - (0.4 + d.x) * np.log1p(-u)),
    "swelling tail": Design(
        1000, lambda d, u: 2 * d.x + 0.5 * normal(u) + 8 * np.maximum(u - 0.8, 0) * np.sin(TURN * d.x) ** 2
    ),
    "four smooths": Design(1000, lambda d, u: additive(d) + 2 * normal(u), FOUR, FOUR.replace(")", ", k=20, bs='cr')")),
    "straight line": Design(300, lambda d, u: 1 + 2 * d.x + normal(u)),
    "crash": Design(200, crash, spread="s(x)"),
    "growth, crowded x": Design(
        2000,
        lambda d, u: (3 + 8 * np.log1p(6 * d.x)) * np.exp((0.08 + 0.1 * d.x) * normal(u)),
        spread="s(x)",
        place=np.square,
    ),
    "two groups": Design(
        600,
        lambda d, u: np.where(d.g == "a", np.sin(TURN * d.x), 1 + d.x**2) + 0.5 * normal(u),
        "g + s(x, by=g)",
        "g + s(x, by=g, k=20)",
    ),
    "surface": Design(
        1000, lambda d, u: 2 * np.sin(np.pi * d.x * (1 + d.z)) + 0.7 * normal(u), "te(x, z)", "te(x, z, k=6)"
    ),
    "cycle": Design(
        500,
        lambda d, u: np.exp(np.cos(TURN * d.x)) + (0.6 + 0.3 * np.sin(TURN * d.x)) * stats.logistic.ppf(u) / 2,
        "s(x, period=1)",
        "s(x, bs='cc', k=20)",
        "s(x, bs='cc')",
    ),
}
# No constant was chosen on these.
UNSEEN = {
    "chirp, Laplace": Design(800, lambda d, u: np.sin(2 * TURN * d.x**2) + 0.4 * stats.laplace.ppf(u)),
    "step, 120 rows": Design(120, lambda d, u: np.tanh(8 * (d.x - 0.4)) + 0.4 * normal(u)),
    "Weibull, changing shape": Design(
        1500, lambda d, u: (1 + np.sin(np.pi * d.x)) * stats.weibull_min.ppf(u, 1.2 + 3 * d.x), spread="s(x)"
    ),
    "shares, changing shape": Design(700, lambda d, u: stats.beta.ppf(u, 2 + 6 * d.x**2, 8 - 6 * d.x), spread="s(x)"),
    "tails that thin, 3,000 rows": Design(
        3000, lambda d, u: np.sqrt(d.x + 0.05) * np.cos(7 * d.x) + 0.5 * stats.t.ppf(u, 2.5 + 12 * d.x**2)
    ),
    "two smooths, Gumbel": Design(
        800,
        lambda d, u: np.log(d.x + 0.1) + np.cos(5 * d.z) + (0.3 + 0.5 * d.z) * stats.gumbel_r.ppf(u),
        "s(x) + s(z)",
        "s(x, k=20) + s(z, k=20)",
        "s(z)",
    ),
    "varying coefficient": Design(
        700,
        lambda d, u: d.x**2 + 2 * d.z * np.sin(5 * d.x) + 0.3 * stats.logistic.ppf(u),
        "s(x) + s(x, by=z)",
        "s(x, k=20) + s(x, by=z, k=20)",
    ),
    "monotone": Design(400, lambda d, u: 3 * d.x / (0.15 + d.x) + 0.5 * normal(u), "s(x, monotone='increasing')"),
}
DESIGNS = FAMILIAR | UNSEEN
