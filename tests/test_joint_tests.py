"""`cov`, `test`, p-values and simultaneous bands, against closed forms at a size where those hold."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxqr
from jaxqr.inference import hypotheses
from jaxqr.inference.joint import Normal, Sampled

ROWS, LEVELS = 4000, np.array([0.25, 0.5, 0.75])
BRIDGE = np.minimum.outer(LEVELS, LEVELS) - np.outer(LEVELS, LEVELS)
SPARSITY = 1 / stats.norm.pdf(stats.norm.ppf(LEVELS))
KINDS = {"fit": jaxqr.fit, "rq": jaxqr.rq, "textbook": lambda *a, **k: jaxqr.fit(*a, scale=0.35, **k)}


def data(rows=ROWS):
    """x shifts the response and s spreads it. The factor g does nothing."""
    rng = np.random.default_rng(0)
    x, errors, s = *rng.normal(size=(2, rows)), rng.random(rows)
    frame = pd.DataFrame({"x": x, "s": s, "g": rng.choice(list("abc"), rows), "y": x + errors})
    return frame.assign(spread=x + (1 + s) * errors)


@pytest.fixture(scope="module", params=KINDS)
def fit(request):
    return KINDS[request.param]("y ~ x + s + g", data(), LEVELS)


def test_cov_is_koenker_and_bassetts(fit):
    cov, X = fit.cov(), fit.design.X
    assert cov.index.equals(fit.summary().index) and cov.columns.equals(cov.index)
    np.testing.assert_allclose(np.sqrt(np.diag(cov)), fit.summary()["se"], rtol=1e-9 if exact(fit) else 0.1)
    wanted = np.kron(BRIDGE * np.outer(SPARSITY, SPARSITY), np.linalg.inv(X.T @ X))
    sd, found = np.sqrt(np.diag(wanted)), np.sqrt(np.diag(cov))
    np.testing.assert_allclose(found, sd, rtol=0.15 if exact(fit) else 0.3)
    same_term = np.kron(np.ones((3, 3)), np.eye(X.shape[1])) == 1
    correlations = (cov.to_numpy() / np.outer(found, found))[same_term], (wanted / np.outer(sd, sd))[same_term]
    np.testing.assert_allclose(*correlations, atol=0.1)


def exact(fit):
    """A textbook posterior's sandwich is noisier, and its errors are the largest of three."""
    return getattr(fit, "calibrated", True)


def test_a_factor_is_one_term(fit):
    zero, constant = fit.test(), fit.test(null="constant")
    assert zero["df"].to_dict() == {"x": 3, "s": 3, "g": 6, "all": 12}
    assert constant["df"].to_dict() == {"x": 2, "s": 2, "g": 4, "all": 8}
    assert (zero["p_value"] < 0.001).tolist() == [True, False, False, True] and constant["p_value"].min() > 0.001
    np.testing.assert_allclose(zero["p_value"], stats.chi2.sf(zero["statistic"], zero["df"]), atol=0.01)
    assert fit.test(["g", "g[T.b]"])["df"].tolist() == [6, 3, 6]


@pytest.mark.parametrize("function", [jaxqr.fit, jaxqr.rq])
def test_a_change_in_spread_is_found_on_a_fine_grid(function):
    found = function("spread ~ x + s + g", data(), np.arange(1, 10) / 10).test(null="constant")
    assert (found["p_value"] < 0.001).tolist() == [False, True, False, True] and found.loc["s", "df"] == 2


def test_one_coefficient_at_one_level_agrees_with_the_summary():
    fit = jaxqr.rq("y ~ x + s + g", data())
    assert fit.test().loc["s", "p_value"] == pytest.approx(fit.summary().loc[(0.5, "s"), "p_value"])


def test_a_p_value_is_the_level_at_which_the_interval_reaches_zero(fit):
    row = (0.5, "s")
    limits = fit.summary(level=1 - fit.summary().loc[row, "p_value"]).loc[row]
    assert limits[["lower", "upper"]].abs().min() < 0.02 * limits["se"]


def test_bands_widen_by_the_law_of_the_largest_error(fit):
    plain, band = fit.summary(), fit.summary(simultaneous=True)
    widening = (band["upper"] - band["lower"]) / (plain["upper"] - plain["lower"])
    errors = np.random.default_rng(1).multivariate_normal(np.zeros(3), BRIDGE, 100_000) / np.sqrt(np.diag(BRIDGE))
    np.testing.assert_allclose(widening, np.quantile(abs(errors).max(1), 0.95) / 1.96, rtol=0.04)
    assert (band["p_value"] >= plain["p_value"]).all() and "simultaneous" in band.attrs["interval"]


def test_a_band_along_a_whole_line_is_working_and_hotellings():
    fit, new = jaxqr.rq("y ~ x", data()), {"x": [*np.tan(np.linspace(-1.55, 1.55, 200)), np.nan]}
    plain, band = (fit.predict_interval(new, simultaneous=flag) for flag in (False, True))
    widening = (band["upper"] - band["estimate"]) / (plain["upper"] - plain["estimate"])
    np.testing.assert_allclose(widening[:-1], np.sqrt(stats.chi2.ppf(0.95, 2)) / 1.96, rtol=0.03)
    assert band.iloc[-1].isna().all()


@pytest.mark.parametrize("function", [jaxqr.fit, jaxqr.rq])
def test_rows_repeated_in_clusters_add_nothing(function):
    """Their levels are then correlated as those of single rows are, and not perfectly."""
    few = data(ROWS // 4).assign(id=np.arange(ROWS // 4))
    once = function("spread ~ x + s + g", few, LEVELS)
    repeated = function("spread ~ x + s + g", pd.concat([few] * 4), LEVELS, cluster="id")
    change = pd.Series({(0.75, "s"): 1, (0.25, "s"): -1}).reindex(once.cov().index, fill_value=0)
    assert np.sqrt(change @ repeated.cov() @ change) == pytest.approx(np.sqrt(change @ once.cov() @ change), rel=0.25)


def test_nearly_collinear_columns_keep_their_test():
    frame = data().assign(year=lambda d: 2000 + 10 * d.s)
    raw = jaxqr.rq("spread ~ year + I(year**2) + I(year**3)", frame, LEVELS).test().loc["all"]
    tame = jaxqr.rq("spread ~ poly(year, 3)", frame, LEVELS).test().loc["all"]
    np.testing.assert_allclose(raw[["statistic", "df"]], tame[["statistic", "df"]], rtol=0.01)


def test_draws_and_the_normal_law_that_made_them_agree():
    rng = np.random.default_rng(2)
    factors, estimate = (
        np.tile(np.linalg.cholesky(4 * BRIDGE + np.diag([0.25, 0, 0.25])), (2, 1, 1)),
        rng.random((3, 2)),
    )
    normal = Normal(LEVELS, estimate, np.eye(2) + rng.random((3, 2, 2)) / 2, factors, np.full(3, 1e6))
    sampled, rows = Sampled(LEVELS, estimate, normal.errors.swapaxes(0, 1)), np.eye(2)
    np.testing.assert_allclose(sampled.covariance(rows[None]), normal.covariance(rows[None]), atol=0.1)
    np.testing.assert_allclose(*(hypotheses.wald(law, rows, False) for law in (sampled, normal)), rtol=0.1)


def test_a_penalised_fit_tests_by_its_bootstrap():
    fit = jaxqr.rq("y ~ x + s", data(200), [0.4, 0.5], penalty=1.0)
    cov = fit.cov()
    np.testing.assert_allclose(np.sqrt(np.diag(cov)), fit.summary()["se"])
    assert cov.loc[(0.4, "x"), (0.5, "x")] > 0.6 * cov.loc[(0.5, "x"), (0.5, "x")]
    assert (fit.test()["p_value"] < 0.001).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"null": "constant"}, "this fit has one"),
        ("y ~ x", {"null": "equal"}, "null must be one of zero, constant"),
        ("y ~ x", {"terms": "z"}, "terms must be one of"),
        ("y ~ 1", {}, "no term to test"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jaxqr.rq(formula, data()).test(**options)


def test_very_many_rows_get_normal_limits_only_where_the_draws_are_normal():
    rng = np.random.default_rng(3)
    draws, rows = np.stack([rng.normal(size=(1000, 2)), rng.lognormal(size=(1000, 2))], 1), rng.random((10_001, 2))
    margins = Sampled(LEVELS[:2], draws.mean(0), draws).margins(rows, 0.95)
    errors = (draws - draws.mean(0)) @ rows[:50].T
    np.testing.assert_allclose(margins[1, 0, :50], 1.96 * errors[:, 0].std(0), rtol=1e-3)
    np.testing.assert_allclose(margins[:, 1, :50], np.quantile(errors[:, 1], [0.025, 0.975], axis=0))
