"""A normal approximation to one posterior, on NumPy or JAX arrays without a lane axis.

Newton's method minimises the loss with each row blurred by the uncertainty of its own fitted
value. The fixed point is the variational normal fit, which copes with ties and rare dummies.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxqr.kernels.model import Model, Pilot
from jaxqr.priors import Normal

ROUNDS = 40


class _Round(NamedTuple):
    centre: Any
    curvature: Any  # of the loss, before dividing by σ
    sigma: Any
    blur: Any  # extra smoothing, which fades as the steps become short
    unsettled: Any


def winsorise(model: Model, centre: Any, reach: Any) -> Any:
    """y with residuals pulled in to ±reach. Near `centre`, this changes the loss by a constant."""
    fitted = model.outcome.quantile(model.X @ centre)
    inside = abs(model.y - fitted) <= reach
    return fitted.__array_namespace__().where(inside, model.y, model.y.clip(fitted - reach, fitted + reach))


def approximate(
    model: Model, start: Any = None, reach: Any = np.inf, rounds: int = ROUNDS, blur: Any = None
) -> tuple[Pilot, Any]:
    """The approximation and its σ. Residuals count for at most `reach` in σ."""
    X, y, outcome = model.X, model.y, model.outcome
    xp = X.__array_namespace__()
    weights = xp.ones_like(y) if model.weights is None else model.weights
    rows, seen = (weights > 0).sum(dtype=y.dtype), weights * outcome.informative(y)
    gram = X.T @ (X * seen[:, None])
    ridge = xp.diag(xp.diag(gram) * xp.finfo(y.dtype).eps ** 0.75 + xp.finfo(y.dtype).tiny ** 0.5)
    if start is None:
        start = xp.linalg.solve(gram + ridge, (seen * y) @ X)
    normal = model.prior if isinstance(model.prior, Normal) else Normal(0.0, 1e15)
    precision = xp.ones_like(start) / normal.sd**2

    def root_of(at: _Round) -> Any:
        matrix = (at.curvature + ridge * (xp.trace(at.curvature) / xp.trace(gram))) / at.sigma
        return xp.linalg.inv(xp.linalg.cholesky(matrix + xp.diag(precision))).T

    def scale_at(mu: Any) -> Any:
        fitted = outcome.quantile(mu)
        return model.scale.typical(rows, weights @ outcome.loss(y.clip(fitted - reach, fitted + reach), mu, model.tau))

    def improve(at: _Round) -> _Round:
        mu, spread = X @ at.centre, X @ root_of(at)
        variance = xp.einsum("np,np->n", spread, spread)
        width = xp.sqrt(variance + at.blur**2 + xp.finfo(y.dtype).tiny ** 0.5)
        slope, bend = outcome.smoothed(y, mu, model.tau, width)
        curvature = (at.curvature + X.T @ (X * (weights * bend)[:, None])) / 2  # damped: few rows may bend
        at = at._replace(curvature=curvature, sigma=scale_at(mu))
        root = root_of(at)
        whitened = ((weights * slope) @ X / at.sigma + precision * (at.centre - normal.mean)) @ root
        step = root @ whitened
        size = xp.sqrt((((X @ step) / width) ** 2).mean())  # trust the smoothing for about one width
        return at._replace(
            centre=at.centre - step / xp.maximum(size / 1.5, 1),
            blur=at.blur * xp.where(size < 1.5, 0.35, 1.2),
            unsettled=xp.maximum((whitened**2).mean() / 0.01, at.blur**2 / (0.1 * variance.mean())),
        )

    mu = X @ start
    sigma = scale_at(mu)
    spread = (seen @ xp.minimum(abs(y - mu), reach)) / seen.sum() + sigma / rows
    at = _Round(start, gram * (0.1 / spread), sigma, spread if blur is None else blur + 0 * spread, 2 + 0 * spread)
    if xp is np:
        while rounds and at.unsettled > 1:
            at, rounds = improve(at), rounds - 1
    else:
        at = lax.fori_loop(0, rounds, lambda _, value: improve(value), at)
    return Pilot(at.centre, at.curvature / at.sigma, root_of(at)), at.sigma
