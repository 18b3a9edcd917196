"""What a prior may ask of the likelihood when it updates the coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.products import short_loop, total
from jaxqr.core.pytree import select

# (inputs for one slope, its value, the likelihood's mean and precision for it) -> its new value
Move = Callable[[Any, Array, Array, Array], Array]


class Block(ABC):
    """The coefficients during one sweep, with moves that leave likelihood × prior invariant.

    The first `free` coefficients have a flat prior, and a prior sees only the other `slopes`.
    `cache` holds what a subclass has derived from `beta`.
    """

    def __init__(self, rng: Noise, beta: Array, cache: Any, free: int, joint: bool) -> None:
        self.rng, self.beta, self.cache, self.free, self.joint = rng, beta, cache, free, joint

    @property
    def slopes(self) -> Array:
        """The coefficients that the prior governs."""
        return self.beta[self.free :]

    def draw(self, precision: Any, mean: Any = 0.0, constant: bool = False) -> None:
        """Move all coefficients at once, under independent normal priors on the slopes.

        `constant` promises that the precision is the same in every sweep.
        """
        self._draw(self._pad(precision), self._pad(mean), constant)

    def propose(self, log_prior: Callable[[Array], Array]) -> None:
        """Move all coefficients at once by the likelihood, and accept by the prior."""
        old, before = (self.beta, self.cache), log_prior(self.slopes)
        self.draw(0.0, constant=True)
        gain = total(log_prior(self.slopes) - before)
        accept = -self.rng.exponential(gain.shape) < gain
        self.beta, self.cache = select(accept, (self.beta, self.cache), old)

    def scan(self, move: Move, inputs: Any) -> None:
        """Apply `move`, which must be reversible, to each slope in turn with its row of `inputs`."""
        step = self._coordinate_step()
        carry = self.beta, self.cache
        if self.free:
            normals = self.rng.normal(self.beta[: self.free].shape)

            def flat(j: Array, carry: Any) -> Any:
                return step(j, *carry, lambda _, mean, precision: mean + normals[j] / jnp.sqrt(precision))

            carry = short_loop(self.free, flat, carry)

        def shrunk(j: Array, carry: Any) -> Any:
            row = jax.tree.map(lambda values: values[j], inputs)
            return step(j + self.free, *carry, lambda *arguments: move(row, *arguments))

        self.beta, self.cache = short_loop(len(self.slopes), shrunk, carry)

    def zero(self, where: Array) -> None:
        """Round to exactly zero the slopes that an enormous prior precision has held there."""
        self.beta = jnp.where(self._pad(where) > 0, 0, self.beta)

    def _pad(self, values: Any) -> Array:
        values = jnp.broadcast_to(values, self.slopes.shape).astype(self.beta.dtype)
        return jnp.pad(values, ((self.free, 0), (0, 0)))

    @abstractmethod
    def _draw(self, precision: Array, mean: Array, constant: bool) -> None: ...

    @abstractmethod
    def _coordinate_step(self) -> Callable[..., tuple[Array, Any]]:
        """A function (j, beta, cache, move) -> (beta, cache)."""
