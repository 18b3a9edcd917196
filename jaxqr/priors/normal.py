"""The normal prior."""

from typing import Any

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise
from jaxqr.priors.base import Number, Prior, require


class Normal(Prior):
    """β_j ~ N(mean, sd²) in the data's units, intercept included. Each is a number or one per term."""

    mean: Number = 0.0
    sd: Number = 10.0

    def __post_init__(self) -> None:
        require(self, "mean", positive=False, per_term=True)
        require(self, "sd", per_term=True)

    def update(self, rng: Noise, hyper: Any, block: Block) -> Any:
        block.draw(1 / self.sd**2, self.mean, constant=True)
        return hyper
