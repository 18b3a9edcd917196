"""What a prior may ask of the likelihood when it updates the coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.axes import ColumnLanes, Lanes, Tree
from jaxqr.core.noise import Noise
from jaxqr.core.products import is_written_out, once, short_loop, total
from jaxqr.core.pytree import select

# (inputs for one slope, its value, the likelihood's mean and precision for it) -> its new value
Move = Callable[[Tree, Lanes, Lanes, Lanes], Lanes]
Carry = tuple[ColumnLanes, Array]  # the coefficients, and the cache there


class Block(ABC):
    """The coefficients during one sweep, with moves that leave likelihood × prior invariant.

    The first `flat_columns` coefficients have a flat prior, and a prior sees only the other `slopes`.
    `cache` holds what a subclass has derived from `beta`.
    """

    cheap_steps = True  # whether `scan` may write its steps out on a GPU

    def __init__(self, rng: Noise, beta: ColumnLanes, cache: Array, flat_columns: int, joint: bool) -> None:
        self.rng, self.beta, self.cache, self.flat_columns, self.joint = rng, beta, cache, flat_columns, joint

    @property
    def slopes(self) -> Array:
        """The coefficients that the prior governs."""
        return self.beta[self.flat_columns :]

    def draw(self, precision: ColumnLanes, mean: ColumnLanes = 0.0, constant: bool = False) -> None:
        """Move all coefficients at once, under independent normal priors on the slopes.

        `constant` promises that the precision is the same in every sweep.
        """
        self._draw(self._pad(precision), self._pad(mean), constant)

    def propose(self, log_factor: Callable[[Array], Array], precision: ColumnLanes | None = None) -> None:
        """Move all coefficients at once by the likelihood, and accept by each slope's prior factor.

        With a `precision`, the proposal has those normal priors too, and the factor is the rest of the prior.
        """
        old, before = (self.beta, self.cache), log_factor(self.slopes)
        self.draw(0.0 if precision is None else precision, constant=precision is None)
        gain = total(log_factor(self.slopes) - before)
        accept = (-self.rng.exponential(gain.shape) < gain) & (gain < jnp.inf)  # rounding can land on a prior's pole
        self.beta, self.cache = select(accept, (self.beta, self.cache), old)

    def jump(self, slopes: ColumnLanes) -> Array:
        """Accept by the likelihood a proposal that is reversible under the prior. Returns the lanes that moved."""
        beta = jnp.concatenate([self.beta[: self.flat_columns], slopes])
        gain, cache = self._compare(beta)
        accept = once(gain + self.rng.exponential(gain.shape)) > 0
        self.beta, self.cache = select(accept, (beta, cache), (self.beta, self.cache))
        return accept

    def scan(self, move: Move, inputs: Tree) -> None:
        """Apply `move`, which must be reversible, to each slope in turn with its row of `inputs`."""
        step = self._coordinate_step()
        carry, written_out = (self.beta, self.cache), self.cheap_steps and is_written_out(len(self.beta))
        if self.flat_columns:
            normals = self.rng.normal(self.beta[: self.flat_columns].shape)

            def flat(j: Array, carry: Carry) -> Carry:
                return step(j, *carry, lambda _, mean, precision: mean + normals[j] / jnp.sqrt(precision))

            carry = short_loop(self.flat_columns, flat, carry, written_out)

        def shrunk(j: Array, carry: Carry) -> Carry:
            row = jax.tree.map(lambda values: values[j], inputs)
            return step(j + self.flat_columns, *carry, lambda *arguments: move(row, *arguments))

        self.beta, self.cache = short_loop(len(self.slopes), shrunk, carry, written_out)

    def zero(self, where: ColumnLanes) -> None:
        """Round to exactly zero the slopes that an enormous prior precision has held there."""
        self.beta = jnp.where(self._pad(where) > 0, 0, self.beta)

    def _pad(self, values: ColumnLanes) -> Array:
        values = jnp.broadcast_to(values, self.slopes.shape).astype(self.beta.dtype)
        return jnp.pad(values, ((self.flat_columns, 0), (0, 0)))

    @abstractmethod
    def _compare(self, beta: ColumnLanes) -> tuple[Lanes, Array]:
        """The gain in log likelihood at `beta`, and the cache there."""

    @abstractmethod
    def _draw(self, precision: ColumnLanes, mean: ColumnLanes, constant: bool) -> None: ...

    @abstractmethod
    def _coordinate_step(self) -> Callable[..., Carry]:
        """A function (j, beta, cache, move) -> (beta, cache)."""
