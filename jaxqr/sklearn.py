"""A scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxqr import checks
from jaxqr.fitting.bayes import fit


class BayesianQuantileRegressor(RegressorMixin, BaseEstimator):
    """`jaxqr.fit` at one level, on arrays. The whole fit is in `result_`, with terms x0, x1, ..."""

    def __init__(
        self,
        tau: float = 0.5,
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
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, dtype=float)
        data = {f"x{j}": column for j, column in enumerate(X.T)} | {"y": y}
        self.result_ = fit(
            "y ~ ." if self.fit_intercept else "y ~ 0 + .",
            data if weights is None else data | {"weights": weights},
            checks.share("tau", self.tau),
            prior=self.prior,
            weights=None if weights is None else "weights",
            chains=self.chains,
            draws=self.draws,
            warmup=self.warmup,
            seed=int(check_random_state(self.random_state).randint(2**31)),
        )
        beta = self.result_.beta[0]
        self.intercept_, self.coef_ = float(beta[0]) * self.fit_intercept, beta[int(self.fit_intercept) :]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The `tau` quantile."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, dtype=float) @ self.coef_ + self.intercept_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of pinball loss explained. R² would favour the mean over the quantile in a grid search."""
        from sklearn.metrics import d2_pinball_score

        return float(d2_pinball_score(y, self.predict(X), sample_weight=sample_weight, alpha=self.tau))
