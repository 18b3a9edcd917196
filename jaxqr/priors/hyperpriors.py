"""Integrating a hyperparameter out of a prior's density, on the host."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jaxqr.core.axes import Numeric

REACH = 60.0  # the first grid spans exp(±REACH), which holds any slope's size in any units
NODES = 48
NEGLIGIBLE = 18.0  # below the peak of the log integrand, where it adds under 1e-7 of the whole
FINE_ENOUGH = 0.6  # of a grid's span that the integrand fills; the rule's error is then under 1e-3
MOST_ZOOMS = 8


def log_gamma_density(value: Numeric, shape: Numeric, rate: Numeric) -> Numeric:
    """The log density of Gamma(shape, rate)."""
    return shape * np.log(rate) - special.gammaln(shape) + (shape - 1) * np.log(value) - rate * value


def log_gamma_mean(power: Numeric, decay: Numeric, shape: Numeric, rate: Numeric) -> Numeric:
    """log E[h^power·exp(-decay·h)] for h ~ Gamma(shape, rate)."""
    ratio = special.gammaln(shape + power) - special.gammaln(shape)
    return ratio + shape * np.log(rate) - (shape + power) * np.log(rate + decay)


def log_integral(log_integrand: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """log ∫ exp(log_integrand(h)) dh over h > 0, for an array of integrands that each have one peak.

    It is the trapezoid rule in log h. Many slopes make a narrow peak, so each grid zooms in on its own.
    """
    low, high = np.full(shape, -REACH), np.full(shape, REACH)
    for _ in range(MOST_ZOOMS):
        nodes, step = np.linspace(low, high, NODES, retstep=True)
        values = np.array([log_integrand(np.exp(node)) + node for node in nodes])
        matters = values >= values.max(0) - NEGLIGIBLE
        if matters.mean(0).min() > FINE_ENOUGH:
            break
        low, high = low + step * (matters.argmax(0) - 1), high - step * (matters[::-1].argmax(0) - 1)
    return np.asarray(special.logsumexp(values, 0) + np.log(step))
