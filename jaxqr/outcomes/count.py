"""Responses that are whole numbers from zero up."""

import numpy as np

from jaxqr.core.axes import Numeric
from jaxqr.outcomes.continuous import Continuous

MIDDLE = 0.5  # of the interval from y to y + 1, over which a count is spread


class Count(Continuous):
    """The τ quantile of y + U(0, 1) is τ + exp(μ) (Machado and Santos Silva 2005). The jitter U is averaged out."""

    has_working_likelihood = False

    def linearised(self, y: Numeric) -> Numeric:
        return y.__array_namespace__().log(y + MIDDLE)

    def quantile(self, mu: Numeric) -> Numeric:
        return np.e**mu - MIDDLE

    def predicted(self, mu: Numeric, tau: Numeric) -> Numeric:
        return np.ceil(self.unrounded(mu, tau)) - 1

    def unrounded(self, mu: Numeric, tau: Numeric) -> Numeric:
        return tau + np.exp(mu)

    def underlying(self, mu: Numeric, tau: Numeric) -> Numeric:
        return self.unrounded(mu, tau)

    def span(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(y <= 0, -np.inf, y), y + 1

    def recorded(self, value: Numeric) -> Numeric:
        return np.floor(value).clip(0)

    def exact(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(y.shape, bool)

    def check_response(self, y: np.ndarray, name: str) -> None:
        if (odd := (y < 0) | (y != np.rint(y))).any():
            raise ValueError(
                f"a Count outcome needs whole numbers from 0 up in {name}, not {y[odd][0]:g}. "
                "For a rate, fit the count with offset(log(exposure))"
            )
        if not y.any():
            raise ValueError(f"every value of {name} is 0")

    def unidentified(self, levels: str, terms: str) -> str:
        return (
            f"tau = {levels} is not identified for {terms}: the rows that decide it have no count above 0, "
            "so on the log scale it has no lower limit. Merge those rows with others, or leave them out"
        )
