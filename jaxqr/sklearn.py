"""A scikit-learn estimator. It needs the `sklearn` extra."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxqr import checks
from jaxqr.data.basis import Basis
from jaxqr.fitting.bayes import fit

DEPENDENT = 1e-7  # of a standardised column is all that the others leave unexplained: it is rounding error


class BayesianQuantileRegressor(RegressorMixin, BaseEstimator):
    """`jaxqr.fit` on arrays. The whole fit is in `result_`, with terms x0, x1, ...

    With a list of levels, `coef_` has a row for each and `predict` a column, in the list's order.
    """

    intercept_: Any
    coef_: np.ndarray

    def __init__(
        self,
        tau: float | Sequence[float] = 0.5,
        *,
        prior: Any = None,
        fit_intercept: bool = True,
        chains: int = 4,
        draws: int = 1000,
        warmup: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.tau, self.prior, self.fit_intercept = tau, prior, fit_intercept
        self.chains, self.draws, self.warmup, self.random_state = chains, draws, warmup, random_state

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Sample the posterior. `weights` are relative: unlike a `sample_weight`, they do not repeat rows."""
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2, dtype=float)
        if sparse.issparse(X):
            checks.memory(8.0 * X.shape[0] * X.shape[1], f"a dense design of {X.shape[1]:,} columns")
            X = X.toarray()
        first, order = int(self.fit_intercept), np.atleast_1d(self.tau).argsort().argsort()
        if weights is not None and np.shape(weights) != y.shape:
            raise ValueError(f"weights must have one value for each of {len(y)} rows, not shape {np.shape(weights)}")
        counted = X if weights is None else X[np.asarray(weights) != 0]
        kept = np.arange(X.shape[1]) if self.prior is not None else _independent(counted, self.fit_intercept)
        data = {f"x{j}": X[:, j] for j in kept} | {"y": y}
        self.result_ = fit(
            f"y ~ {first}" + " + ." * bool(len(kept)),
            data if weights is None else data | {"weights": weights},
            self.tau,
            prior=self.prior,
            weights=None if weights is None else "weights",
            chains=self.chains,
            draws=self.draws,
            warmup=self.warmup,
            seed=int(check_random_state(self.random_state).randint(2**31)),
        )
        beta = self.result_.beta[order]
        intercept, coef = beta[:, 0] * first, np.zeros((len(beta), X.shape[1]))
        coef[:, kept] = beta[:, first:]
        if len(kept) < X.shape[1]:
            centre = counted.mean(0) * first
            shortest = _shortest(coef, counted - centre, kept)
            intercept, coef = intercept + (coef - shortest) @ centre, shortest
        self.intercept_, self.coef_ = (intercept, coef) if np.ndim(self.tau) else (float(intercept[0]), coef[0])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The `tau` quantiles. Those of several levels are sorted, so that they never cross."""
        check_is_fitted(self)
        mu = validate_data(self, X, accept_sparse="csr", reset=False, dtype=float) @ self.coef_.T + self.intercept_
        return np.asarray(mu if mu.ndim == 1 else np.sort(mu)[:, np.argsort(self.tau).argsort()])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of pinball loss explained, averaged over the levels. R² would tune a search for the mean."""
        from sklearn.metrics import d2_pinball_score

        pairs = zip(np.atleast_2d(self.predict(X).T), np.atleast_1d(self.tau), strict=True)
        return float(np.mean([d2_pinball_score(y, mu, sample_weight=sample_weight, alpha=tau) for mu, tau in pairs]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _independent(X: np.ndarray, intercept: bool) -> np.ndarray:
    """The columns that span all of them, beside any intercept. If they would use up the rows, `fit` must say so."""
    X = np.hstack([np.ones((len(X), int(intercept))), X])
    triangle, order = linalg.qr(Basis(X, [], intercept).standard.X[:, int(intercept) :], mode="r", pivoting=True)
    rank = (np.abs(np.diag(triangle)) > DEPENDENT * np.sqrt(len(X))).sum()
    return np.sort(order if rank + intercept >= len(X) else order[:rank])


def _shortest(coef: np.ndarray, X: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The least coefficients with the same fitted values, so that a category that is new gets an average one's."""
    sizes = np.linalg.norm(X[:, kept], axis=0)
    span = np.linalg.qr(np.linalg.lstsq(X[:, kept] / sizes, X)[0].T)[0]
    return np.asarray(coef @ span @ span.T)
