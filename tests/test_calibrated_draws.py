"""The default posterior is as wide as the estimate's sampling law, which these designs have in closed form."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import line
from scipy import signal
from scipy.stats import lognorm, norm

import jaxqr
from jaxqr import JaxqrWarning, priors

pytestmark = pytest.mark.filterwarnings("error::jaxqr.JaxqrWarning")
ROWS = 20_000  # at which a standard error is within about 5% of its limit. All fits share one compiled program
HARD = runpy.run_path(Path(__file__).parents[1] / "scripts" / "intervals" / "designs.py")["HARD"]


def slope_sd(x, tau, density, weights=1.0):
    X = np.c_[np.ones(len(x)), x]
    bread = np.linalg.inv(X.T * (weights * density) @ X)
    return np.sqrt(tau * (1 - tau) * (bread @ (X.T * weights**2 @ X) @ bread)[1, 1])


def spreads(columns, tau, **options):
    """Of the slope, by the draws of `fit` and by `rq`."""
    draws = jaxqr.fit("y ~ x", columns, tau, **options).posterior["beta"].sel(term="x")
    return [draws.std().item(), jaxqr.rq("y ~ x", columns, tau, **options).summary()["se"].iloc[1]]


def sign_covariance(correlation):
    """Of the median's gradients, for two normal errors."""
    return np.arcsin(correlation) / (2 * np.pi)


@pytest.mark.parametrize("law", [norm(), lognorm(2)], ids=["normal", "heavy tail"])
@pytest.mark.parametrize("growth", [0, 20])
def test_independent_rows(law, growth):
    rng = np.random.default_rng(0)
    x = rng.random(ROWS)
    spread, weights = 1 + growth * x**2, rng.lognormal(0, 0.7, ROWS)
    columns = {"x": x, "y": 1e3 * (x + spread * (law.rvs(ROWS, random_state=rng) - law.ppf(0.8))), "w": weights}
    density = law.pdf(law.ppf(0.8)) / spread / 1e3
    np.testing.assert_allclose(spreads(columns, 0.8), slope_sd(x, 0.8, density), rtol=0.15)
    np.testing.assert_allclose(spreads(columns, 0.8, weights="w"), slope_sd(x, 0.8, density, weights), rtol=0.15)


def test_clusters_in_two_ways():
    """A firm and a year each give a third of the errors' variance, and a half of x's."""
    rng, (firm, year) = np.random.default_rng(1), np.divmod(np.arange(ROWS), 100)
    x, shocks = rng.normal(size=(2, ROWS))[:, firm] + rng.normal(size=(2, ROWS))[:, year]
    columns = {"x": x, "y": x + (shocks + rng.normal(size=ROWS)) / 3**0.5, "firm": firm, "year": year}
    x = x - x.mean()
    pairs = sum(np.sum(np.bincount(index, x) ** 2) - x @ x for index in (firm, year))
    wanted = np.sqrt(x @ x / 4 + sign_covariance(1 / 3) * pairs) / (norm.pdf(0) * x @ x)
    found = spreads(columns, 0.5, cluster=["firm", "year"])
    np.testing.assert_allclose(found, wanted, rtol=0.2)
    assert spreads(columns, 0.5, cluster="firm")[0] < 0.8 * found[0]


def test_serial_rows_in_any_order():
    rng, lags = np.random.default_rng(2), np.arange(1, 200)
    x, errors = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(2, ROWS)))
    dates = pd.date_range("1950-01-01", periods=ROWS)
    data = pd.DataFrame({"x": x, "y": x + errors, "date": dates}).sample(frac=1, random_state=0)
    wanted = np.sqrt((1 / 4 + 2 * np.sum(0.8**lags * sign_covariance(0.8**lags))) / ROWS) / norm.pdf(0)
    np.testing.assert_allclose(spreads(data, 0.5, serial="date"), wanted, rtol=0.15)
    with pytest.raises(ValueError, match="order in time is not certain"):
        jaxqr.fit("y ~ x", data.assign(date=data["date"].dt.strftime("%d/%m/%Y")), serial="date")


def test_every_interval_tells_the_draws_story():
    x, errors = np.random.default_rng(3).normal(size=(2, ROWS))
    fit = jaxqr.fit("y ~ x", {"x": x, "y": x + errors}, [0.4, 0.5])
    beta = fit.posterior["beta"]

    def limits(draws):
        return pytest.approx(draws.quantile([0.025, 0.975]).to_numpy())

    assert fit.summary().loc[(0.4, "x"), ["lower", "upper"]].tolist() == limits(beta.sel(tau=0.4, term="x"))
    at_one = beta.sel(tau=0.5).sum("term")
    assert fit.contrast({"Intercept": 1, "x": 1}).loc[0.5, ["lower", "upper"]].tolist() == limits(at_one)
    assert fit.predict_interval({"x": [1.0]}).loc[0, [("lower", 0.5), ("upper", 0.5)]].tolist() == limits(at_one)
    change = beta.sel(term="x").diff("tau")
    assert fit.difference(0.5, 0.4).loc["x", ["lower", "upper"]].tolist() == limits(change)
    weights = np.array([1, -1]) / norm.pdf(norm.ppf([0.4, 0.5]))
    wanted = np.sqrt(weights @ [[0.24, 0.2], [0.2, 0.25]] @ weights / ROWS)  # unpaired draws would give 2.3 times this
    assert change.std().item() == pytest.approx(wanted, rel=0.15)


@pytest.mark.parametrize("function", [jaxqr.fit, jaxqr.rq])
def test_a_subgroup_with_no_row_beyond_the_level_is_named_and_wide(function):
    rng, x = np.random.default_rng(4), 1.0 * (np.arange(ROWS) < 12)
    with pytest.warns(JaxqrWarning, match="subgroup.*tau = 0.99 for x "):
        row = function("y ~ x", {"x": x, "y": x + rng.normal(size=ROWS)}, 0.99).summary().loc[(0.99, "x")]
    assert row["lower"] < 1 < row["upper"]
    assert row["se"] > 0.7 * slope_sd(x, 0.99, norm.pdf(norm.ppf(0.99)))


@pytest.mark.slow
@pytest.mark.parametrize("design", HARD.values())
def test_coverage_on_hard_designs(design):
    """It must be 0.9, within two Monte Carlo errors."""
    rng, sets, hits = np.random.default_rng(5), 100, []
    for case in (design(rng) for _ in range(sets)):
        with warnings.catch_warnings(action="ignore", category=JaxqrWarning):
            fit = jaxqr.fit("y ~ " + " + ".join(case.predictors), case.columns, case.tau, **case.options)
        lower, upper = fit.summary().loc[(case.tau, "x"), ["lower", "upper"]]
        hits.append(lower <= case.truth <= upper)
    assert np.mean(hits) >= 0.9 - 2 * np.sqrt(0.9 * 0.1 / sets)


def test_levels_are_paired_beside_a_constant_column():
    data = line().assign(one=1.0)
    with np.errstate(invalid="raise"), pytest.warns(JaxqrWarning, match="a constant column"):
        fits = [jaxqr.fit(f"y ~ {x}", data, [0.4, 0.5], prior=priors.Lasso()) for x in ("x + one", "x")]
    assert not fits[0].coef.loc["one"].any()
    assert fits[0].difference(0.5, 0.4).se["x"] == pytest.approx(fits[1].difference(0.5, 0.4).se["x"], rel=0.2)


@pytest.mark.parametrize(("count", "draws"), [(141, 1000), (2, 5000)], ids=["many levels", "many draws"])
def test_two_levels_are_paired_alike_whatever_else_is_fitted(count, draws):
    pair, other = (
        jaxqr.fit("y ~ x", line(), np.linspace(0.36, 0.64, levels), draws=each).difference(0.64, 0.36).se
        for levels, each in ((2, 1000), (count, draws))
    )
    np.testing.assert_allclose(other, pair, rtol=0.08)
