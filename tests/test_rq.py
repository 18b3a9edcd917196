"""The classical fit from a formula."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import engel, frame, line
from statsmodels.datasets import stackloss
from test_classical import highs

import jaxqr
from jaxqr.fitting import exact
from jaxqr.outcomes import check_loss

# R 4.2.2 with quantreg 5.94, on the public-domain data sets that statsmodels ships.
QUANTREG = json.loads((Path(__file__).parent / "stored" / "quantreg-answers.json").read_text())
CASES = {"engel": ("foodexp ~ income", engel()), "stackloss": ("STACKLOSS ~ .", stackloss.load_pandas().data)}


@pytest.mark.filterwarnings("ignore:too few rows")
@pytest.mark.parametrize("name", CASES)
def test_matches_quantreg(name):
    wanted = QUANTREG[name]
    result = jaxqr.rq(*CASES[name], wanted["tau"])
    np.testing.assert_allclose(result.objective, wanted["objective"], rtol=1e-9)
    for se in "iid", "nid", "ker":
        np.testing.assert_allclose(result.summary(se)["se"], np.ravel(wanted[se]), rtol=1e-6)
    assert "adaptive sandwich" in repr(result)


def test_the_bootstrap_matches_theory():
    table = jaxqr.rq("y ~ x", line(2000)).summary("boot")
    np.testing.assert_allclose(table["se"], np.sqrt(np.pi / 2 / 2000), rtol=0.3)


@pytest.mark.slow
def test_a_cluster_of_copies_counts_once():
    data = line(100).assign(c=np.arange(100))
    once, copies = jaxqr.rq("y ~ x", data), jaxqr.rq("y ~ x", data.loc[data.index.repeat(4)], cluster="c")
    np.testing.assert_allclose(copies.summary("boot")["se"], once.summary("boot")["se"], rtol=0.1)
    np.testing.assert_allclose(copies.summary()["se"], once.summary()["se"], rtol=0.1)
    with pytest.raises(ValueError, match="ignores the clusters"):
        copies.summary("nid")


@pytest.mark.parametrize("standardize", [True, False])
def test_the_penalty(standardize):
    rng = np.random.default_rng(0)
    X = 5 + rng.normal(size=(60, 4)) * [0.1, 1, 10, 100]
    y = 7 + X[:, 1] + rng.normal(size=60)
    result = jaxqr.rq("y ~ .", frame(X, y), 0.3, 4.0, standardize)
    penalty = np.append(0, 4 * (X.std(0) if standardize else np.ones(4)))
    objective, beta = highs(np.column_stack([np.ones(60), X]), y, 0.3, penalty=penalty)
    assert result.objective[0.3] == pytest.approx(objective, rel=1e-9)
    np.testing.assert_array_equal(result.coef[0.3] == 0, np.abs(beta) < 1e-12)


@pytest.mark.filterwarnings("ignore:y has heavy ties", "ignore:too few rows of a subgroup")
@pytest.mark.parametrize("kind", ["cauchy", "ties", "rare dummy"])
def test_tall_data_reach_the_plain_optimum(kind):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(20_000), rng.lognormal(size=(20_000, 3))])
    X[:, 3] = np.arange(20_000) < 5 if kind == "rare dummy" else X[:, 3]
    y = rng.poisson(0.3, 20_000) if kind == "ties" else X.sum(1) + X[:, 1] * rng.standard_cauchy(20_000)
    levels = np.array([0.01, 0.5, 0.9])
    residuals = y - jaxqr.rq_many(X, y, levels) @ X.T
    plain = (residuals * (levels[:, None] - (residuals < 0))).sum(1)
    np.testing.assert_allclose(jaxqr.rq("y ~ .", frame(X[:, 1:], y), levels).objective, plain, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:y has heavy ties", "ignore:too few rows")
@pytest.mark.parametrize("digits", [0, 9])
def test_many_levels_reach_the_objectives_of_highs(digits):
    data, levels = line(120).round(digits).assign(w=np.arange(120) % 3 + 1.0), np.arange(1, 60) / 60
    fit = jaxqr.rq("y ~ x", data, levels, weights="w")
    wanted = [highs(fit.design.X, fit.design.y, tau, fit.design.weights)[0] for tau in fit.levels]
    np.testing.assert_allclose(fit.objective, wanted, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:y has heavy ties", "ignore:too few rows")
@pytest.mark.parametrize("rows", [pytest.param(90, marks=pytest.mark.slow), 600])
@pytest.mark.parametrize("kind", ["ties", "cauchy"])
def test_screened_resamples_reach_the_plain_optimum(kind, rows):
    rng = np.random.default_rng(6)
    data = line(rows).assign(y=lambda d: d.y + (kind == "cauchy") * rng.standard_cauchy(rows))
    fit = jaxqr.rq("y ~ x", data.round() if kind == "ties" else data, 0.03 if kind == "cauchy" else 0.4)
    weights, levels = rng.poisson(size=(rows, 64)).astype(float), np.repeat(fit.levels, 64)

    def losses(start):
        beta = exact.in_lanes(fit.design, levels, None, lambda lanes: weights[:, lanes], start)
        return (weights * check_loss(fit.design.y[:, None] - fit.design.X @ beta.T, levels)).sum(0)

    np.testing.assert_allclose(losses(fit.beta[0]), losses(None), rtol=1e-9)
