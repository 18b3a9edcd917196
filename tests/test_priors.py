"""Priors beside the calibrated rate: their units, their weight against the data, and shrinkage with few rows."""

import numpy as np
import pandas as pd
import pytest
from samples import agree, engel, frame, line, mostly_slow

import jaxqr
from jaxqr import outcomes, priors
from jaxqr.data import design
from jaxqr.fitting import inputs
from jaxqr.plan.build import build
from jaxqr.plan.subset import likely_columns
from jaxqr.priors import Normal
from jaxqr.spec import Spec

SPARSE = [0.6, 0.6, 0, 0, 0.6]


def precision_weighted(flat, term, mean, sd):
    """The means and sds of a normal likelihood like `flat`'s posterior, times a normal prior on one term."""
    draws = flat.posterior["beta"].to_numpy().reshape(-1, len(flat.design.terms))
    covariance, j = np.cov(draws.T), flat.design.terms.index(term)
    gain = covariance[j] / (covariance[j, j] + sd**2)
    return draws.mean(0) + gain * (mean - draws[:, j].mean()), np.sqrt(np.diag(covariance) - gain * covariance[j])


def large_sample(kind, rows=6000):
    rng, g = np.random.default_rng(0), np.arange(rows) // 20
    x, error = rng.exponential(size=rows), rng.normal(size=rows)
    if kind == "clusters":
        x, error = x[g], error + rng.normal(size=rows)[g]
    if kind == "unequal spread":
        error *= 0.2 + x
    return pd.DataFrame({"x": 300 + 50 * x, "y": 1e4 * (1 + 2 * x + error), "g": g, "w": rng.exponential(size=rows)})


OPTIONS = {"plain": {}, "clusters": {"cluster": "g"}, "unequal spread": {}, "weights": {"weights": "w"}}


@pytest.mark.parametrize("tau", mostly_slow([0.5, 0.9], 0.9))
@pytest.mark.parametrize("kind", OPTIONS)
def test_a_normal_prior_gets_the_weight_of_its_precision(kind, tau):
    data = large_sample(kind)
    flat = jaxqr.fit("y ~ x", data, tau, **OPTIONS[kind])
    estimate, se = flat.summary().loc[(tau, "x"), ["estimate", "se"]]
    found = jaxqr.fit("y ~ x", data, tau, prior=Normal({"x": (estimate + 3 * se, se)}), **OPTIONS[kind]).summary()
    mean, sd = precision_weighted(flat, "x", estimate + 3 * se, se)
    assert np.abs((found["estimate"] - mean) / sd).max() < 0.2 * np.sqrt(2)  # 0.2 of the data's own standard error
    assert found["se"].to_numpy() == pytest.approx(sd, rel=0.15)


def test_a_prior_by_name_has_the_datas_units_and_leaves_other_terms_weak():
    data = line()
    plain = jaxqr.fit("y ~ x", data, prior=Normal({"x": (2.1, 0.01)})).summary()
    odd = jaxqr.fit("y ~ x", data.assign(x=data["x"] / 100, y=data["y"] * 1e4 + 1e9), prior=Normal({"x": (2.1e6, 1e4)}))
    assert plain.loc[(0.5, "x"), ["estimate", "se"]].tolist() == pytest.approx([2.1, 0.01], abs=0.005)
    assert plain.loc[(0.5, "Intercept"), "estimate"] == pytest.approx(1, abs=0.2)
    assert (np.abs((odd.beta[0] - [1e9, 0]) / [1e4, 1e6] - plain["estimate"]) < 4.5 * np.sqrt(2) * plain["mcse"]).all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Normal({"z": (0, 1)}), ValueError, "each name must be one of"),
        (lambda: Normal({"x": (0, 0)}), ValueError, "positive sd"),
        (lambda: Normal({"x": 1}), ValueError, "finite mean and a positive sd"),
        (lambda: Normal({"x": (0, 1)}, 2), ValueError, "each sd beside its mean"),
        (lambda: Normal(pd.Series({"x": 1.0})), TypeError, "one dict"),
        (lambda: Normal([0, 0, 0], 1), ValueError, "one for each of Intercept, x"),
    ],
)
def test_a_mistaken_normal_prior_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        jaxqr.fit("y ~ x", line(), prior=make())


def test_a_factors_name_stands_for_the_columns_that_are_not_named():
    data = line().assign(g=list("abc") * 100)
    prior = Normal({"C(g)[T.c]": (-0.1, 1e-4), "C(g)": (0.1, 1e-4)})
    assert jaxqr.fit("y ~ C(g)", data, prior=prior).beta[0, 1:] == pytest.approx([0.1, -0.1], abs=1e-4)


def test_a_bare_normal_is_weak_unless_the_scale_is_stated():
    data = line().assign(y=lambda table: 5000 * table["y"])
    assert agree(jaxqr.fit("y ~ x", data, prior=Normal()).summary(), jaxqr.fit("y ~ x", data).summary())
    bare, stated = (jaxqr.fit("y ~ x", data, prior=prior, scale=2000.0) for prior in (Normal(), Normal(0, 10)))
    assert np.array_equal(bare.beta, stated.beta)
    assert bare.summary()["se"].to_numpy() == pytest.approx(10, rel=0.1)


def test_a_conflict_is_named_and_the_fit_lies_between():
    with pytest.warns(jaxqr.JaxqrWarning, match="conflict for x at tau = 0.5: the prior says 1 ± 0.07"):
        assert 1.2 < jaxqr.fit("y ~ x", line(), prior=Normal({"x": (1, 0.07)})).beta[0, 1] < 1.8
    with pytest.warns(jaxqr.JaxqrWarning, match="conflict for income"):
        found = jaxqr.fit("foodexp ~ income", engel(), 0.9, prior=Normal({"income": (0.5, 0.02)})).summary()
    mean, sd = precision_weighted(jaxqr.fit("foodexp ~ income", engel(), 0.9), "income", 0.5, 0.02)
    assert found.loc[(0.9, "income"), "estimate"] == pytest.approx(mean[1], abs=sd[1])


def test_a_nearly_square_design_gets_its_rate_from_the_columns_as_given():
    """In orthogonal columns these slopes are not sparse, and their signal would be taken for noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 50))
    data = frame(X, 5 * X[:, -3:].sum(1) + rng.normal(size=60))
    dataset = inputs.dataset(design.build("y ~ .", data), outcomes.Continuous())
    [plan] = build(Spec(priors.Horseshoe()), [dataset], [0.5])
    assert plan.calibrated.rate * dataset.units.size == pytest.approx(0.25 * np.sqrt(2 * np.pi), rel=0.5)


@pytest.mark.parametrize("wild", [0, 1e12])
def test_the_search_finds_the_columns_that_matter_past_wild_rows(wild):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(80), rng.normal(size=(80, 200))])
    y = 50 + X[:, [7, 90, 150]] @ [20, 3, 1.5] + rng.normal(size=80) + wild * (np.arange(80) < 3)
    assert likely_columns(X, y, np.ones(80), intercept=True) == [0, 7, 90, 150]


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "most_false", "least_true"), [(20, 10, 0.1, 1 / 3), (200, 10, 0.05, 0.95)])
def test_spike_and_slab_selects_and_covers_at_an_outer_level(tmp_path, n, p, most_false, least_true):
    study = jaxqr.Study(
        replications=192,
        tau=0.1,
        warmup=300,
        draws=1000,
        methods={"spike": jaxqr.Default(prior=priors.SpikeAndSlab())},
        design={"n": n, "p": p, "correlation": 0.5, "intercept": 0, "beta": SPARSE},
        errors={"t5": {"dist": "StudentT", "df": 5, "scale": 0.5}},
    )
    table = jaxqr.run_study(study, tmp_path).summary.fillna({"term": ""})
    found = table.groupby(["metric", "term"])["value"].first()
    assert found["false_selection", ""] <= most_false and found["true_selection", ""] >= least_true
    assert found["coverage"][["x1", "x2", "x5"]].mean() >= 0.9
    assert abs(found["bias", "Intercept"]) < 0.5 * found["se", "Intercept"]


@pytest.mark.slow
def test_a_wide_horseshoe_converges_by_default():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 400))
    data = {f"x{j}": column for j, column in enumerate(X.T)} | {"y": X[:, :3].sum(1) + rng.standard_t(5, 150)}
    with pytest.warns(match="too few to calibrate") as caught:
        fit = jaxqr.fit("y ~ .", data, prior=priors.Horseshoe())
    assert len(caught) == 1
    assert fit.thin <= 4
    slopes = fit.posterior["beta"].mean(["chain", "draw"]).to_numpy()[0, 1:]
    np.testing.assert_allclose(slopes, np.arange(400) < 3, atol=0.35)
