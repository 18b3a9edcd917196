"""What a prior may ask of the likelihood when it updates the coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.axes import ColumnLanes, Lanes, Tree
from jaxqr.core.noise import Noise
from jaxqr.core.products import is_written_out, once, short_loop, total, with_row
from jaxqr.core.pytree import select

# (inputs for one slope, its value, the likelihood's mean and precision for it) -> its new value
Move = Callable[[Tree, Lanes, Lanes, Lanes], Lanes]
LatentMove = Callable[[Tree, Lanes, Lanes, Lanes], tuple[Lanes, Tree]]
Carry = tuple[ColumnLanes, Array]  # the coefficients, and the cache there


class Block(ABC):
    """The coefficients during one sweep, with moves that leave likelihood × prior invariant.

    The first `flat_columns` coefficients have a flat prior, and a prior sees only the other `slopes`.
    `cache` holds what a subclass has derived from `beta`.
    """

    cheap_steps = True  # whether `scan` may write its steps out on a GPU
    scans_quickly = False  # whether a scan of many slopes costs far less than a draw of them all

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

    def draw_freest(self, precision: ColumnLanes) -> None:
        """As `draw`, but it may hold the slopes that their priors pin down. They need a scan in the same sweep."""
        self.draw(precision)

    def propose(self, log_factor: Callable[[Array], Array], precision: ColumnLanes | None = None) -> None:
        """Move all coefficients at once by the likelihood, and accept by each slope's prior factor.

        With a `precision`, the proposal has those normal priors too, and the factor is the rest of the prior.
        """
        old, before = (self.beta, self.cache), log_factor(self.slopes)
        self.draw(0.0 if precision is None else precision, constant=precision is None)
        gain = total(log_factor(self.slopes) - before)
        accept = (-self.rng.exponential(gain.shape) < gain) & (gain < jnp.inf)  # rounding can land on a prior's pole
        self.beta, self.cache = select(accept, (self.beta, self.cache), old)

    def jump(self, slopes: ColumnLanes, log_ratio: Lanes = 0.0) -> Array:
        """Accept by the likelihood a proposal whose Hastings ratio under the prior alone is exp(`log_ratio`).

        Returns the lanes that moved.
        """
        beta = jnp.concatenate([self.beta[: self.flat_columns], slopes])
        gain, cache = self._compare(beta)
        accept = once(gain + log_ratio + self.rng.exponential(gain.shape)) > 0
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

        self.beta, self.cache = carry
        self._scan_slopes(step, lambda *arguments: (move(*arguments), None), inputs, None, written_out)

    def scan_with_latent(self, move: LatentMove, inputs: Tree) -> Array:
        """A scan of the slopes alone, by a `move` that also redraws a variable of each slope's, which is returned."""
        return jnp.asarray(self._scan_slopes(self._coordinate_step(), move, inputs, jnp.zeros_like(self.slopes), False))

    def zero(self, where: ColumnLanes) -> None:
        """Round to exactly zero the slopes that an enormous prior precision has held there."""
        self.beta = jnp.where(self._pad(where) > 0, 0, self.beta)

    def _scan_slopes(
        self, step: Callable[..., Carry], move: LatentMove, inputs: Tree, latent: Tree, written_out: bool
    ) -> Tree:
        def shrunk(j: Array, carry: tuple[Carry, Tree]) -> tuple[Carry, Tree]:
            row, drawn = jax.tree.map(lambda values: values[j], inputs), list[Tree]()

            def slope(*arguments: Array) -> Tree:
                drawn.extend(move(row, *arguments))
                return drawn[0]

            moved = step(j + self.flat_columns, *carry[0], slope)
            return moved, jax.tree.map(lambda values, new: with_row(values, j, new), carry[1], drawn[1])

        start = (self.beta, self.cache), latent
        (self.beta, self.cache), latent = short_loop(len(self.slopes), shrunk, start, written_out)
        return latent

    def _pad(self, values: ColumnLanes) -> Array:
        values = jnp.broadcast_to(values, self.slopes.shape).astype(self.beta.dtype)
        return jnp.pad(values, ((self.flat_columns, 0), (0, 0)))

    @abstractmethod
    def information(self) -> ColumnLanes:
        """Roughly the likelihood's precision for each slope, given the others. It does not depend on β."""

    @abstractmethod
    def _compare(self, beta: ColumnLanes) -> tuple[Lanes, Array]:
        """The gain in log likelihood at `beta`, and the cache there."""

    @abstractmethod
    def _draw(self, precision: ColumnLanes, mean: ColumnLanes, constant: bool) -> None: ...

    @abstractmethod
    def _coordinate_step(self) -> Callable[..., Carry]:
        """A function (j, beta, cache, move) -> (beta, cache)."""
