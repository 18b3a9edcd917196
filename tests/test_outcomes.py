"""Survival times, counts, and limits that vary by row."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxqr
from jaxqr import JaxqrWarning
from jaxqr.outcomes import Censored, Count, Survival

ROWS = 2000  # every fit has this many and two coefficients, so that they share one compiled program
DIED = Survival(event="died")


def times(rng, tau=0.5, rows=ROWS):
    """The spread grows with x, and so does the time of censoring. About 45% of the rows are censored."""
    x = rng.uniform(0, 2, rows)
    full, limit = 1 + x + (1 + x / 2) * rng.normal(size=rows), 0.8 + 1.5 * x + 2 * rng.normal(size=rows)
    beta = np.array([1, 1]) + stats.norm.ppf(tau) * np.array([1, 0.5])
    return pd.DataFrame({"x": x, "y": np.minimum(full, limit), "died": full <= limit, "limit": limit}), beta


def within_errors(fit, truth, errors=3):
    table = fit.summary()
    return (abs(table["estimate"] - np.ravel(truth)) < errors * table["se"]).all()


@pytest.fixture(scope="module")
def survival():
    return jaxqr.fit("y ~ x", times(np.random.default_rng(0))[0], [0.25, 0.5], outcome=DIED)


def test_survival_undoes_censoring_that_depends_on_x(survival):
    truth = [times(np.random.default_rng(0), tau)[1] for tau in survival.levels]
    assert within_errors(survival, truth)
    assert not within_errors(jaxqr.fit("y ~ x", survival.design.frame, [0.25, 0.5]), truth, 5)


def test_without_censoring_survival_is_the_plain_fit():
    data = times(np.random.default_rng(0))[0].assign(died=1)
    plain, found = (jaxqr.fit("y ~ x", data, outcome=outcome).summary() for outcome in (None, DIED))
    np.testing.assert_allclose(found[["estimate", "se"]], plain[["estimate", "se"]], rtol=0.02)


def test_two_arms_match_kaplan_meier_and_greenwood():
    data = times(np.random.default_rng(1))[0].assign(x=lambda d: 1.0 * (d.x > 1))
    row = jaxqr.fit("y ~ x", data, outcome=DIED).summary().loc[0.5, "Intercept"]
    arm = data[data.x == 0]
    curve = stats.ecdf(stats.CensoredData.right_censored(arm.y, ~arm.died)).cdf
    lower, upper = curve.confidence_interval()
    early, median, late = (curve.quantiles[(part.probabilities >= 0.5).argmax()] for part in (upper, curve, lower))
    assert row["estimate"] == pytest.approx(median, abs=row["se"] / 2)
    assert row["upper"] - row["lower"] == pytest.approx(late - early, rel=0.3)


def test_levels_beyond_the_follow_up_are_named(tmp_path):
    rng = np.random.default_rng(2)
    treated = np.arange(ROWS) % 2
    full = rng.exponential(size=ROWS) * (1 + 3 * treated)  # by time 2, 86% and 39% have died
    data = pd.DataFrame({"treated": treated, "y": full.clip(max=2), "died": full < 2})
    with pytest.warns(JaxqrWarning, match=r"^tau = 0.6 is not identified for treated:"):
        fit = jaxqr.fit("log(y) ~ treated", data, [0.25, 0.6], outcome=DIED)
    assert fit.summary().loc[(0.25, "treated"), "se"] < 0.15
    assert fit.beta[1, 0] == pytest.approx(np.log(-np.log(0.4)), abs=0.15)
    fit.save(tmp_path / "fit.nc")
    assert repr(jaxqr.load(tmp_path / "fit.nc")) == repr(fit) and "0.6 is not identified" in repr(fit)


def test_limits_that_vary_by_row():
    data, beta = times(np.random.default_rng(3))
    fit = jaxqr.fit("y ~ x", data, outcome=Censored(upper="limit"))
    assert within_errors(fit, beta)
    assert fit.predict({"x": [1, 1], "limit": [0.5, 9]})[0.5].tolist() == pytest.approx([0.5, fit.beta.sum()])
    assert fit.predict({"x": [1]}).iloc[0, 0] == pytest.approx(fit.beta.sum())


@pytest.mark.parametrize("mean", [0.3, 3, 300])
def test_counts_solve_the_equation_with_the_jitter_averaged_out(mean):
    rng = np.random.default_rng(4)
    x = rng.uniform(-1, 1, ROWS)
    X, y = np.column_stack([np.ones(ROWS), x]), rng.poisson(mean * np.exp(x / 2))
    fit = jaxqr.fit("y ~ x", {"x": x, "y": y}, 0.75, outcome=Count())
    exact = optimize.root(lambda b: X.T @ ((0.75 + np.exp(X @ b) - y).clip(0, 1) - 0.75), fit.beta[0], tol=1e-10).x
    assert within_errors(fit, exact, 0.4)
    assert abs(fit.predict({"x": [0]}).iloc[0, 0] - stats.poisson(mean).ppf(0.75)) <= mean / 100


@pytest.mark.parametrize(
    ("outcome", "changes", "options", "message"),
    [
        (DIED, {"died": [1, 2] * 10}, {}, "must be true or 1 where the event was seen"),
        (DIED, {"died": ["dead", "alive"] * 10}, {}, "event column 'died' must hold numbers"),
        (DIED, {"died": 0}, {}, "every value of y is censored"),
        (Survival("dead"), {}, {}, "event 'dead' is not in the data"),
        (DIED, {}, {"scale": 1.0}, "no textbook posterior"),
        (Censored(upper="limit"), {"limit": 0}, {}, "beyond the limits"),
        (Censored(upper="limit"), {}, {"scale": 1.0}, "no textbook posterior"),
        (Count(), {}, {}, "needs whole numbers"),
        (Count(), {"y": 0}, {}, "every value of y is 0"),
    ],
)
def test_mistakes_are_named(outcome, changes, options, message):
    data = times(np.random.default_rng(0), rows=20)[0].assign(**changes)
    with pytest.raises(ValueError, match=message):
        jaxqr.fit("y ~ x", data, outcome=outcome, **options)


def test_censored_times_score_nothing(survival):
    for method in survival.score, survival.loo, survival.kfold:
        with pytest.raises(ValueError, match="a censored time cannot score"):
            method()


def study_times(rng, tau, column="died"):
    data, beta = times(rng, tau, 300)
    return {"X": np.c_[np.ones(300), data.x], "y": data.y.to_numpy(), "beta": beta, column: data[column].to_numpy()}


def study_limits(rng, tau):
    return study_times(rng, tau, "limit")


def study_counts(rng, tau):
    x, u = rng.random((2, 300))
    y = np.floor(u + np.exp(2 + x + stats.norm.ppf(u) / 2))
    return {"X": np.c_[np.ones(300), x], "y": y, "beta": np.array([2 + stats.norm.ppf(tau) / 2, 1])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generate", "outcome"), [(study_times, DIED), (study_limits, Censored(upper="limit")), (study_counts, Count())]
)
def test_a_study_covers_and_samples_what_fit_does(generate, outcome, tmp_path):
    generator = {"generate": generate, "intercept": True, "outcome": outcome}
    study = jaxqr.Study(
        generator=generator, methods=["default"], tau=[0.25, 0.5], replications=100, warmup=100, draws=1000
    )
    results = jaxqr.run_study(study, tmp_path, workers=1)
    assert results.summary.query("metric == 'coverage'")["value"].mean() > 0.91
    stored = results.estimates("default").reset_index().query("replication == 3 and tau == 0.5")
    again = jaxqr.replay(study, "default", 3, tau=0.5).summary()
    assert (abs(again["estimate"].to_numpy() - stored["estimate"]) < 0.25 * again["se"].to_numpy()).all()
    np.testing.assert_allclose(stored["se"], again["se"], rtol=0.15)
