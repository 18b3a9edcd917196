"""`cdf`, `simulate` and `calibration`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes

import jaxqr
from jaxqr.outcomes import Censored, Count, Survival

ROWS, GRID = 2000, [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]


def skewed(seed, rows=ROWS):
    """With each row's true centile."""
    x, u = np.random.default_rng(seed).random((2, rows))
    return pd.DataFrame({"x": x, "y": 2 * x + (1 + x) * stats.lognorm.ppf(u, 0.8), "u": u})


@pytest.fixture(scope="module")
def fit():
    return jaxqr.fit("y ~ x", skewed(0), GRID)


def test_centiles_are_the_true_ones(fit):
    new = skewed(1).set_axis(range(5, ROWS + 5))
    assert (fit.cdf(new) - new.u).abs().max() < 0.06
    for tau, quantiles in fit.predict(new).items():
        np.testing.assert_allclose(fit.cdf(new.assign(y=quantiles)), tau)
    found = fit.cdf({"x": [0.5, 0.5, np.nan, 0.5], "y": [-1e9, 1e9, 1, np.nan]})
    assert 0 < found[0] < 1e-9 and 1 - 1e-9 < found[1] < 1 and found[2:].isna().all()


def test_three_levels_borrow_their_shape_from_the_rows():
    fit, new = jaxqr.rq("y ~ x", skewed(0, 20_000), [0.25, 0.5, 0.75]), skewed(1)
    assert (fit.cdf(new) - new.u).abs().max() < 0.04


def test_held_out_centiles_of_real_data_are_uniform():
    data = load_diabetes(as_frame=True).frame
    fits = [jaxqr.rq("log(target) ~ bmi + bp + s5", data.drop(data.index[k::5]), GRID) for k in range(5)]
    assert stats.kstest(pd.concat(fit.cdf(data[k::5]) for k, fit in enumerate(fits)), "uniform").pvalue > 0.05


def test_simulated_responses_have_the_true_law(fit):
    draws = fit.simulate({"x": [0.0, 1.0, np.nan]}, draws=2000)
    assert stats.kstest((draws.loc[1] - 2) / 2, stats.lognorm(0.8).cdf).statistic < 0.06 and draws.loc[2].isna().all()
    assert fit.simulate().shape == (ROWS, 100) and fit.simulate(seed=1).equals(fit.simulate(seed=1))
    logged = jaxqr.rq("log(y) ~ x", skewed(0), GRID)
    np.testing.assert_allclose(logged.simulate(draws=2, back_transform=True), np.exp(logged.simulate(draws=2)))


def test_counts_and_limits_are_simulated_as_they_are_recorded():
    data = skewed(0).assign(n=lambda d: stats.poisson.ppf(d.u, np.exp(1 + d.x)))
    counts = jaxqr.fit("n ~ x", data, GRID, outcome=Count())
    draws, law = counts.simulate({"x": [0.5] * 100}).to_numpy(), stats.poisson(np.exp(1.5))
    np.testing.assert_allclose([(draws <= k).mean() for k in range(10)], law.cdf(range(10)), atol=0.03)
    assert counts.cdf({"x": [0.5], "n": [4]})[0] == pytest.approx(law.cdf([3, 4]).mean(), abs=0.03)
    capped = jaxqr.fit("y ~ x", data.assign(y=data.y.clip(1)), GRID, outcome=Censored(1))
    draws = capped.simulate().to_numpy()
    assert draws.min() == 1 and (draws == 1).mean() == pytest.approx((data.y <= 1).mean(), abs=0.03)


def outside(table):
    return ((table["share"] < table["lower"]) | (table["share"] > table["upper"])).mean()


def test_calibration_passes_the_right_model_and_fails_a_wrong_one(fit):
    assert outside(fit.calibration(skewed(1), "x")) < 0.2 and outside(fit.calibration()) < 0.1
    bent = jaxqr.rq("y ~ x", skewed(0).assign(y=lambda d: d.y + 12 * d.x**2), GRID)
    assert outside(bent.calibration(by="x")) > 0.5
    table = fit.calibration(new := skewed(1).assign(g=np.arange(ROWS) % 2), "g")
    assert table.loc[(0.9, 1), "share"] == (new.y < fit.predict(new)[0.9])[1::2].mean()


@pytest.mark.parametrize("term", ["(1 | g)", "fe(g)"])
def test_calibration_is_not_misled_by_effects_that_were_fitted_to_the_same_rows(term):
    data = skewed(0).assign(g=np.arange(ROWS) // 4)
    data["y"] += 2 * np.random.default_rng(1).normal(size=ROWS // 4)[data.g]
    fit = jaxqr.fit(f"y ~ x + {term}", data, [0.1, 0.5, 0.9])
    for table in fit.calibration(), fit.calibration(data.assign(half=data.index % 2), "half"):
        np.testing.assert_allclose(table["share"].groupby("tau").mean(), fit.levels, atol=0.025)
        assert outside(table) < 0.2
    assert outside(jaxqr.fit(f"y ~ x + {term}", data.assign(y=data.y + 12 * data.x**2), 0.5).calibration(by="x")) > 0.5


def test_calibration_allows_for_censored_times():
    def cut(data):
        end = 4 * data.x + np.random.default_rng(2).exponential(3, ROWS)
        return data.assign(y=np.minimum(data.y, end), died=data.y < end)

    fit = jaxqr.fit("y ~ x", cut(skewed(0)), [0.25, 0.5, 0.75], outcome=Survival("died"))
    assert outside(fit.calibration(by="x")) < 0.15
    assert outside(fit.calibration(cut(skewed(1).assign(y=lambda d: d.y + 0.5)), "x")) > 0.5


def test_too_few_levels_are_refused():
    with pytest.raises(ValueError, match="needs at least 3 levels"):
        jaxqr.rq("y ~ x", skewed(0)).cdf(skewed(1))
