"""What a kernel reads (`Model`) and what it carries (`State`). Every array ends in a lane axis."""

from typing import Any, NamedTuple

from jax import Array

from jaxqr.core.products import total
from jaxqr.core.pytree import Pytree, static
from jaxqr.outcomes import Continuous
from jaxqr.priors import Prior
from jaxqr.priors.scale import Scale


class Groups(Pytree):
    """Random intercepts a_g ~ N(0, φ), with √φ ~ half-Cauchy(scale)."""

    index: Any  # (n,), in one lane that all share
    scale: Any
    count: int = static()


class Pilot(NamedTuple):
    """A normal approximation to the posterior. It steers proposals and never changes the target."""

    centre: Any  # (p,)
    hessian: Any  # (p, p), of minus the log likelihood
    root: Any  # (p, p), a square root of the covariance


class Rows(NamedTuple):
    """Some rows for each level. These have no lane axis: lanes are grouped by level."""

    X: Any  # (levels, p, rows)
    y: Any  # (levels, 1, rows)
    mu: Any  # the same shape: fitted values at the pilot's centre
    weights: Any


class Screen(NamedTuple):
    """While (β - centre)' metric (β - centre) ≤ 1, few rows' losses can bend. The others sum to a linear term."""

    near: Rows  # all that can bend
    nearest: Rows  # those that are likely to. They only steer, so their X is float32
    constant: Any  # the other rows' loss at the pilot's centre
    linear: Any  # (p,), and its gradient
    pull: Any  # (p,), the gradient of the rows that are not nearest
    metric: Any  # (p, p), or None if every row is near
    core: Any  # in place of 1, the bound within which the nearest rows steer well


class Model(Pytree):
    """Data and priors. With a pilot, β moves on its marginal posterior; without, by data augmentation."""

    X: Any  # (n, p)
    y: Any  # (n,)
    tau: Any
    prior: Prior
    scale: Scale
    outcome: Continuous = Continuous()
    weights: Any = None  # (n,), multiplying each row's loss; zero removes the row
    groups: Groups | None = None
    pilot: Pilot | None = None
    screen: Screen | None = None
    adapt: Any = 0  # sweeps during which the marginal move tunes its step size
    free: int = static(default=0)  # leading coefficients with a flat prior
    joint: bool = static(default=False)  # add a move of all coefficients to slope-by-slope samplers

    @property
    def rows(self) -> Any:
        """The number of rows that count."""
        return len(self.y) if self.weights is None else total((self.weights > 0).astype(self.y.dtype))

    def weigh(self, values: Array) -> Array:
        """Multiply each row by its weight."""
        return values if self.weights is None else values * self.weights


class State(NamedTuple):
    """The state of the chain in each lane."""

    beta: Array
    sigma: Array
    hyper: Any  # the prior's own
    extra: Any  # the random intercepts, or the marginal move's tuning and last evaluation
    skipped: Array  # sweeps that kept β because its precision could not be factorised soundly
    sweep: Array  # the count so far, shared by all lanes
