"""The normal prior."""

import math
import numbers
from collections.abc import Mapping

import numpy as np

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise
from jaxqr.priors.base import Number, Prior, require


class _Unstated(float):
    """A default, which can be told from the same number given by a user."""


class Normal(Prior):
    """β_j ~ N(mean, sd²) in the data's units, intercept included. Each is a number or one per term.

    `Normal({"income": (0.5, 0.02)})` gives means and sds by name, and other terms keep the weak default.
    A factor's name stands for each of its columns that is not named itself.
    A bare `Normal()` is that weak default when `fit` calibrates the scale, and N(0, 10²) otherwise.
    """

    mean: Number = _Unstated(0.0)
    sd: Number = _Unstated(10.0)

    def __post_init__(self) -> None:
        if self.by_name:
            if not np.array_equal(self.sd, Normal.sd):
                raise ValueError("Normal: with terms by name, give each sd beside its mean")
            object.__setattr__(self, "mean", {name: _mean_and_sd(name, pair) for name, pair in self.mean.items()})
            return
        if any(isinstance(key, str) for value in (self.mean, self.sd) for key in getattr(value, "keys", list)()):
            raise TypeError("Normal: to state a prior by name, give one dict such as {'income': (mean, sd)}")
        require(self, "mean", positive=False, per_term=True)
        require(self, "sd", per_term=True)

    @property
    def by_name(self) -> bool:
        """Whether `mean` maps terms to their means and sds."""
        return isinstance(self.mean, Mapping)

    @property
    def bare(self) -> bool:
        """Whether the user stated nothing."""
        return isinstance(self.mean, _Unstated) and isinstance(self.sd, _Unstated)

    def __repr__(self) -> str:
        return f"Normal({self.mean!r})" if self.by_name else f"Normal(mean={self.mean!r}, sd={self.sd!r})"

    def update(self, rng: Noise, hyper: object, block: Block) -> object:
        block.draw(1 / self.sd**2, self.mean, constant=True)
        return hyper

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        return rng.normal(self.mean, self.sd, (draws, slopes))

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        return -np.sum(((beta - self.mean) / self.sd) ** 2 / 2 + np.log(self.sd * np.sqrt(2 * np.pi)), 1)


def _mean_and_sd(name: object, pair: Number) -> tuple[float, float]:
    if not isinstance(name, str):
        raise TypeError(f"Normal: each key must be the name of one term, not {name!r}")
    values = np.array(pair, object).ravel().tolist()
    if len(values) != 2 or not all(isinstance(v, numbers.Real) and math.isfinite(v) for v in values) or values[1] <= 0:
        raise ValueError(f"Normal: {name!r} needs a finite mean and a positive sd, not {pair!r}")
    return float(values[0]), float(values[1])
