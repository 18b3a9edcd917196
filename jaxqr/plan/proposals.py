"""Independent proposals around a pilot, and their weights: the posterior's density over their own.

A point z stands for β = centre + root·z. No proposal waits for another, so a matrix product weighs many at once.
"""

from typing import NamedTuple

import numpy as np

from jaxqr import runner
from jaxqr.kernels.model import Model
from jaxqr.outcomes import Binary
from jaxqr.plan.algebra import row_variances, squared_lengths, times
from jaxqr.plan.points import Batch
from jaxqr.plan.rises import BinaryLoss, CheckLoss
from jaxqr.plan.sparse import Factors
from jaxqr.priors import InverseGamma, Normal

EXPOSED_ROWS = 16  # of most leverage, whose fitted values are the likeliest to have heavy tails


class Points(NamedTuple):
    """Some values of z, along the first axis."""

    z: np.ndarray
    log_weight: np.ndarray
    rise: np.ndarray  # of the loss from the centre, over σ there


def can_weigh(model: Model) -> bool:
    """Whether it has a pilot, a normal prior, and a loss that is quick to sum on this device."""
    if model.pilot is None or type(model.prior) is not Normal or not model.outcome.convex:
        return False
    return model.outcome.has_check_loss or (type(model.outcome) is Binary and runner.on_cpu())


class Proposals:
    """For a model without lanes."""

    def __init__(self, model: Model, centre: np.ndarray, root: np.ndarray, factors: Factors | None) -> None:
        assert isinstance(model.prior, Normal)
        self.centre, self.root, self.is_screened = centre, root, model.outcome.has_check_loss
        mu = times(model.X, centre) + (0 if model.offset is None else model.offset)
        self._sigma = model.scale.typical(model.rows, model.weigh(model.outcome.loss(model.y, mu, model.tau)).sum())
        self._shape = model.scale.a + model.rows if isinstance(model.scale, InverseGamma) else None  # of σ's law
        self._prior_gradient = ((centre - model.prior.mean) / model.prior.sd**2) @ root
        self._prior_root = (root.T / model.prior.sd).T.astype(np.float32)
        variances = np.where(model.weigh(np.ones(len(mu))) > 0, row_variances(model.X, root), 0)
        count = min(EXPOSED_ROWS, len(root))
        self.exposed_rows = model.X[np.argpartition(variances, -count)[-count:]]
        self.rise: CheckLoss | BinaryLoss
        if self.is_screened:
            self.rise = CheckLoss(model, root, mu, variances, self._sigma, factors)
        else:
            self.rise = BinaryLoss(model, root, mu)

    def weighed(self, batch: Batch) -> Points:
        """The points with their weights, up to a factor. An unknown σ is integrated out."""
        rise = self.rise(batch)
        log_likelihood = -rise if self._shape is None else -self._shape * np.log1p(rise / self._shape)
        log_prior = -(batch.z @ self._prior_gradient) - squared_lengths((self._prior_root @ batch.columns[:-1]).T) / 2
        return Points(batch.z, log_likelihood + log_prior - batch.log_density, rise)

    def sigmas(self, rng: np.random.Generator, rise: np.ndarray) -> np.ndarray:
        """A draw of σ at each point."""
        if self._shape is None:
            return np.full(rise.shape, self._sigma)
        return np.asarray(self._sigma * (self._shape + rise) / rng.standard_gamma(self._shape, rise.shape))
