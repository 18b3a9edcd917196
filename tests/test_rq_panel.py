"""`rq` with fixed effects, against the same fit with a column for each label."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import jaxqr
from jaxqr.classical import absorbed
from jaxqr.outcomes import check_loss

pytestmark = pytest.mark.filterwarnings("ignore:with about", "ignore:too few rows")


def firms(count=12, size=31, seed=0):
    rng, (g, t) = np.random.default_rng(seed), np.divmod(np.arange(count * size), size)
    effects, (x, z, errors) = rng.normal(size=count)[g], rng.normal(size=(3, len(g)))
    data = pd.DataFrame({"x": 50 + x + effects, "z": z, "g": g, "t": t % 5, "w": rng.uniform(0.5, 2, len(g))})
    return data.assign(y=data.x + 3 * effects + data.t + errors)


@pytest.mark.parametrize("seed", range(12))
def test_the_solver_reaches_a_linear_programs_minimum(seed):
    rng, rows, columns, tau = np.random.default_rng(seed), 200, seed % 4, [0.02, 0.5, 0.9][seed // 4]
    indexes = [np.unique(rng.integers(k, size=rows), return_inverse=True)[1] for k in (7, 60, 20)[: 1 + seed % 3]]
    X, weights, penalties = rng.normal(size=(rows, columns)), rng.exponential(size=rows), np.full(columns, seed % 5.0)
    y = (X.sum(1) + indexes[0] + rng.standard_t(2, rows)).round(seed % 2 * 9)
    y[: seed % 3] = 1e4
    beta, effects = absorbed.solve(X, y, indexes, tau, weights, penalties)
    residuals = y - X @ beta - sum(values[index] for values, index in zip(effects, indexes, strict=True))
    A = sparse.hstack([X, *(sparse.eye_array(index.max() + 1).tocsr()[index] for index in indexes), sparse.eye(rows)])
    free = np.zeros(A.shape[1] - columns - rows)
    costs = np.concatenate([penalties, free, tau * weights, penalties, free, (1 - tau) * weights])
    least = optimize.linprog(costs, A_eq=sparse.hstack([A, -A]), b_eq=y).fun
    assert weights @ check_loss(residuals, tau) + penalties @ np.abs(beta) == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("start", ["", "0 + "])
def test_absorbed_effects_are_those_of_dummies(start):
    data, levels = firms(), [0.3, 0.5]
    fit = jaxqr.rq(f"y ~ {start}x + offset(z) + fe(g) + fe(t)", data, levels, weights="w")
    dummies = jaxqr.rq("y ~ x + offset(z) + C(g) + C(t)", data, levels, weights="w")
    np.testing.assert_allclose(fit.objective, dummies.objective, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(data), dummies.predict(data), atol=1e-3)
    errors = [one.summary().xs("x", level=1)["se"] for one in (fit, dummies)]
    np.testing.assert_allclose(*errors, rtol=0.35)
    assert fit.group_effects("t").shape == (5, 2)
    assert (data.y < fit.predict(data.assign(g=-1))[0.3]).mean() == pytest.approx(0.3, abs=0.06)


def test_errors_follow_theory_and_the_bootstrap_agrees():
    fits = [jaxqr.rq("y ~ x + z + fe(g) + fe(t)", firms(60, 25, seed), [0.5, 0.7]) for seed in range(6)]
    for method in "sandwich", "boot":
        errors = np.mean([fit.summary(method, replicates=10).loc[0.5, "se"][1:] for fit in fits])
        assert errors == pytest.approx((np.pi / 2 / (60 * 25)) ** 0.5, rel=0.25)
    np.testing.assert_allclose(np.diag(fits[0].cov()) ** 0.5, fits[0].summary()["se"])


def test_a_penalty_leaves_the_effects_alone():
    data = firms(6)
    fit = jaxqr.rq("y ~ x + z + fe(g)", data, penalty=1e4)
    np.testing.assert_allclose(fit.predict(data)[0.5], data.groupby("g").y.transform("median"), atol=1e-4)
    chosen = jaxqr.rq("y ~ x + z + fe(g) + fe(t)", data, penalty="cv")
    np.testing.assert_allclose(chosen.coef[0.5][1:], [1, 0], atol=0.3)


def test_what_an_exact_fit_cannot_give_is_refused():
    with pytest.raises(ValueError, match=r"use fit, or write fe\(g\)"):
        jaxqr.rq("y ~ x + (1 | g)", firms())
    with pytest.raises(ValueError, match="each fixed effect makes one"):
        jaxqr.rq("y ~ x + fe(g)", firms()).summary("nid")
