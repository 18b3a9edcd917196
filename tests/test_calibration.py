"""The sandwich around a textbook posterior, against closed forms. The draws are made to order: nothing is sampled."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxqr import outcomes
from jaxqr.data import design
from jaxqr.fitting import inputs
from jaxqr.inference import calibration
from jaxqr.studies import measures
from jaxqr.terms import RandomIntercept

ROWS, TAU, SIGMA = 4000, 0.2, 0.1
DENSITY, SPREAD = stats.norm.pdf(stats.norm.ppf(TAU)), TAU * (1 - TAU)
NOISE = 0.02  # the relative sd of an error that is estimated from the observed gradients
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(2, 1, ROWS), "w": RNG.exponential(size=ROWS), "g": np.arange(ROWS) % 40})
DATA["y"] = DATA.x + stats.norm.ppf(RNG.permutation(np.arange(ROWS) + 0.5) / ROWS)
X, BOTH = np.c_[np.ones(ROWS), DATA.x], np.eye(2)


def level(posterior, data=DATA, tau=TAU, outcome=None, terms=(), means=None, **roles):
    """At the true quantile, with draws whose covariance is exactly `posterior`."""
    built = design.build("y ~ x", data, **roles)
    draws = np.vstack([BOTH, -BOTH]) * 1.5**0.5 @ np.linalg.cholesky(posterior).T + 7
    means = {"beta": np.array([stats.norm.ppf(tau), 1]), "sigma": SIGMA} | (means or {})
    return calibration.Calibration(
        inputs.dataset(built, outcome or outcomes.Continuous(), terms), built.X, tau, draws, means
    )


def textbook(weights=1.0):
    """The large-sample posterior covariance."""
    return SIGMA * np.linalg.inv(DENSITY * (X.T * weights) @ X)


def asymptotic_se(weights=1.0):
    """Of the classical estimate (Koenker 2005, sections 3.2 and 5.3)."""
    bread = textbook(weights) / SIGMA
    return np.sqrt(np.diag(SPREAD * bread @ (X.T * weights**2) @ X @ bread))


@pytest.mark.parametrize("sigma", [SIGMA, SIGMA / 50])
def test_errors_are_the_classical_ones_whatever_the_scale(sigma):
    found = level(textbook() * sigma / SIGMA, means={"sigma": sigma})
    np.testing.assert_allclose(found.se(BOTH), asymptotic_se(), rtol=0.03)
    assert found.freedom == pytest.approx(ROWS * SPREAD)


def test_errors_are_never_below_the_posteriors():
    wide = 100 * textbook()
    np.testing.assert_allclose(level(wide, means={"sigma": 100 * SIGMA}).se(BOTH), np.sqrt(np.diag(wide)))


@pytest.mark.parametrize(("shift", "variance"), [(-9, TAU**2), (9, (1 - TAU) ** 2)])
def test_the_larger_of_the_observed_and_the_expected_gradients_counts(shift, variance):
    """A line that is far off has every row on one side."""
    found = level(textbook(), means={"beta": np.array([shift, 1.0])})
    np.testing.assert_allclose(found.se(BOTH), asymptotic_se() * np.sqrt(max(variance / SPREAD, 1)))


def test_weights_cost_precision():
    weights = (DATA.w / DATA.w.mean()).to_numpy()
    found = level(textbook(weights), weights="w")
    np.testing.assert_allclose(found.se(BOTH), asymptotic_se(weights), rtol=0.08)
    assert found.freedom == pytest.approx(ROWS * SPREAD / np.mean(weights**2))


def test_censored_rows_say_nothing():
    seen = (DATA.x + stats.norm.ppf(TAU) > 1).to_numpy(float)
    found = level(textbook(seen), DATA.assign(y=DATA.y.clip(lower=1)), outcome=outcomes.Censored(lower=1))
    np.testing.assert_allclose(found.se(BOTH), asymptotic_se(seen), rtol=0.05)


def test_copies_within_a_cluster_add_nothing():
    copies = pd.concat([DATA.assign(row=np.arange(ROWS))] * 4, ignore_index=True)
    np.testing.assert_allclose(level(textbook(4), copies, cluster="row").se(BOTH), asymptotic_se(), rtol=3 * NOISE)
    np.testing.assert_allclose(level(textbook(4), copies).se(BOTH), asymptotic_se() / 2, rtol=0.03)


def test_with_laplace_errors_and_groups_the_sandwich_is_the_posterior():
    """Both are then the covariance of generalised least squares."""
    sd, Z, precision = 0.05, np.eye(40)[DATA.g], SPREAD / SIGMA**2
    absorbed = precision**2 * X.T @ Z @ np.linalg.solve(precision * Z.T @ Z + np.eye(40) / sd**2, Z.T @ X)
    posterior = np.linalg.inv(precision * X.T @ X - absorbed)
    means = {"group_effect": np.zeros(40), "group_sd": sd}
    found = level(posterior, terms=[RandomIntercept(by="g")], means=means, group="g")
    np.testing.assert_allclose(found.covariances[-1], posterior, rtol=1e-9)
    assert found.freedom == 39


@pytest.mark.parametrize(("cluster", "tolerance"), [(None, 1e-9), ("row", 0.03)])
def test_levels_are_correlated_like_sample_quantiles(cluster, tolerance):
    data, row = DATA.assign(row=np.arange(ROWS)), np.array([1.0, 2.0])
    low, high = (level(textbook(), data, tau, cluster=cluster) for tau in (0.2, 0.7))
    wanted = np.sqrt(0.2 * 0.3 / (0.7 * 0.8))
    assert calibration.correlation(low, high, row, -row) == pytest.approx(-wanted, abs=tolerance)


def test_a_study_counts_misses_on_either_side():
    estimate = np.array([[-3.0], [0.0], [0.5], [3.0]])
    fits = {"estimate": estimate, "truth": 0 * estimate, "lower": estimate - 1, "upper": estimate + 1}
    assert dict(measures.of_cell(fits | {"mad": np.ones(4), "pinball": np.ones(4)}, 0))["coverage"][0] == 0.5


def test_limits():
    draws = np.random.default_rng(0).exponential(size=(101, 3))
    np.testing.assert_allclose(calibration.credible(draws, 0.93), np.quantile(draws, [0.035, 0.965], axis=0))
    np.testing.assert_allclose(calibration.interval(3.0, 2.0, 5, 0.9), stats.t(5, 3, 2).interval(0.9))
