"""The exact solvers against HiGHS, scikit-learn and brute force."""

import functools

import numpy as np
import pytest
from oracles import check
from scipy.optimize import linprog
from sklearn.linear_model import Lasso

import jaxqr
from jaxqr.classical import batch, least_squares, pivoting, rough, simplex, single
from jaxqr.runner import call, program

KINDS = ["smooth", "ties", "repeated rows", "exact", "collinear", "scaled"]


def highs(X, y, tau, weights=1.0, penalty=0.0):
    rows, columns = X.shape
    cost = np.concatenate([*[np.ones(columns) * penalty] * 2, *(np.ones(rows) * weights * t for t in (tau, 1 - tau))])
    result = linprog(cost, A_eq=np.hstack([X, -X, np.eye(rows), -np.eye(rows)]), b_eq=y, method="highs-ds")
    return result.fun, result.x[:columns] - result.x[columns : 2 * columns]


def problems(kind, count=24, rows=40, columns=5):
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(count, rows, columns)), rng.standard_t(2, (count, rows))
    if kind == "ties":
        X, y = rng.integers(0, 2, X.shape), rng.poisson(0.6, y.shape)
    elif kind == "repeated rows":
        X, y = (a[:, np.arange(rows) % 8].round() for a in (X, y))
    elif kind == "exact":
        y = X.sum(-1) + (rng.uniform(size=y.shape) < 0.1)
    elif kind == "collinear":
        X[..., -1] = X[..., 0] - X[..., 1]
    elif kind == "scaled":
        X = X * 10.0 ** np.linspace(-4, 4, columns)
    return 1.0 * X, 1.0 * y, rng.choice([0.02, 0.25, 0.5, 0.5, 0.9], count)


@pytest.mark.parametrize("kind", KINDS)
def test_reaches_the_objective_of_highs(kind, monkeypatch):
    X, y, tau = problems(kind)
    in_numpy, alone = jaxqr.rq_many(X, y, tau), list(map(jaxqr.rq_many, X, y, tau))
    monkeypatch.setattr(batch, "NUMPY_LANES", 0)
    for beta, *problem in zip(np.stack([in_numpy, alone, jaxqr.rq_many(X, y, tau)], 1), X, y, tau, strict=True):
        objectives = check(problem[1] - beta @ problem[0].T, problem[2]).sum(1)
        assert objectives == pytest.approx(highs(*problem)[0], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(("kind", "rows"), [("smooth", 40), ("ties", 40), ("smooth", 4)])
@pytest.mark.parametrize("lanes", [0, 24], ids=["compiled", "in NumPy"])
def test_weights_and_penalties_reach_the_objective_of_highs(kind, rows, lanes, monkeypatch):
    monkeypatch.setattr(batch, "NUMPY_LANES", lanes)
    X, y, tau = problems(kind, rows=rows)
    weights = np.random.default_rng(0).integers(0, 3, y.shape) * 1.0
    penalty = np.outer([0, 1, 1, 1, 2], np.geomspace(0.01, 50, len(y)))
    beta = batch.exact(X.transpose(1, 2, 0), y.T, tau, weights.T, penalty)
    for i in range(len(y)):
        objective = weights[i] @ check(y[i] - X[i] @ beta[:, i], tau[i]) + penalty[:, i] @ np.abs(beta[:, i])
        assert objective == pytest.approx(highs(X[i], y[i], tau[i], weights[i], penalty[:, i])[0], rel=1e-9, abs=1e-9)
    assert (beta[1:, -1] == 0).all()


def test_the_optimality_check_refuses_an_unfinished_fit(x64):
    X, y, _ = problems("smooth")
    half = np.full((40, 1), 0.5)
    problem = simplex.Problem(X.transpose(1, 2, 0), y.T, half, half)
    assert not simplex.finish(problem, simplex.begin(problem, np.zeros((5, len(y)))))[1].any()


def test_the_check_in_numpy_refuses_an_unfinished_fit(monkeypatch):
    X, y, _ = problems("smooth", rows=200)
    half = np.full(200, 0.5)
    assert single.solve(X[0], y[0], half, half)[1]
    for pivots in 0, 2, 5:
        monkeypatch.setattr(simplex, "most_pivots", lambda *_, most=pivots: most)
        assert not single.solve(X[0], y[0], half, half)[1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", ["rough", "poor"])
def test_screened_rows_reach_the_objective_of_highs(kind, start, monkeypatch):
    monkeypatch.setattr(single, "FEWEST_SCREENED", 0)
    X, y, tau = problems(kind, count=6, rows=600)
    weights = np.random.default_rng(0).integers(0, 3, y.shape) * 1.0
    assert single.is_tall(*X.shape[1:])
    beta = batch.exact(X.transpose(1, 2, 0), y.T, tau, weights.T, None, np.ones((5, 1)) if start == "poor" else None)
    for i in range(len(y)):
        objective = weights[i] @ check(y[i] - X[i] @ beta[:, i], tau[i])
        assert objective == pytest.approx(highs(X[i], y[i], tau[i], weights[i])[0], rel=1e-9, abs=1e-9)


def test_a_start_that_loses_digits_is_given_up(monkeypatch):
    monkeypatch.setattr(single, "FEWEST_SCREENED", 0)
    monkeypatch.setattr(rough, "fit", lambda X, *_: np.full(X.shape[1], 1e18))
    X, y, _ = problems("smooth", count=1, rows=600)
    np.testing.assert_allclose(jaxqr.rq_many(X[0], y[0], 0.3), highs(X[0], y[0], 0.3)[1], atol=1e-9)


@pytest.mark.parametrize("kind", ["smooth", "ties"])
def test_tall_data_pivot_among_few_rows(kind, monkeypatch):
    X, y, _ = problems(kind, count=1, rows=20_000)
    X[..., 0], read = 1, []

    def counting(rise, *others, real=pivoting._stop):
        read.append(len(rise))
        return real(rise, *others)

    monkeypatch.setattr(pivoting, "_stop", counting)
    jaxqr.rq_many(X[0], y[0], 0.7)
    assert 0 < max(read) < 2000


def brute_force_cv(X, y, grid, fit, loss):
    folds = [np.arange(len(y)) % 5 == k for k in range(5)]
    errors = [sum(loss(y[f] - X[f] @ fit(X[~f], y[~f], 0.8 * lam)).sum() for f in folds) for lam in grid]
    best = grid[np.argmax(errors <= np.min(errors) * (1 + 1e-9))]
    return fit(X, y, best)


def sparse_problems(rows, columns):
    X, y, _ = problems("smooth", 3, rows, columns)
    return X, y + 2 * X[..., 0]


def test_cross_validated_quantile_lasso():
    X, y = sparse_problems(20, 6)
    arguments = X.transpose(1, 2, 0), y.T, np.array([0.3]), np.ones((20, 1)), np.ones((6, 1))
    beta, optimal, _ = call(batch.cross_validate, *arguments)
    assert optimal.all()
    for i in range(3):
        grid = 4 * np.sqrt(0.21) * np.linalg.norm(X[i], axis=0).max() * np.geomspace(1, 1 / 400, 25)
        wanted = brute_force_cv(X[i], y[i], grid, lambda *a: highs(*a[:2], 0.3, 1, a[2])[1], lambda r: check(r, 0.3))
        np.testing.assert_allclose(beta[:, i], wanted, atol=1e-7)


@pytest.mark.parametrize("columns", [6, 24])
def test_cross_validated_least_squares_lasso(columns):
    def fit(X, y, penalty):
        return Lasso(penalty / len(y), fit_intercept=False, tol=1e-13, max_iter=10**6).fit(X, y).coef_

    X, y = sparse_problems(20, columns)
    run = functools.partial(program(least_squares.cross_validate), intercept=False)
    beta, optimal, _ = call(run, X.transpose(1, 2, 0), y.T)
    assert optimal.all()
    for i in range(3):
        grid = np.abs(y[i] @ X[i]).max() * np.geomspace(1, 1e-3, 25)
        np.testing.assert_allclose(beta[:, i], brute_force_cv(X[i], y[i], grid, fit, np.square), atol=1e-6)


def test_rq_many_broadcasts_and_refuses_bad_input():
    X, y, _ = problems("smooth")
    beta = jaxqr.rq_many(X[0], y[:3, None], [0.2, 0.7])
    assert beta.shape == (3, 2, 5)
    np.testing.assert_allclose(beta[2, 1], highs(X[0], y[2], 0.7)[1], atol=1e-9)
    with pytest.raises(ValueError, match="y holds NaN"):
        jaxqr.rq_many(X, y * np.nan)
