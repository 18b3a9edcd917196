"""Designs that test intervals. Each draws a data set in which the true coefficient of `x` is known."""

from typing import NamedTuple

import numpy as np
from scipy import signal, stats

HARD, VARIED = {}, {}


class Case(NamedTuple):
    columns: dict  # y, x, any further predictors z0, z1, ..., and the columns that the options name
    tau: float
    truth: float = 1.0
    options: dict = {}

    @property
    def predictors(self):
        return ["x", *(name for name in self.columns if name.startswith("z"))]


def among(*groups):
    def add(design):
        for group in groups:
            group[design.__doc__] = design
        return design

    return add


def others(rng, rows, count):
    return {f"z{j}": rng.normal(size=rows) for j in range(count)}


@among(HARD, VARIED)
def outer_level(rng):
    """Normal errors; n = 300, τ = 0.9"""
    x, errors = rng.normal(size=(2, 300))
    return Case({"x": x, "y": x + errors}, 0.9)


@among(HARD, VARIED)
def small(rng):
    """Normal errors; n = 30, τ = 0.5"""
    x, errors = rng.normal(size=(2, 30))
    return Case({"x": x, "y": x + errors}, 0.5)


@among(VARIED)
def student(rng):
    """t₃ errors, 5 columns; n = 200, τ = 0.25"""
    x = rng.normal(size=200)
    return Case({"x": x, "y": x + rng.standard_t(3, 200)} | others(rng, 200, 3), 0.25)


@among(VARIED)
def skewed(rng):
    """Lognormal errors; n = 200, τ = 0.75"""
    x = rng.normal(size=200)
    return Case({"x": x, "y": x + rng.lognormal(size=200)}, 0.75)


@among(VARIED)
def near_an_edge(rng):
    """Exponential errors; n = 400, τ = 0.1"""
    x = rng.normal(size=400)
    return Case({"x": x, "y": x + rng.exponential(size=400)}, 0.1)


@among(VARIED)
def fanning(rng):
    """Spread that grows fivefold with x; n = 500, τ = 0.9"""
    x = rng.uniform(0, 4, 500)
    return Case({"x": x, "y": x + (1 + x) * rng.normal(size=500)}, 0.9, 1 + stats.norm.ppf(0.9))


@among(VARIED)
def treatment(rng):
    """A dummy on 30% of rows, which triples the spread; n = 150, τ = 0.5"""
    x = 1.0 * (np.arange(150) < 45)
    return Case({"x": x, "y": x + (1 + 2 * x) * rng.logistic(size=150)} | others(rng, 150, 1), 0.5)


@among(VARIED)
def peaked(rng):
    """Laplace errors; n = 1,000, τ = 0.5"""
    x = rng.normal(size=1000)
    return Case({"x": x, "y": x + rng.laplace(size=1000)}, 0.5)


@among(HARD)
def heavy_tail(rng):
    """Lognormal errors with log sd 2.5, scaled by 1 + x; n = 2,000, τ = 0.995"""
    x = rng.random(2000)
    return Case({"x": x, "y": (1 + x) * rng.lognormal(0, 2.5, 2000)}, 0.995, stats.lognorm.ppf(0.995, 2.5))


@among(HARD)
def noisy_subgroup(rng):
    """80 rows that are 50 times as noisy; n = 1,000, τ = 0.5"""
    x = 1.0 * (np.arange(1000) < 80)
    return Case({"x": x, "y": x + np.where(x, 50, 1) * rng.normal(size=1000)}, 0.5)


@among(HARD)
def rare_dummy(rng):
    """A dummy on 30 rows; n = 2,000, τ = 0.99"""
    x = 1.0 * (np.arange(2000) < 30)
    return Case({"x": x, "y": x + rng.normal(size=2000)}, 0.99)


@among(HARD)
def unequal_clusters(rng):
    """Clusters of 400, 200, 100 and 27 × 10 rows; τ = 0.5"""
    label = np.repeat(np.arange(30), [400, 200, 100, *[10] * 27])
    x, shared = rng.normal(size=(2, 30))[:, label]
    return Case({"x": x, "y": x + shared + rng.normal(size=len(x)), "g": label}, 0.5, options={"cluster": "g"})


@among(HARD)
def serial(rng):
    """x and errors AR(1) at 0.8; n = 500, τ = 0.5"""
    x, errors = signal.lfilter([1], [1, -0.8], rng.normal(size=(2, 600)))[:, -500:]
    return Case({"x": x, "y": x + errors, "t": np.arange(500)}, 0.5, options={"serial": "t"})


@among(HARD)
def two_way(rng):
    """30 firms by 20 years, with shocks to x and y from both; τ = 0.75"""
    firm, year = np.divmod(np.arange(600), 20)
    x, errors = rng.normal(size=(2, 30))[:, firm] + rng.normal(size=(2, 20))[:, year] + rng.normal(size=(2, 600))
    return Case({"x": x, "y": x + errors, "firm": firm, "year": year}, 0.75, options={"cluster": ["firm", "year"]})


@among(HARD)
def few_treated(rng):
    """4 treated clusters of 16, with 25 rows each; τ = 0.25"""
    label = np.arange(400) // 25
    x, errors = 1.0 * (label < 4), rng.normal(size=16)[label] + rng.normal(size=400)
    return Case({"x": x, "y": x + errors, "g": label}, 0.25, options={"cluster": "g"})


@among(HARD)
def weighted(rng):
    """Lognormal weights that grow with x, as does the spread; n = 500, τ = 0.8"""
    x = rng.uniform(0, 2, 500)
    columns = {"x": x, "y": x + (1 + x) * rng.normal(size=500), "w": rng.lognormal(x)}
    return Case(columns, 0.8, 1 + stats.norm.ppf(0.8), {"weights": "w"})


@among(HARD, VARIED)
def leverage(rng):
    """Lognormal x, with spread in proportion; n = 300, τ = 0.9"""
    x = rng.lognormal(size=300)
    return Case({"x": x, "y": x + (0.2 + x) * rng.normal(size=300)}, 0.9, 1 + stats.norm.ppf(0.9))


@among(HARD, VARIED)
def two_modes(rng):
    """The median lies between two modes, 3 sds apart; n = 300"""
    x = rng.normal(size=300)
    return Case({"x": x, "y": x + rng.choice([-1.5, 1.5], 300) + rng.normal(size=300)}, 0.5)


@among(HARD, VARIED)
def many_columns(rng):
    """20 columns, t₃ errors; n = 200, τ = 0.9"""
    x = rng.normal(size=200)
    return Case({"x": x, "y": x + rng.standard_t(3, 200)} | others(rng, 200, 18), 0.9)


@among(HARD, VARIED)
def cauchy(rng):
    """Cauchy errors; n = 200, τ = 0.05"""
    x = rng.normal(size=200)
    return Case({"x": x, "y": x + rng.standard_cauchy(200)}, 0.05)
