"""Missing-value codes in the response leave the classical fit, and its default errors, as mild outliers would."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from oracles import check
from samples import mostly_slow
from scipy import sparse
from scipy.optimize import linprog

import jaxqr
from jaxqr.classical import batch, wild
from jaxqr.runner import call
from jaxqr.studies.methods import Classical, Tile

pytestmark = pytest.mark.filterwarnings("ignore::jaxqr.JaxqrWarning")
FORMULA, MILD = "y ~ x + z + rare", 60


def coded(seed, rows):
    """Data with mild outliers, and the same with codes in their place."""
    rng = np.random.default_rng(seed)
    mild = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.lognormal(0, 0.5, rows), "rare": 0.0})
    mild.loc[rng.choice(rows, rng.choice([3, 6, rows // 12]), replace=False), "rare"] = 1
    mild["w"] = rng.uniform(0.2, 3, rows) if rng.random() < 0.5 else 1.0
    mild["y"] = 20 + 3 * mild.x - mild.z + 2 * mild.rare + 2 * rng.normal(size=rows)
    where = rng.choice(rows, rng.choice([1, 3, rows // 20, rows // 8, rows // 5]), replace=False)
    kinds = rng.choice([1, 1, 2, len(where)])
    codes = rng.choice([-1, 1], kinds) * rng.choice([999, 99999, 1e7, 1e9, 1e12, 1e15], kinds)
    codes = codes[np.arange(len(where)) % kinds]
    data = mild.copy()
    data.loc[where, "y"], mild.loc[where, "y"] = codes, 20 + MILD * np.sign(codes)
    return mild, data, rng.choice([0.1, 0.25, 0.5, 0.5, 0.75, 0.9])


def matrix(data):
    return np.column_stack([np.ones(len(data)), data[["x", "z", "rare"]]])


def by_highs(data, tau):
    """From the dual problem, which is the faster on tall data."""
    X, w = sparse.csr_array(matrix(data).T), data.w.to_numpy()
    return -linprog(-data.y, A_eq=X, b_eq=np.zeros(4), bounds=np.outer(w, [tau - 1, tau])).eqlin.marginals


def loss(data, beta, tau):
    return data.w @ check(data.y - matrix(data) @ beta, tau)


def stands(mild, beta):
    """Whether the fit keeps clear of the outliers, so that it is the codes' fit too."""
    return np.abs(matrix(mild) @ beta - 20).max() < MILD / 2


@pytest.mark.parametrize(("rows", "count"), mostly_slow([(200, 40), (5000, 12), (30, 300)], (200, 40)))
def test_codes_count_as_mild_outliers(rows, count):
    compared = 0
    for seed in range(count):
        mild, data, tau = coded(seed, rows)
        fit, wanted = jaxqr.rq(FORMULA, data, tau, weights="w"), by_highs(mild, tau)
        errors = fit.summary(replicates=100)["se"].to_numpy()
        assert np.isfinite(errors).all(), seed
        if stands(mild, wanted):
            compared += 1
            assert loss(mild, fit.beta[0], tau) == pytest.approx(loss(mild, wanted, tau), rel=1e-10), seed
            np.testing.assert_allclose(fit.beta[0, 1:3], wanted[1:3], atol=1e-7, err_msg=seed)
            usual = jaxqr.rq(FORMULA, mild, tau, weights="w").summary(replicates=100)["se"].to_numpy()
            assert errors.max() < 3 * usual.max(), seed
    assert compared > count / 2


def test_tall_data_with_a_fifth_coded():
    mild = coded(0, 5000)[0].assign(y=lambda d: d.y.mask(d.index % 5 == 0, 20 + MILD))
    fit = jaxqr.rq(FORMULA, mild.assign(y=mild.y.mask(mild.index % 5 == 0, 1e15)), weights="w")
    np.testing.assert_allclose(fit.beta[0], by_highs(mild, 0.5), atol=1e-7)


def with_codes_in_the_rare_rows(value, count):
    data = coded(0, 200)[0].assign(rare=np.arange(200) < 4, w=1.0).astype(float)
    data.loc[: count - 1, "y"] = value
    return data


@pytest.mark.parametrize("code", [1e9, -1e15])
def test_a_dummy_that_codes_carry_leaves_the_other_terms_alone(code):
    data, mild = (with_codes_in_the_rare_rows(value, 3) for value in (code, 200 * np.sign(code)))
    table = jaxqr.rq(FORMULA, data).summary()
    np.testing.assert_allclose(table["estimate"][:3], by_highs(mild, 0.5)[:3], atol=1e-7)
    assert table["estimate"].iloc[3] == pytest.approx(code)
    np.testing.assert_allclose(table["se"][:3], jaxqr.rq(FORMULA, mild).summary()["se"][:3], rtol=0.3)


@pytest.mark.parametrize("code", [999, 1e15, -1e15])
def test_of_equally_good_fits_the_one_without_the_code_is_taken(code):
    assert abs(jaxqr.rq(FORMULA, with_codes_in_the_rare_rows(code, 2)).coef.loc["rare", 0.5]) < MILD


@pytest.mark.parametrize("options", mostly_slow([{"cluster": "c"}, {"penalty": 1.0}], {"cluster": "c"}))
def test_the_default_bootstrap_is_not_carried_off(options):
    data = with_codes_in_the_rare_rows(1e12, 1).assign(c=np.arange(200) // 4 % 50 + np.arange(200) % 4)
    assert jaxqr.rq(FORMULA, data, **options).summary(replicates=200)["se"].max() < MILD


def test_a_named_method_takes_the_data_as_they_are():
    data = coded(0, 200)[0].assign(y=lambda d: d.y.mask(d.index % 5 == 0, 1e6))
    fit = jaxqr.rq(FORMULA, data, 0.72)  # the level above, which "nid" compares it with, lies among the codes
    assert fit.summary("nid").loc[(0.72, "x"), "se"] > 1e3 > MILD > fit.summary().loc[(0.72, "x"), "se"]


def test_a_group_that_is_truly_far_noisier_keeps_its_error():
    for seed in range(8):
        data = coded(0, 200)[0].assign(rare=1.0 * (np.arange(200) < 20))
        data.loc[:19, "y"] = 1e5 * np.random.default_rng(seed).normal(size=20)
        for function in jaxqr.rq, jaxqr.fit:
            se = function(FORMULA, data).summary().loc[0.5, "se"]
            assert se["rare"] > 1e5 * np.sqrt(np.pi / 2 / 20) / 5
            assert se["x"] < 1


def test_skew_and_ties_are_not_wild():
    rng = np.random.default_rng(0)
    for y in rng.lognormal(0, 1.5, 5000), rng.poisson(0.1, 500), rng.exponential(size=500) * (rng.random(500) < 0.2):
        centre, reach = wild.ordinary_range(y)
        assert reach == np.abs(y - centre).max()


@pytest.mark.parametrize("rows", mostly_slow([40, 200], 40))
def test_the_solvers_of_studies_on_raw_codes(rows):
    """They get X and y as they are, with no working units."""
    mild, data, tau = zip(*(coded(seed, rows) for seed in range(64)), strict=True)
    mild, tau = [one.assign(w=1.0) for one in mild], np.array(tau)
    X, y = np.stack([matrix(one) for one in data]), np.stack([one.y for one in data])
    wanted = [by_highs(*pair) for pair in zip(mild, tau, strict=True)]
    standing = [i for i in range(64) if stands(mild[i], wanted[i])]
    assert len(standing) > 32
    for i, beta in zip(standing, jaxqr.rq_many(X, y, tau)[standing], strict=True):
        np.testing.assert_allclose(beta[1:3], wanted[i][1:3], atol=1e-7, err_msg=i)
        # Where codes fill half of the rare rows, a whole range minimises: so compare losses, with smaller codes.
        nearer = mild[i].assign(y=y[i].clip(-1e4, 1e4))
        assert loss(nearer, beta, tau[i]) == pytest.approx(loss(nearer, wanted[i], tau[i]), rel=1e-11), i


def test_cross_validation_is_not_swamped():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 4, 1))
    y = 2 * X[:, 0] + rng.normal(size=(40, 1)) + np.zeros(4)
    y[:4] = [MILD, 999, 1e9, 1e17]
    beta, optimal, _ = call(batch.cross_validate, X, y, np.array([0.5]), np.ones((40, 1)), np.ones((4, 1)))
    assert optimal.all()
    assert beta[0, 0] > 1
    np.testing.assert_allclose(beta, beta[:, :1] + 0 * beta, atol=1e-9)


def test_resamples_that_lack_the_rare_rows_stay_near_the_fit():
    _, data, tau = coded(201, 200)
    assert jaxqr.rq(FORMULA, data, tau, weights="w").summary(replicates=100)["se"].max() < MILD


def test_a_studys_errors_do_not_grow_with_the_codes():
    data = coded(0, 40)[0]
    X = np.stack([matrix(data)] * 2)
    y = np.stack([data.y.mask(data.index < 6, code) for code in (999, 1e15)]).astype("float32").astype(float)
    sets = SimpleNamespace(X=X, y=y)
    scenario = SimpleNamespace(intercept=True, rows=40)
    fits = Classical("qr").fit(Tile(scenario, sets, np.full(2, 0.5), None, 0, 0, "", None, ""))
    assert fits["sound"].all()
    np.testing.assert_allclose(fits["se"][1], fits["se"][0], rtol=1e-6)
