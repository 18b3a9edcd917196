"""Priors for the coefficients and the scale. Hyperparameters are leaves: JAX can map over them."""

from jaxqr.priors.base import Marginal, Prior, ScaleMixture
from jaxqr.priors.bridge import Bridge
from jaxqr.priors.elastic_net import ElasticNet
from jaxqr.priors.horseshoe import Horseshoe
from jaxqr.priors.lasso import AdaptiveLasso, Lasso
from jaxqr.priors.normal import Normal
from jaxqr.priors.reciprocal import ReciprocalAdaptiveLasso, ReciprocalLasso
from jaxqr.priors.scale import InverseGamma
from jaxqr.priors.spike_and_slab import SpikeAndSlab

BY_NAME: dict[str, type[Prior]] = {
    "normal": Normal,
    "lasso": Lasso,
    "adaptive_lasso": AdaptiveLasso,
    "bridge": Bridge,
    "elastic_net": ElasticNet,
    "horseshoe": Horseshoe,
    "reciprocal_lasso": ReciprocalLasso,
    "reciprocal_adaptive_lasso": ReciprocalAdaptiveLasso,
    "spike_and_slab": SpikeAndSlab,
}

__all__ = [
    "BY_NAME",
    "AdaptiveLasso",
    "Bridge",
    "ElasticNet",
    "Horseshoe",
    "InverseGamma",
    "Lasso",
    "Marginal",
    "Normal",
    "Prior",
    "ReciprocalAdaptiveLasso",
    "ReciprocalLasso",
    "ScaleMixture",
    "SpikeAndSlab",
]
