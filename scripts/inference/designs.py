"""Data sets whose true quantiles are known."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxqr.outcomes import Censored, Count, Survival

LAWS = {"normal": stats.norm(), "skewed": stats.chi2(3)}


class Case(NamedTuple):
    formula: str
    data: dict
    truth: np.ndarray  # (levels, coefficients or effects)
    options: dict = {}  # of `fit`
    asked: dict = {}  # of `effects`


def normals(rng, rows, clusters):
    """Standard normal values, of whose variance a cluster shares half."""
    own = rng.normal(size=rows)
    return (own + rng.normal(size=clusters)[np.arange(rows) % clusters]) / 2**0.5 if clusters else own


def predictors(rng, rows, clusters=0):
    firm = {"firm": np.arange(rows) % clusters} if clusters else {}
    return {"x": rng.uniform(0, 2, rows), "d": rng.integers(2, size=rows), "z": normals(rng, rows, clusters)} | firm


def dependence(clusters):
    return {"cluster": "firm"} if clusters else {}


def shifted(rng, rows, clusters=0, law="normal", shift=0.0, spread=0.0):
    """x is the same throughout a cluster. z may `shift` the response, and x may `spread` it."""
    firm = np.arange(rows) % (clusters or rows)
    x, z = rng.uniform(-(3**0.5), 3**0.5, clusters or rows)[firm], normals(rng, rows, clusters)
    errors = LAWS[law].ppf(stats.norm.cdf(normals(rng, rows, clusters)))
    y = x + shift * z + (1 + spread * x) * errors
    return {"y": y, "x": x, "z": z, "g": rng.choice(list("abc"), rows), "firm": firm}


def curved(rng, levels, formula, rows=400, clusters=0):
    """The slope of x differs by d, and the spread grows with x."""
    data = predictors(rng, rows, clusters)
    x, d = data["x"], data["d"]
    data["y"] = x**2 + d * x + data["z"] + (1 + x / 2) * normals(rng, rows, clusters)
    truth = np.add.outer(stats.norm.ppf(levels) / 2, [2 * x[d == k].mean() + k for k in (0, 1)])
    return Case(formula, data, truth, dependence(clusters), {"x": "x", "by": "d"})


def logged(rng, levels, rows=400):
    data, scores = predictors(rng, rows), stats.norm.ppf(levels)[:, None]
    mu = data["x"] / 2 + data["z"] / 4
    data |= {"y": np.exp(mu + 0.3 * data["d"] + rng.normal(size=rows) / 2), "w": rng.lognormal(0, 0.5, rows)}
    changes = np.exp(mu + 0.3 * data["d"] + scores / 2) / 2, np.exp(mu + scores / 2) * np.expm1(0.3)
    asked = {"x": ["x", "d"], "back_transform": True}
    return Case("log(y) ~ x + d + z", data, np.average(changes, 2, data["w"]).T, {"weights": "w"}, asked)


def times(rng, levels, later, rows=400, clusters=0):
    """Censoring comes `later`, and depends on x and d."""
    data, scores = predictors(rng, rows, clusters), stats.norm.ppf(levels)
    x, d = data["x"], data["d"]
    full = 1 + x + d / 2 + (1 + x / 2) * normals(rng, rows, clusters)
    data["limit"] = later + 1.5 * x - d + 2 * rng.normal(size=rows)
    data |= {"y": np.minimum(full, data["limit"]), "seen": full <= data["limit"]}
    truth = np.array([1, 1, 0.5, 0]) + np.outer(scores, [1, 0.5, 0, 0])
    return Case("y ~ x + d + z", data, truth, {"outcome": Survival("seen")} | dependence(clusters))


def frail_times(rng, levels, rows=400, groups=50):
    """Each group has an intercept of its own, and z, which has no effect, is alike within a group."""
    data, scores = predictors(rng, rows, groups), stats.norm.ppf(levels)
    x, d = data["x"], data["d"]
    full = 1 + x + d / 2 + rng.normal(size=groups)[data["firm"]] + (1 + x / 2) * rng.normal(size=rows)
    end = 2 + 1.5 * x - d + 2 * rng.normal(size=rows)
    data |= {"y": np.minimum(full, end), "seen": full <= end}
    truth = np.array([1, 1, 0.5, 0]) + np.outer(scores, [1, 0.5, 0, 0])
    return Case("y ~ x + d + z + (1 | firm)", data, truth, {"outcome": Survival("seen")})


def weibull(rng, levels, rows=400):
    """Follow-up ends at a uniform time, which is shorter for large x."""
    data = predictors(rng, rows)
    full = np.exp(data["d"] / 2 - data["x"] / 2) * rng.weibull(1.5, rows)
    end = rng.uniform(0, 3, rows) * np.exp(-0.7 * data["x"] + 0.2)
    data |= {"y": np.minimum(full, end), "seen": full <= end}
    truth = np.array([0, -0.5, 0.5, 0]) + np.outer(np.log(-np.log1p(-levels)) / 1.5, [1, 0, 0, 0])
    return Case("log(y) ~ x + d + z", data, truth, {"outcome": Survival("seen")})


def cut_short(rng, levels, rows=1000):
    """The study ends before half of the rows reach their upper quartile, which only the model then gives."""
    case = times(rng, levels, 50.0, rows)
    full, end = case.data["y"], np.minimum(3.2, 3 + 2 * rng.normal(size=rows))
    return case._replace(data=case.data | {"y": np.minimum(full, end), "seen": full <= end})


def limits(rng, levels):
    return times(rng, levels, 3.0)._replace(options={"outcome": Censored(upper="limit")})


def counts(rng, levels, log_size, rows=400, clusters=0):
    """A value whose quantiles are τ + exp(x'β), rounded down. That of the jittered count differs by little."""
    data, scores = predictors(rng, rows, clusters), normals(rng, rows, clusters)
    data["y"] = np.floor(stats.norm.cdf(scores) + np.exp(log_size + data["x"] / 2 + 0.3 * data["d"] + scores / 2))
    truth = np.array([log_size, 0.5, 0.3, 0]) + np.outer(stats.norm.ppf(levels) / 2, [1, 0, 0, 0])
    return Case("y ~ x + d + z", data, truth, {"outcome": Count()} | dependence(clusters))


def poisson(rng, levels, rows=400):
    """With one dummy the model is right whatever the law, and the truth is the quantile of the jittered count."""
    data, laws = predictors(rng, rows), [stats.poisson(0.8), stats.poisson(2.5)]
    data["y"] = rng.poisson(np.where(data["d"], 2.5, 0.8))
    ends = np.arange(20)
    low, high = (np.log(np.interp(levels, law.cdf(ends - 1), ends) - levels) for law in laws)
    return Case("y ~ d + z", data, np.column_stack([low, high - low, 0 * low]), {"outcome": Count()})


def count_effects(rng, levels):
    case = counts(rng, levels, 1.5)
    X = np.column_stack([np.ones(len(case.data["x"])), *(case.data[name] for name in "xdz")])
    return case._replace(truth=np.exp(case.truth @ X.T).mean(1) / 2, asked={"x": "x"})


EFFECTS = {
    "A square and an interaction, by subgroup; n = 400": partial(curved, formula="y ~ x * d + I(x**2) + z"),
    "A spline; n = 400": partial(curved, formula="y ~ bs(x, df=5) + d + I(x * d) + z"),
    "A smooth; n = 400": partial(curved, formula="y ~ s(x) + d + I(x * d) + z"),
    "50 clusters of 20": partial(curved, formula="y ~ x * d + I(x**2) + z", rows=1000, clusters=50),
    "On y for log(y), with weights; n = 400": logged,
    "On a count; n = 400": count_effects,
}
OUTCOMES = {
    "Survival; n = 400, light censoring": partial(times, later=3.6),
    "Survival; n = 400, middling": partial(times, later=2.0),
    "Survival; n = 400, heavy": partial(times, later=0.7),
    "Survival; n = 2,000, heavy": partial(times, later=0.7, rows=2000),
    "Survival; 50 clusters of 20": partial(times, later=2.0, rows=1000, clusters=50),
    "Survival; random intercepts for 50 groups of 8": frail_times,
    "Survival; n = 400, Weibull times": weibull,
    "Survival; n = 1,000, follow-up ends early": cut_short,
    "A limit for each row; n = 400": limits,
    "Poisson counts of about 1 and 2; n = 400": poisson,
    "Counts of about 8; n = 400": partial(counts, log_size=1.5),
    "Counts of about 40; 50 clusters of 20": partial(counts, log_size=3.0, rows=1000, clusters=50),
}
