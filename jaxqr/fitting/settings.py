"""The arguments of `fit` that define the posterior and the chains."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxqr.spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Spec):
    """A spec, with its levels and the length of its chains."""

    levels: np.ndarray
    chains: int
    draws: int
    warmup: int
    thin: int | None
    seed: int

    @property
    def sweeps(self) -> int:
        """Of a chain that converges at once."""
        return self.warmup + self.draws * (self.thin or 1)


class Chosen(NamedTuple):
    """What the builder chose from the data at one level."""

    unit: float  # of y, for a shrinkage prior
    weak_sd: float  # of the default prior, in working units
    rate: float | None  # σ*, in the units of y; None for a textbook posterior
    term_scales: Sequence[float] = ()  # of the prior on each term's sd, in the units of y
    unidentified: Sequence[str] = ()  # coefficients to which the data set no limit
    freedom: Sequence[float] = ()  # the effective degrees of freedom of each calibrated smooth
    noise: Sequence[Any] | None = None  # the fields of the errors' `Noise`, if groups were imputed
    error: Sequence[float] | float = 0.0  # then also each coefficient's Monte Carlo error from the imputations
