"""The normal prior."""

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
    A bare `Normal()` is that weak default when `fit` calibrates the scale, and N(0, 10²) otherwise.
    """

    mean: Number = _Unstated(0.0)
    sd: Number = _Unstated(10.0)

    def __post_init__(self) -> None:
        if not self.by_name:
            require(self, "mean", positive=False, per_term=True)
            require(self, "sd", per_term=True)
            return
        for name, pair in self.mean.items():
            values = np.asarray(pair)
            if values.shape != (2,) or values.dtype.kind not in "iuf" or not np.isfinite(values).all() or pair[1] <= 0:
                raise ValueError(f"Normal: {name!r} needs a finite mean and a positive sd, not {pair!r}")
        if self.sd != Normal.sd:
            raise ValueError("Normal: with terms by name, give each sd beside its mean")
        object.__setattr__(self, "mean", {name: tuple(map(float, pair)) for name, pair in self.mean.items()})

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
