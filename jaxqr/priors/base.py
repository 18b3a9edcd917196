"""The contract between priors and the sweep, and the two usual ways to meet it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise, Shape
from jaxqr.core.products import once
from jaxqr.core.pytree import Pytree

Number = Any  # a float, or an array or tracer when JAX maps over a hyperparameter


def require(owner: object, *names: str, positive: bool = True, per_term: bool = False) -> None:
    """Refuse hyperparameters that are not finite numbers, or not positive. Tracers pass."""
    for name in names:
        value, label = getattr(owner, name), f"{type(owner).__name__}: {name}"
        if isinstance(value, jax.core.Tracer):
            continue
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or (array.ndim > 1 and per_term):
            raise TypeError(f"{label} must be a number, not {value!r}")
        if not np.all(np.isfinite(array) & ((array > 0) | (not positive))):
            raise ValueError(f"{label} must be finite{' and positive' * positive}, not {value!r}")
        if isinstance(value, list | tuple):  # JAX would take these for several leaves
            object.__setattr__(owner, name, array.astype(float))


class Prior(Pytree):
    """A prior for the slopes. Arrays are (slopes, lanes) or (lanes,); `hyper` is its own state."""

    @property
    def moves_jointly(self) -> bool:
        """Whether the prior is normal given its own variables, so that a sweep factorises a matrix."""
        return True

    def init(self, beta: Array) -> Any:
        """The starting value of `hyper`."""
        return ()

    def update(self, rng: Noise, hyper: Any, block: Block) -> Any:
        """Redraw `hyper`, move the block's coefficients, and return the new `hyper`."""
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        """Independent draws, as (draws, slopes). It is optional: only `Fit.prior` needs it."""
        raise NotImplementedError

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        """The log density of each row of slopes, with `hyper` integrated out. Only `Fit.log_prior` needs it."""
        raise NotImplementedError


class ScaleMixture(Prior):
    """A prior under which β_j ~ N(0, s_j) given latent variances. Define `precision`."""

    def precision(self, rng: Noise, hyper: Any, beta: Array) -> tuple[Any, Array]:
        """Draw `hyper` and 1/s given β."""
        raise NotImplementedError

    def update(self, rng: Noise, hyper: Any, block: Block) -> Any:
        hyper, precision = self.precision(rng, hyper, block.slopes)
        block.draw(precision)
        return hyper


class Marginal(Prior):
    """A prior that can be evaluated and sampled, slope by slope.

    Define `log_density` and `draw`. Each slope gets Metropolis proposals from the likelihood,
    from the prior and from its mirror image, so no mixture representation is needed.
    """

    @property
    def moves_jointly(self) -> bool:
        return False

    def log_density(self, beta: Array, hyper: Any) -> Array:
        """The log density of each slope, up to a term that is free of β."""
        raise NotImplementedError

    def draw(self, rng: Noise, shape: Shape, hyper: Any) -> Array:
        """Independent draws from the prior. NaN stands for no proposal."""
        raise NotImplementedError

    def refresh(self, rng: Noise, hyper: Any, beta: Array) -> Any:
        """Draw `hyper` given β. The slopes share it: one value in each lane."""
        return hyper

    def update(self, rng: Noise, hyper: Any, block: Block) -> Any:
        hyper = self.refresh(rng, hyper, block.slopes)
        count, lanes = shape = block.slopes.shape

        def move(inputs: tuple[Array, ...], beta: Array, mean: Array, precision: Array) -> Array:
            normals, slack, from_prior, coin = inputs

            def by_likelihood(k: int, old: Array) -> Array:
                new = mean + normals[k] / jnp.sqrt(precision)
                gain = self.log_density(new, hyper) - self.log_density(old, hyper)
                return once(jnp.where(gain > -slack[k], new, old))

            beta = by_likelihood(0, beta)
            new = jnp.where(coin < 0.25, -beta, from_prior)
            gain = jnp.where(coin < 0.25, self.log_density(new, hyper) - self.log_density(beta, hyper), 0)
            gain -= precision * (new - beta) * (new + beta - 2 * mean) / 2
            return by_likelihood(1, once(jnp.where(gain > -slack[2], new, beta)))  # a palindrome is reversible

        normals, slack = rng.normal((count, 2, lanes)), rng.exponential((count, 3, lanes))
        block.scan(move, (normals, slack, self.draw(rng, shape, hyper), rng.uniform(shape)))
        if block.joint:
            block.propose(lambda beta: self.log_density(beta, hyper))
        return hyper
