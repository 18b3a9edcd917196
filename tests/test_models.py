"""Censored, binary and grouped data, and model comparison, through `fit`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from samples import frame, line
from scipy.optimize import minimize
from scipy.stats import norm

import jaxqr
from jaxqr import JaxqrWarning, outcomes, priors

pytestmark = pytest.mark.filterwarnings("error::jaxqr.JaxqrWarning")


def censored(rows, sd=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": np.maximum(0, x + sd * rng.normal(size=rows))})


def grouped(groups=40, size=8):
    rng = np.random.default_rng(1)
    data = line(groups * size).assign(g=np.repeat([f"g{k:05}" for k in range(groups)], size))
    effects = 2 * rng.normal(size=groups)
    return data.assign(y=data.y + np.repeat(effects, size)), effects


def test_censored_fit_is_consistent_for_normal_errors():
    """The noise is that at which the usual Tobit likelihood gives a slope of 0.875 for a true 1."""
    data, tau = censored(100_000, sd=2 / 3), 0.1

    def tobit(point):
        mu, sigma = point[0] + point[1] * data.x.to_numpy(), np.exp(point[2])
        r = (data.y.to_numpy() - mu) / sigma
        below = np.where(r < 0, np.log(tau) + (1 - tau) * r, np.log1p((tau - 1) * np.exp(-tau * abs(r))))
        return -np.where(data.y > 0, -point[2] - r * (tau - (r < 0)), below).mean()

    assert minimize(tobit, [-1, 1, -2], method="Nelder-Mead").x[1] == pytest.approx(0.875, abs=0.005)
    coef = jaxqr.fit("y ~ x", data, tau, outcome=outcomes.Censored(0)).coef[tau]
    assert coef["x"] == pytest.approx(1, abs=0.03)
    assert coef["Intercept"] == pytest.approx(norm.ppf(tau) * 2 / 3, abs=0.06)


def test_censored_intervals_allow_for_few_informative_rows():
    """With more noise, only a tenth of the rows have a quantile above the limit."""
    row = jaxqr.fit("y ~ x", censored(100_000), 0.1, outcome=outcomes.Censored(0)).summary().loc[0.1, "x"]
    assert 0.85 < row["lower"] < 1 < row["upper"] < 1.2


def test_censoring_on_both_sides_with_a_lasso(tmp_path):
    data = censored(1000).assign(y=lambda d: 1000 + 50 * d.y.clip(upper=1.5))
    fit = jaxqr.fit("y ~ x", data, 0.6, outcome=outcomes.Censored(1000, 1075), prior=priors.Lasso())
    row = fit.summary().loc[0.6, "x"]
    assert row["lower"] < 50 < row["upper"] < 70
    fit.save(tmp_path / "fit.nc")
    assert jaxqr.load(tmp_path / "fit.nc").predict({"x": [-9, 9]})[0.6].tolist() == [1000, 1075]


def test_a_hidden_level_is_reported():
    data = censored(500).assign(x=lambda d: np.random.default_rng(2).normal(size=500))
    with pytest.warns(JaxqrWarning) as caught:
        jaxqr.fit("y ~ x", data, [0.1, 0.8], outcome=outcomes.Censored(0), thin=1)
    assert any("tau = 0.1 is not identified" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("prior", [None, priors.Lasso()], ids=["default", "lasso"])
def test_a_few_informative_rows_do_not_bring_the_hidden_ones_into_view(prior):
    """The quantile is inside the limit for 8% of the rows, and is usually estimated to within 0.1.

    Where hardly any row is informative, a prior or chance may still decide the fit, and then it must say so.
    """
    errors, limit = [], 0.93
    for seed in range(40):
        X, noise = np.split(np.random.default_rng(seed).normal(size=(600, 3)), [2], axis=1)
        data = frame(X, np.minimum(X.mean(1) + 1.5 * noise[:, 0], limit))
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = jaxqr.fit("y ~ .", data, 0.9, prior=prior, outcome=outcomes.Censored(upper=limit))
        if not any("not identified" in str(one.message) for one in caught):
            truth = np.minimum(X.mean(1) + 1.5 * norm.ppf(0.9), limit)
            errors.append(np.sqrt(np.mean((fit.predict(data)[0.9] - truth) ** 2)))
    assert len(errors) >= 20 and max(errors) < 0.6


@pytest.mark.parametrize("seed", range(4))
def test_a_subgroup_that_is_wholly_censored_is_predicted_at_the_limit(seed):
    rng, levels = np.random.default_rng(seed), [0.1, 0.3, 0.5, 0.7]
    x, rich = rng.normal(size=400), np.arange(400) < 100
    data = pd.DataFrame({"x": x, "rich": rich, "y": np.minimum(x / 2 + 9 * rich + rng.normal(size=400), 2)})
    with pytest.warns(JaxqrWarning, match="tau = 0.1, 0.3, 0.5, 0.7 is not identified for rich:"):
        found = jaxqr.fit("y ~ x + rich", data, levels, outcome=outcomes.Censored(upper=2)).predict(data)
    truth = np.minimum((x / 2 + 9 * rich)[:, None] + norm.ppf(levels), 2)
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.2


def test_binary_probabilities():
    rng = np.random.default_rng(3)
    x = rng.normal(size=3000)
    data = {"x": x, "y": 1 + 2 * x + rng.laplace(scale=2, size=3000) > 0}
    fit = jaxqr.fit("y ~ x", data, outcome=outcomes.Binary())
    assert (abs(fit.coef[0.5] - [1, 2]) < 3 * fit.summary()["se"].to_numpy()).all()
    expected = [np.exp(-1.5) / 2, 0.5, 1 - np.exp(-1.5) / 2]
    np.testing.assert_allclose(fit.predict_proba({"x": [-2, -0.5, 1]})[0.5], expected, atol=0.04)
    assert fit.predict({"x": [-2, 1]})[0.5].tolist() == [0, 1]


@pytest.mark.parametrize("rows", [30, 300])
def test_separation_leaves_a_proper_posterior(rows):
    fit = jaxqr.fit("I(x > 0) ~ x", line(rows), outcome=outcomes.Binary())
    assert 3 < fit.coef.loc["x", 0.5] < 100
    assert fit.predict_proba({"x": [2]})[0.5][0] > 0.95


def test_random_intercepts(tmp_path):
    data, effects = grouped()
    fit = jaxqr.fit("y ~ x", data, [0.5, 0.8], group="g")
    assert np.corrcoef(fit.group_effects().loc[0.5, "estimate"], effects)[0, 1] > 0.95
    assert fit.group_variance().loc[0.5, "lower"] < effects.var() < fit.group_variance().loc[0.5, "upper"]
    assert fit.summary().loc[(0.5, "x"), "se"] < 0.7 * jaxqr.fit("y ~ x", data).summary().loc[(0.5, "x"), "se"]
    assert (data.y < fit.predict(data)[0.8]).mean() == pytest.approx(0.8, abs=0.06)
    assert (data.y < fit.predict(data.assign(g="new"))[0.8]).mean() == pytest.approx(0.8, abs=0.02)
    pd.testing.assert_frame_equal(fit.predict(data[["x"]]), fit.predict(data.assign(g="new")))
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(jaxqr.load(tmp_path / "fit.nc").predict_interval(data), fit.predict_interval(data))
    assert fit.kfold(5).loc[0.5, "pinball"] == pytest.approx(0.43, abs=0.06)


def test_an_unusual_group_keeps_its_effect():
    data, effects = grouped()
    fit = jaxqr.fit("y ~ x", data.assign(y=data.y + 100 * (data.g == "g00000")), group="g")
    found = fit.group_effects()["estimate"].to_numpy()
    assert found[0] - found[1:].mean() == pytest.approx(100 + effects[0] - effects[1:].mean(), abs=1.5)


def test_model_comparison():
    data = line(120)
    fits = {name: jaxqr.fit(formula, data, [0.3, 0.5]) for name, formula in (("flat", "y ~ 1"), ("line", "y ~ x"))}
    for method in "loo", "kfold":
        table = jaxqr.compare(fits, method).loc[0.5]
        assert table.index.tolist() == ["line", "flat"]
        assert abs(table["difference"]["flat"]) > 3 * table["difference_se"]["flat"]
    loss = fits["line"].kfold(120).loc[0.5, "pinball"]
    assert fits["line"].score()[0.5] < loss < 1.1 * fits["line"].score()[0.5]
    # At the fitted scale, the mean asymmetric Laplace log density is log(τ(1-τ)/loss) - 1.
    assert fits["line"].loo().loc[0.5, "elpd"] == pytest.approx(120 * (np.log(0.25 / loss) - 1), abs=2)
    with pytest.raises(ValueError, match="'other' differs"):
        jaxqr.compare(fits | {"other": jaxqr.fit("y ~ x", line(120, 1), [0.3, 0.5])})
