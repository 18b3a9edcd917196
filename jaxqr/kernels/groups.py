"""Random intercepts inside the Gibbs step, at a cost linear in rows and groups."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.products import inner, times
from jaxqr.core.variates import half_cauchy_precision
from jaxqr.kernels.model import Groups


class Effects(NamedTuple):
    """The groups' intercepts and their precision 1/φ."""

    values: Array
    precision: Array


def init(groups: Groups, like: Array) -> Effects:
    """No effects yet, and a variance at the prior's scale."""
    return Effects(jnp.zeros((groups.count, *like.shape), like.dtype), jnp.ones_like(like) / groups.scale**2)


def integrate_out(
    groups: Groups, effects: Effects, X: Array, o: Array, errors: Array
) -> tuple[Array, Array, Callable[[Noise, Array], Effects]]:
    """The regression for β with the intercepts integrated out, and how to redraw them after β moves.

    Subtracting the share 1 - √(1/(1 + φΣo)) of each group's weighted mean makes its rows independent.
    """
    index = groups.index[:, 0]

    def by_group(values: Array) -> Array:
        return jax.ops.segment_sum(values, index, groups.count)

    errors = errors + effects.values[index]
    mass = by_group(o)
    divisor = jnp.where(mass > 0, mass, 1)
    mean_x, mean_error = by_group(X * o[:, None]) / divisor[:, None], by_group(o * errors) / divisor
    combined = mass + effects.precision
    share = 1 - jnp.sqrt(effects.precision / combined)

    def redraw(rng: Noise, step: Array) -> Effects:
        pull = mass * (mean_error - times(mean_x, step))
        values = pull / combined + rng.normal(mass.shape) / jnp.sqrt(combined)
        precision = half_cauchy_precision(rng, groups.scale, groups.count, inner(values, values), effects.precision)
        # Stretch the intercepts and √φ together. Without this, a small φ would hardly move.
        curvature = inner(mass * values, values)
        stretch = inner(pull, values) / curvature + rng.normal(curvature.shape) / jnp.sqrt(curvature)
        spread = precision * groups.scale**2
        stretch = jnp.where(rng.uniform(spread.shape) * (spread + stretch**2) < spread + 1, stretch, 1)
        return Effects(values * stretch, precision / stretch**2)

    centred_x = X - (share[:, None] * mean_x)[index]
    return centred_x, errors - (share * mean_error)[index], redraw
