"""What draws a fit's coefficients: chains, or independent draws where their law is known to be normal."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxqr.core.axes import Draws
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.settings import Settings
from jaxqr.plan.build import Plan


class Independent:
    """It runs as `Chains` do, and compiles nothing."""

    work = skipped = 0.0

    def __init__(self, plans: Sequence[Plan], copies: int, seed: int) -> None:
        self._plans, self._copies, self._rng = plans, copies, np.random.default_rng(seed)

    def run(self, draws: int, thin: int) -> Draws:
        """So many draws for each copy."""
        beta = [plan.normal_draws(self._rng, (self._copies, draws)) for plan in self._plans]
        sigma = [plan.calibrated.sigma * plan.restore.size for plan in self._plans if plan.calibrated]
        return {"beta": np.stack(beta, 2), "sigma": np.tile(sigma, (self._copies, draws, 1))}


Sampler = Chains | Independent


def start(
    plans: Sequence[Plan], copies: int, width: int, settings: Settings, count: Callable[[int], object]
) -> Sampler:
    """The arguments are those of `Chains`."""
    if all(plan.is_normal for plan in plans):
        return Independent(plans, copies, settings.seed)
    return Chains(plans, copies, width, settings, count)
