"""Responses that are recorded at a limit when they lie beyond it."""

import jax
import numpy as np

from jaxqr import checks
from jaxqr.core.axes import Numeric
from jaxqr.outcomes.continuous import Continuous

PILE = 3  # equal values at an extreme, and at least this many times any other value's count, are a limit's mark
BOUNDED_SD = 10.0  # the loss is bounded, so the prior must end its flat regions
FEWEST_SEEN = 5  # rows for each coefficient
LEAST_SHARE_SEEN = 0.05


class Censored(Continuous):
    """Values beyond a limit are recorded at that limit. A limit is a number, or the name of a column.

    The likelihood uses Powell's loss ρ(y - clip(μ)), which is consistent whatever the errors'
    law. The latent-variable Tobit sampler is consistent only for asymmetric Laplace errors.
    """

    lower: Numeric = None
    upper: Numeric = None

    has_gibbs_step = False
    convex = False
    corners = 4  # the limits are corners too, and widen the posterior

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.lower, self.upper) if limit is not None]
        if not limits:
            raise ValueError("Censored needs a lower limit, an upper limit or both")
        limits = [limit for limit in limits if not isinstance(limit, str)]
        if any(isinstance(limit, jax.core.Tracer) for limit in limits):
            return
        if any(np.ndim(limit) or np.asarray(limit).dtype.kind not in "iuf" for limit in limits):
            raise TypeError(f"Censored: lower and upper must be single numbers or names of columns, not {limits}")
        if not np.all(np.isfinite(limits)) or np.any(np.diff(limits) <= 0):
            raise ValueError(f"Censored: limits must be finite, with lower < upper, not {limits}")

    @property
    def columns(self) -> dict[str, str]:
        return {side: limit for side, limit in vars(self).items() if isinstance(limit, str)}

    @property
    def limits(self) -> tuple[Numeric, Numeric]:
        """Both limits, infinite where there is none."""
        return -np.inf if self.lower is None else self.lower, np.inf if self.upper is None else self.upper

    def quantile(self, mu: Numeric) -> Numeric:
        return mu.clip(*self.limits)

    def span(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(y <= self.limits[0], -np.inf, y), np.where(y >= self.limits[1], np.inf, y)

    def informative(self, value: Numeric) -> Numeric:
        return (value > self.limits[0]) & (value < self.limits[1])

    def loss(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        return super().loss(y, self.quantile(mu), tau)

    def slope(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        return super().slope(y, mu, tau) * self.informative(mu)

    def smoothed(self, y: Numeric, mu: Numeric, tau: Numeric, width: Numeric) -> tuple[Numeric, Numeric]:
        slope, curvature = super().smoothed(y, mu, tau, width)
        seen, inside = self.informative(y), self.informative(mu)
        slope = mu.__array_namespace__().where(seen, slope, super().slope(y, mu, tau))
        return slope * inside, curvature * (inside & seen)

    def margin(self, y: Numeric, mu: Numeric) -> Numeric:
        least = mu.__array_namespace__().minimum
        return least(abs(y - mu), least(abs(mu - self.limits[0]), abs(mu - self.limits[1])))

    def first_level(self, y: Numeric, tau: Numeric) -> Numeric:
        """The middle of the levels that are seen, since the loss is flat beyond the limits."""
        balance = (y <= self.limits[0]).astype(y.dtype) - (y >= self.limits[1])
        return (1 + balance.mean(-1, keepdims=True)) / 2 + 0 * tau

    def weak_sd(self, tau: Numeric) -> Numeric:
        return BOUNDED_SD + 0 * tau

    def check_options(self, used: set[str]) -> None:
        if "scale" in used and ("group" in used or self.columns):
            what = "a column of limits" if self.columns else "group or other terms"
            raise ValueError(f"a Censored outcome with {what} has no textbook posterior: leave scale out")

    def check_response(self, y: np.ndarray, name: str) -> None:
        if (beyond := y != self.quantile(y)).any():
            raise ValueError(
                f"{name} holds {y[beyond][0]:.15g}, beyond the limits, which end at "
                f"{self.quantile(y)[beyond][0]:.15g}: record it at the limit, and give limits on the scale of {name}"
            )
        if not self.informative(y).any():
            raise ValueError(f"every value of {name} is censored")
        values, counts = np.unique(y, return_counts=True)
        usual = counts[1:-1].max(initial=1)
        reached = not self.informative(y).all()
        for side, limit, end in ("lower", self.lower, 0), ("upper", self.upper, -1):
            piles = [k for k in ((end,) if reached else (end, -1 - end)) if counts[k] >= PILE * usual]
            if np.ndim(limit):
                if not (y == limit).any():
                    checks.warn(f"no row of {name} reaches its {side} limit: is that column on the scale of {name}?")
            elif limit is not None and values[end] != limit and piles:
                raise ValueError(
                    f"no row of {name} reaches the {side} limit {limit:g}, but {counts[piles[0]]} rows pile up at "
                    f"{float(values[piles[0]])!r}: give that limit, on the scale of {name} and on its own side"
                )

    def doubts(self, y: np.ndarray, mu: np.ndarray, levels: np.ndarray, columns: int) -> list[str]:
        seen = (self.informative(mu.T) & self.informative(y)).sum(1)
        hidden = ", ".join(map(str, levels[seen < max(FEWEST_SEEN * columns, LEAST_SHARE_SEEN * len(y))]))
        message = (
            f"tau = {hidden} is not identified: too much is censored, and too few rows have both their "
            "response and that quantile inside the limits. Use a level further from the censored side, or more rows"
        )
        return [message] if hidden else []

    def unidentified(self, levels: str, terms: str) -> str:
        return (
            f"tau = {levels} is not identified for {terms}: that quantile is beyond the limit in all the rows "
            "that would show it, so its estimate and interval are arbitrary"
        )
