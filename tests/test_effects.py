"""Average marginal effects, and responses on their own scale."""

import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr.outcomes import Censored, Count

ROWS, LEVELS = 2000, [0.25, 0.75]
COLUMNS = ["estimate", "se", "lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(1, 3, ROWS), rng.normal(size=ROWS), rng.choice(list("abc"), ROWS)
    y = np.exp(x / 2 + 0.3 * x * (g == "b") + z / 5 + rng.normal(size=ROWS) / 3)
    other = {"d": 1 * (z > 0), "w": rng.lognormal(size=ROWS), "site": rng.integers(2, size=ROWS)}
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y} | other)


@pytest.fixture(scope="module")
def fit(data):
    return jaxqr.fit("log(y) ~ x * g + I(x**2) + z", data, LEVELS)


def test_a_surface_has_slopes_although_some_of_its_columns_move_only_by_rounding(data):
    slopes = jaxqr.fit("log(y) ~ te(x, z)", data[data.g == "a"], 0.5).effects()
    assert (abs(slopes["estimate"] - [0.5, 0.2]) < 3 * slopes["se"]).all()


def test_effects_are_the_contrasts_that_calculus_gives(fit, data):
    weights = {"x": 1, "I(x ** 2)": 2 * data.x.mean()} | {f"x:g[T.{k}]": (data.g == k).mean() for k in "bc"}
    np.testing.assert_allclose(fit.effects("x")[COLUMNS], fit.contrast(weights)[COLUMNS], rtol=1e-5)
    gap = fit.contrast({"g[T.b]": 1, "x:g[T.b]": data.x.mean()})
    np.testing.assert_allclose(fit.effects("g").xs("g[b - a]", level="term")[COLUMNS], gap[COLUMNS])
    assert fit.effects().loc[0.25].index.tolist() == ["x", "g[b - a]", "g[c - a]", "z"]


@pytest.mark.parametrize(
    "terms", ["g + x", "g * C(site) + g:d + x", "I(x * (g == 'b')) + offset(z * (g == 'c'))", "s(x, by=g, k=4) + z"]
)
def test_a_categorys_effect_is_the_mean_change_in_the_predictions(terms, data):
    fit = jaxqr.fit(f"log(y) ~ {terms}", data, weights="w")
    found = fit.effects("g", by="site", new=data)["estimate"]
    for (_, term, site), estimate in found.items():
        rows = data[data.site == site]
        change = fit.predict(rows.assign(g=term[2])) - fit.predict(rows.assign(g="a"))
        assert estimate == pytest.approx(np.average(change[0.5], weights=rows.w), abs=1e-10)


def test_the_slope_of_a_column_that_enters_as_itself(data):
    fit = jaxqr.rq("log(y) ~ x * z + x:g + offset(x)", data, weights="w")
    change = fit.predict(data.assign(x=data.x + 1)) - fit.predict(data)
    assert fit.effects("x")["estimate"].item() == pytest.approx(np.average(change[0.5], weights=data.w), abs=1e-10)


def test_by_at_and_between(fit, data):
    beta = fit.coef[0.75]
    found = fit.effects("x", by="g", at={"x": [1, 2.5]}).loc[(0.75, "x", "b", 2.5), "estimate"]
    assert found == pytest.approx(beta["x"] + beta["x:g[T.b]"] + 5 * beta["I(x ** 2)"])
    step = fit.effects("x", at={"g": "a"}, between=(1, 3)).loc[0.75, "estimate"]
    assert step.item() == pytest.approx(2 * beta["x"] + 8 * beta["I(x ** 2)"])
    apart = fit.effects("x", by="site", new=data).xs(1, level="site")
    np.testing.assert_allclose(apart, fit.effects("x", new=data[data.site == 1]))
    plain, band = (fit.effects("x", by="g", simultaneous=flag) for flag in (False, True))
    assert (band["upper"] > plain["upper"]).all()


def test_on_the_responses_own_scale_the_delta_method_matches_the_draws(fit):
    beta = fit.posterior["beta"].sel(tau=0.75).to_numpy().reshape(-1, len(fit.coef))
    draws = beta[:, fit.design.terms.index("z")] * np.exp(beta @ fit.design.X[::4].T).mean(1)
    row = fit.effects("z", new=fit.design.frame[::4], back_transform=True).loc[(0.75, "z")]
    wanted = [draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])]
    np.testing.assert_allclose(row[COLUMNS], wanted, atol=0.05 * draws.std())


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=4):g", "log(x) + sqrt(x - 1)", "np.maximum(x - 2, 0)"])
def test_weighted_slopes_through_splines_and_corners(term, data):
    fit, inner = jaxqr.rq(f"y ~ {term}", data, weights="w"), data[data.x.between(1.01, 2.99)]
    slopes = (fit.predict(inner.assign(x=inner.x + 1e-6)) - fit.predict(inner))[0.5] / 1e-6
    assert fit.effects("x", new=inner)["estimate"].item() == pytest.approx(np.average(slopes, weights=inner.w), 1e-3)
    assert np.isfinite(fit.effects("x")).all(axis=None)


def test_a_dummy_changes_from_zero_to_one(data):
    fit = jaxqr.rq("log(y) ~ d + x", data)
    high, low = (fit.predict(data.assign(d=d), back_transform=True)[0.5] for d in (1, 0))
    assert fit.effects("d", back_transform=True).loc[(0.5, "d"), "estimate"] == pytest.approx((high - low).mean())


def test_counts_and_limits_have_effects_on_what_is_recorded(data):
    counts = jaxqr.fit("y ~ z", data.assign(y=data.y.round()), outcome=Count())
    wanted = counts.beta[0, 1] * np.exp(counts.design.X @ counts.beta[0]).mean()
    assert counts.effects("z")["estimate"].item() == pytest.approx(wanted)
    capped = jaxqr.fit("y ~ x", data.assign(y=data.y.clip(upper=4)), outcome=Censored(upper=4))
    wanted = capped.beta[0, 1] * (capped.design.X @ capped.beta[0] < 4).mean()
    assert capped.effects("x")["estimate"].item() == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("term", ["I(x > 2)", "x + I(x > 2):g", "np.floor(x)", "x + C(x > 2)"])
def test_a_step_has_no_slope(term, data):
    fit = jaxqr.rq(f"y ~ {term}", data)
    with pytest.raises(ValueError, match="moves in steps along x, so it has no slope"):
        fit.effects("x")
    assert fit.effects("x", between=(1.5, 2.5))["estimate"].item() > 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["y"], {}, "x must be one of"),
        (["x", "site"], {}, "did not keep the column 'site'"),
        (["x", "g", {"g": "a"}], {}, "named only once"),
        (["x", None, {"g": "e"}], {}, "a category that the fit has not seen"),
        (["x", None, {"z": np.nan}], {}, "not missing"),
        ([], {"between": (1, 2)}, "two values of one column"),
        (["x"], {"new": {"x": [1.0]}}, "'g' is not in the data"),
    ],
)
def test_mistakes_are_named(fit, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        fit.effects(*arguments, **options)


def own_log(values):
    return np.log(values) / 7


@pytest.mark.parametrize(
    ("response", "forward"),
    [
        ("y", lambda y: y),
        ("log(y)", np.log),
        ("np.log10(y + 1)", lambda y: np.log10(y + 1)),
        ("I(100 * log(y, 2))", lambda y: 100 * np.log2(y)),
        ("sqrt(y)", np.sqrt),
        ("I((y**-0.3 - 1) / -0.3)", lambda y: (y**-0.3 - 1) / -0.3),
        ("I(-1 / y)", lambda y: -1 / y),
        ("np.arcsinh(y)", np.arcsinh),
        ("log(y / (1 + y) / (1 - y / (1 + y)))", np.log),
        ("own_log(y)", own_log),
    ],
)
def test_back_transform_undoes_the_response(response, forward, data):
    fit = jaxqr.rq(f"{response} ~ x", data, LEVELS)
    np.testing.assert_allclose(forward(fit.predict(data, back_transform=True)), fit.predict(data), atol=1e-9)


def test_back_transform_of_intervals_ratios_and_scaled_values(fit, data):
    new = data.head()
    np.testing.assert_allclose(fit.predict_interval(new, back_transform=True), np.exp(fit.predict_interval(new)))
    ratio = jaxqr.rq("log(y / w) ~ x", data)
    np.testing.assert_allclose(ratio.predict(new, back_transform=True), np.exp(ratio.predict(new)))
    scaled = jaxqr.rq("scale(y) ~ x", data).predict(new, back_transform=True)
    np.testing.assert_allclose(scaled, jaxqr.rq("y ~ x", data).predict(new))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("I(1 / y)", "falls as y rises"),
        ("I(z**2)", "cannot undo"),
        ("np.tanh(y)", "cannot undo"),
        ("I(log(y) - log(w))", "cannot undo"),
    ],
)
def test_what_cannot_be_undone_is_refused(response, message, data):
    with pytest.raises(ValueError, match=message):
        jaxqr.rq(f"{response} ~ x", data).predict(data, back_transform=True)
