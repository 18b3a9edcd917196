"""Inputs on which quantile regression tools commonly go wrong, in `fit` and `rq` alike."""

import warnings

import jax
import matplotlib
import numpy as np
import pandas as pd
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import agree, frame, line, mostly_slow

import jaxqr
from jaxqr import JaxqrWarning, priors
from jaxqr.fitting import samplers

pytestmark = pytest.mark.filterwarnings("error")
both = pytest.mark.parametrize("fit", [jaxqr.fit, jaxqr.rq], ids=["fit", "rq"])
DATA = line()
sizes = st.integers(-9, 9).map(lambda power: 10.0**power)


def slope(result, column="estimate"):
    return result.summary()[column].iloc[1]


def assert_same_answer(result, reference, factor=1.0):
    first, second = result.summary().iloc[[1]], reference.summary().iloc[[1]]
    if "mcse" in first:
        assert agree(first / factor, second)
        assert slope(result, "se") / factor == pytest.approx(slope(reference, "se"), rel=0.25)
    else:
        np.testing.assert_allclose(np.log(first.pop("p_value")), np.log(second.pop("p_value")), rtol=1e-4)
        np.testing.assert_allclose(first / factor, second, rtol=1e-4)


@both
@given(y_size=sizes, x_size=sizes, y_shift=st.sampled_from([0, 1e9]), x_shift=st.sampled_from([0, -1e9]))
def test_units_do_not_matter(fit, y_size, x_size, y_shift, x_shift):
    moved = {"x": (DATA.x + x_shift) * x_size, "y": (DATA.y + y_shift) * y_size}
    result, reference = fit("y ~ x", moved, 0.8), fit("y ~ x", DATA, 0.8)
    assert_same_answer(result, reference, y_size / x_size)
    np.testing.assert_allclose(result.predict(moved) / y_size - y_shift, reference.predict(DATA), atol=0.03)


@pytest.mark.parametrize("name", mostly_slow(sorted(set(priors.BY_NAME) - {"normal"}), "lasso", "reciprocal_lasso"))
def test_units_do_not_matter_under_any_prior(name):
    reference = jaxqr.fit("y ~ x", DATA, prior=priors.BY_NAME[name]())
    for size in 1e-9, 1e9:
        moved = {"x": (DATA.x + 1e9) / size, "y": (DATA.y - 1e9) * size}
        assert_same_answer(jaxqr.fit("y ~ x", moved, prior=priors.BY_NAME[name]()), reference, size**2)
    assert slope(reference) == pytest.approx(slope(jaxqr.rq("y ~ x", DATA)), abs=0.07)


@both
@given(seed=st.integers(0, 1000))
def test_row_order_does_not_matter(fit, seed):
    assert_same_answer(fit("y ~ x", DATA.sample(frac=1, random_state=seed), 0.31), fit("y ~ x", DATA, 0.31))


@both
def test_tiny_noise(fit):
    result = fit("y ~ x", DATA.assign(y=1 + 2 * DATA.x + 1e-6 * (DATA.y - 1 - 2 * DATA.x)))
    assert 3e-8 < slope(result, "se") < 2e-7
    assert slope(result) == pytest.approx(2, abs=4e-7)


@both
@pytest.mark.parametrize("wild", [1e9, -1e9, 1e30])
def test_a_wild_value_acts_as_a_mild_one(fit, wild):
    def with_value(value):
        return fit("y ~ x", DATA.assign(y=DATA.y.mask(DATA.index == 7, value)))

    assert_same_answer(with_value(wild), with_value(np.sign(wild) * 10))


def test_a_wild_value_under_shrinkage():
    wild = DATA.assign(y=DATA.y.mask(DATA.index == 7, 1e9))
    assert slope(jaxqr.fit("y ~ x", wild, prior=priors.Lasso())) == pytest.approx(
        slope(jaxqr.rq("y ~ x", wild)), abs=0.07
    )


@both
def test_cauchy_errors(fit):
    result = fit("y ~ x", DATA.assign(y=1 + 2 * DATA.x + np.random.default_rng(1).standard_cauchy(300)))
    assert 0.05 < slope(result, "se") < 0.16  # π / (2√300) is 0.09
    assert abs(slope(result) - 2) < 3 * slope(result, "se")


@both
def test_epoch_seconds_and_a_cubic_in_the_year(fit):
    assert_same_answer(fit("y ~ x", DATA.assign(x=1.7e9 + 86400 * DATA.x)), fit("y ~ x", DATA), 1 / 86400)
    years = DATA.assign(year=(2005 + 6 * DATA.x).round().astype("int16"))
    raw, centred = fit("y ~ year + I(year**2) + I(year**3)", years), fit("y ~ poly(year, 3)", years)
    np.testing.assert_allclose(raw.predict(years), centred.predict(years), atol=0.08)
    assert np.isfinite(raw.summary().to_numpy()).all()


@pytest.mark.filterwarnings("ignore:with about 20 rows")
@pytest.mark.parametrize(
    ("fit", "more", "options"),
    [
        (jaxqr.fit, "", {}),
        (jaxqr.fit, "", {"scale": priors.InverseGamma()}),
        (jaxqr.fit, "+ (1 | g)", {}),
        (jaxqr.fit, "+ fe(g)", {}),
        (jaxqr.fit, "+ s(x)", {}),
        (jaxqr.rq, "", {}),
        (jaxqr.rq, "+ fe(g)", {}),
    ],
)
def test_nearly_collinear_columns_give_the_same_curves_at_several_levels(fit, more, options):
    centred = np.random.default_rng(1).uniform(-15, 15, len(DATA))
    data = DATA.assign(centred=centred, year=2005 + centred, g=np.arange(len(DATA)) % 15)
    fits = [
        fit(f"y ~ {t} + I({t}**2) + I({t}**3) {more}", data, [0.3, 0.5, 0.7], **options) for t in ("year", "centred")
    ]
    assert fits[0].design.basis.triangle[-1, -1] < 1e-5
    found, wanted = ((one.predict if "fe" in more and fit is jaxqr.rq else one.predict_interval)(data) for one in fits)
    np.testing.assert_allclose(found, wanted, atol=0.1)


@both
@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ t", {"t": pd.date_range("2020", periods=300)}, "'t' holds dates.*Timedelta"),
        ("y ~ t", {"t": pd.date_range("2020", periods=300).astype(str)}, "'t' holds dates"),
        ("y ~ x + z", {"z": DATA.x}, "z is a linear combination of x.*shrink"),
        ("y ~ x + z", {"z": 3 * DATA.x + 1e9}, "z is a linear combination of Intercept, x"),
        ("y ~ x + z", {"z": 0.1}, "z is constant"),
        ("y ~ a + b", {"a": DATA.x > 0, "b": DATA.x <= 0}, "b is a linear combination of Intercept, a"),
        ("y ~ log(z)", {"z": np.arange(300)}, r"log\(z\) is infinite"),
        ("log(y) ~ x", {}, r"log\(y\) is infinite or NaN"),
        ("y ~ z", {"z": np.where(DATA.x > 2, np.inf, 1)}, "'z' holds infinite"),
        ("y ~ z", {"z": [f"{v:.1f}".replace(".", ",") for v in DATA.x]}, r"'z' holds numbers stored as text.*\d,\d"),
        ("y ~ z", {"z": ["1 200", *map(str, range(299))]}, "'z'.*'1 200'"),
        ("y ~ z", {"z": ["n.a.", *range(299)]}, "'z'.*'n.a.'"),
        ("y ~ z", {"z": [f"id{k}" for k in range(300)]}, "'z' holds 300 different texts"),
        ("y ~ x", {"y": np.where(DATA.y > 0, "yes", "no")}, "response y must be one column of numbers"),
        ("y ~ x", {"x": np.nan}, "0 usable rows.*'x'"),
        ("y ~ xx", {}, "'xx' is not in the data: did you mean 'x'"),
        ("y ~ x + I(x^2)", {}, r"write \*\* for a power"),
        ("y ~ x + (1|g)", {"g": 1}, "group column 'g' must hold at least two"),
        ("x", {}, "response ~ terms"),
        ("y ~ wrong(x)", {}, "wrong"),
    ],
)
def test_bad_columns_are_named(fit, formula, columns, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, DATA.assign(**columns))


def test_shrinkage_fits_duplicate_and_constant_columns():
    data = DATA.assign(z=DATA.x, c=5.0)
    with pytest.warns(JaxqrWarning, match="c: a constant column"):
        coef = jaxqr.fit("y ~ x + z + c", data, prior=priors.Lasso()).coef[0.5]
    assert coef["x"] + coef["z"] == pytest.approx(slope(jaxqr.rq("y ~ x", DATA)), abs=0.07)
    assert coef["c"] == 0
    penalised = jaxqr.rq("y ~ x + z + c", data, penalty=1e-3).coef[0.5]
    assert penalised["x"] + penalised["z"] == pytest.approx(slope(jaxqr.rq("y ~ x", DATA)))


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 40))
    data = frame(X, 4 * X[:, 0] + 0.5 * rng.normal(size=30))
    for fit in jaxqr.fit, jaxqr.rq:
        with pytest.raises(ValueError, match="41 coefficients but only 30 rows.*shrinkage prior"):
            fit("y ~ .", data)
    with pytest.warns(JaxqrWarning, match="30 rows are too few to calibrate 41 coefficients"):
        table = jaxqr.fit("y ~ .", data, prior=priors.Lasso()).summary().loc[0.5]
    assert table["estimate"].drop("Intercept").idxmax() == "x0"
    assert table["se"].min() > 0.05
    assert jaxqr.rq("y ~ .", data, penalty="cv").coef.loc["x0", 0.5] == pytest.approx(4, abs=0.8)


@both
@pytest.mark.parametrize(("intercept", "gradient"), [(1, 2), (5, 0), (0, 0)])
def test_a_perfect_fit(fit, intercept, gradient):
    with pytest.warns(JaxqrWarning) as caught:
        table = (result := fit("y ~ x", DATA.assign(y=intercept + gradient * DATA.x))).summary()
    assert getattr(result, "thin", 1) <= 2
    assert any("perfect" in str(warning.message) for warning in caught)
    np.testing.assert_allclose(table["estimate"], [intercept, gradient], atol=1e-9)
    assert not table.isna().any(axis=None)


@both
@pytest.mark.parametrize("zeros", [0.0, 0.8, 0.97])
def test_heavy_ties(fit, zeros):
    rng = np.random.default_rng(2)
    data = DATA.assign(y=rng.poisson(2, 300) * (rng.uniform(size=300) > zeros))
    with pytest.warns(JaxqrWarning) as caught:
        result = fit("y ~ x", data, [0.5, 0.9])
        table = result.summary()
    assert any("y has heavy ties" in str(warning.message) for warning in caught)
    assert np.isfinite(table.to_numpy()).all()
    assert table["se"].max() < 1.5
    assert (result.pseudo_r2().fillna(0) > -0.02).all()


@both
@pytest.mark.parametrize("tau", [0, 1, 50, np.nan, [0.5, 0.5], [], "0.5", None, True, [[0.1]]])
def test_bad_levels(fit, tau):
    with pytest.raises((ValueError, TypeError), match="tau"):
        fit("y ~ x", DATA, tau)


@both
def test_unsorted_levels(fit):
    pd.testing.assert_frame_equal(fit("y ~ x", DATA, [0.9, 0.1 + 0.2]).coef, fit("y ~ x", DATA, (0.3, 0.9)).coef)


@both
def test_an_extreme_level(fit):
    with pytest.warns(JaxqrWarning) as caught:
        table = fit("y ~ x", DATA, 0.999).summary()
    assert any("too few rows lie beyond the quantile at tau = 0.999" in str(w.message) for w in caught)
    assert np.isfinite(table.to_numpy()).all()


@both
def test_missing_values(fit):
    longer = pd.concat([DATA, pd.DataFrame({"x": [np.nan, 1], "y": [1, np.nan]})]).assign(unused=np.nan)
    with pytest.warns(JaxqrWarning, match="dropped 2 of 302 rows.*'x', 'y'") as caught:
        result = fit("y ~ scale(x)", longer)
    assert caught[0].filename == __file__
    pd.testing.assert_frame_equal(result.coef, fit("y ~ scale(x)", DATA).coef)


@both
def test_column_types(fit):
    plain = DATA.astype("float32").astype(float).assign(b=1.0 * (DATA.index % 3 == 0), k=1.0 * (DATA.index % 5))
    plain["g"] = np.array(["u", "v"])[DATA.index % 2]
    reference = fit("y ~ x + b + k + g", plain).coef.to_numpy()
    typed = plain.astype({"x": "float32", "y": "Float64", "b": "boolean", "k": "Int8"})
    typed["g"] = pd.Categorical(plain["g"], ["unused", "u", "v"])
    as_lists = plain.to_dict("list")
    misaligned = {name: column.set_axis(DATA.index[::-1]) if name == "x" else column for name, column in plain.items()}
    for data in typed.set_axis([0] * 300), as_lists, polars.DataFrame(as_lists), misaligned, plain.astype(object):
        np.testing.assert_array_equal(fit("y ~ x + b + k + g", data).coef, reference)
    spaced = fit("y ~ `my x` + b + k + g", plain.rename(columns={"x": "my x"}))
    np.testing.assert_array_equal(spaced.coef, reference)


@both
def test_a_misspelt_keyword(fit):
    with pytest.raises(TypeError, match="'q'"):
        fit("y ~ x", DATA, q=0.9)


@both
def test_weights(fit):
    for bad in -1, "heavy", np.inf:
        with pytest.raises(ValueError, match="weights column 'w'"):
            fit("y ~ x", DATA.assign(w=[bad] + [1] * 299), weights="w")
    with pytest.warns(JaxqrWarning, match="dropped 1 of 300 rows.*'w'"):
        gap = fit("y ~ x", DATA.assign(w=[np.nan] + [1] * 299), weights="w")
    assert_same_answer(gap, fit("y ~ x", DATA[1:]))
    padded = pd.concat([DATA.assign(w=7.0), pd.DataFrame({"x": [1, np.nan], "y": 1e6, "w": 0.0})])
    assert_same_answer(fit("y ~ .", padded, weights="w"), fit("y ~ x", DATA))
    tilted = DATA.assign(y=DATA.y + 3 * DATA.x * (DATA.index < 100), w=np.where(DATA.index < 100, 100, 1))
    assert slope(fit("y ~ x", tilted, weights="w")) == pytest.approx(5, abs=0.4)


@both
def test_predicting(fit):
    data = DATA.assign(g=np.array(["u", "v", "w"])[DATA.index % 3], k=DATA.index % 2)
    result = fit("y ~ bs(x, df=4) + g + C(k)", data, [0.1, 0.9])
    assert "C(k)[T.1]" in result.coef.index
    new = data.iloc[[5, 8, 2]].assign(x=[data.x[5], np.nan, data.x[2]], k=[1.0, 0.0, 0.0])
    predicted = result.predict(new)
    assert list(predicted.index) == [5, 8, 2]
    assert predicted.loc[8].isna().all()
    np.testing.assert_allclose(predicted.loc[[5, 2]], result.predict(data).loc[[5, 2]])
    for name, value in ("g", "z"), ("k", 7):
        with pytest.raises(ValueError, match=f"column '{name}' holds '?{value}"):
            result.predict(new.assign(**{name: value}))
    with pytest.raises(ValueError, match="'g' is not in the data"):
        result.predict(new.drop(columns="g"))


@both
def test_predictions_are_quantiles(fit):
    fresh = line(20_000, seed=1)
    assert (fresh.y < fit("y ~ x", DATA, 0.9).predict(fresh)[0.9]).mean() == pytest.approx(0.9, abs=0.04)


@both
def test_predictions_never_cross(fit):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(80, 5))
    result, new = fit("y ~ .", frame(X, X.sum(1) + rng.normal(size=80)), np.arange(1, 10) / 10), 4 * X
    assert (np.diff(np.column_stack([np.ones(80), new]) @ result.coef.to_numpy()) < 0).any()
    assert (np.diff(result.predict(frame(new, 0))) >= 0).all()


def clustered(rng):
    cluster = np.repeat(np.arange(30), 10)
    x = rng.normal(size=30)[cluster] + 0.5 * rng.normal(size=300)
    return {"x": x, "y": 1 + 2 * x + rng.normal(size=30)[cluster] + rng.normal(size=300), "c": cluster}


def heteroscedastic(rng):
    x = rng.normal(size=300)
    return {"x": x, "y": 1 + 2 * x + (0.2 + x**2) * rng.normal(size=300)}


@pytest.mark.filterwarnings("ignore:the chains have not converged")
@pytest.mark.parametrize("make", [clustered, heteroscedastic])
@pytest.mark.parametrize("fit", mostly_slow([jaxqr.fit, jaxqr.rq], jaxqr.fit))
def test_intervals_cover(fit, make):
    rng, options = np.random.default_rng(4), {"cluster": "c"} if make is clustered else {}
    tables = [fit("y ~ x", make(rng), **options).summary().iloc[1] for _ in range(600)]
    assert np.mean([row["lower"] < 2 < row["upper"] for row in tables]) >= 0.9


@both
def test_no_global_state_changes(fit):
    def state():
        return (
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            dict(jax.config.values),
            dict(matplotlib.rcParams),
        )

    data = DATA.assign(**{"a b": DATA.x**2})
    fit("y ~ x", data).plot()  # importing a library may register settings
    before = state()
    result = fit("y ~ x + scale(`a b` * `a b`)", data)
    result.plot()
    np.testing.assert_allclose(result.predict(data[:5]), result.predict(data)[:5])
    assert state() == before
    assert jax.numpy.ones(1).dtype == "float32"


def test_a_request_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"about [\d,]+ GB"):
        jaxqr.fit("y ~ x", DATA, draws=10**11)
    wide = {"y": np.arange(500_000.0), "id": np.arange(500_000)}
    with pytest.raises(ValueError, match=r"500,001 columns would need about [\d,]+ GB"):
        jaxqr.rq("y ~ C(id)", wide)


def test_the_value_that_is_no_number_is_named():
    x, y = ["1", "2,5", "3", "4", "unknown", "6"], np.arange(6.0) ** 2
    with pytest.raises(ValueError, match="such as 'unknown'"):
        jaxqr.rq("y ~ x", {"x": x, "y": y})
    with pytest.raises(ValueError, match="holds 'unknown'"):
        jaxqr.rq("y ~ x", line()).predict({"x": [1.0, "unknown"]})


@pytest.mark.parametrize(("share", "slope"), [(1.0, 2), (0.7, 2), (1.0, 0)])
def test_tall_data_that_lie_on_a_line_need_no_chain(share, slope, monkeypatch):
    data = line(9000)
    data["y"] = data["y"].where(data.index >= share * 9000, 1 + slope * data["x"])
    monkeypatch.setattr(samplers, "Chains", None)
    with warnings.catch_warnings(action="ignore"):
        found = jaxqr.fit("y ~ x", data, [0.3, 0.5]).coef
    np.testing.assert_allclose(found, [[1, 1], [slope, slope]], rtol=0, atol=1e-10)
