"""A normal approximation to one posterior, on NumPy or JAX arrays without a lane axis.

Newton's method minimises the loss with each row blurred by the uncertainty of its own fitted
value. The fixed point is the variational normal fit, which copes with ties and rare dummies.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxqr.kernels.model import Model, Pilot
from jaxqr.priors import Normal

TRACED_ROUNDS, MOST_ROUNDS = 40, 150


class Estimate(NamedTuple):
    """The state of the iteration."""

    centre: Any
    curvature: Any  # of the loss, before dividing by σ
    sigma: Any
    root: Any
    blur: Any  # extra smoothing, which fades as the steps become short
    unsettled: Any

    @property
    def pilot(self) -> Pilot:
        """What the marginal moves need."""
        return Pilot(self.centre, self.curvature / self.sigma, self.root)


def approximate(
    model: Model, guess: Estimate | None = None, reach: Callable[[Any], Any] | None = None
) -> Estimate:
    """Iterate from `guess` or from least squares. In σ, residuals count for at most `reach(residuals)`."""
    X, y, outcome = model.X, model.y, model.outcome
    xp, limits = X.__array_namespace__(), np.finfo(y.dtype)
    weights = xp.ones_like(y) if model.weights is None else model.weights
    rows, seen = (weights > 0).sum(dtype=y.dtype), weights * outcome.informative(y)
    squares, tiny = xp.einsum("np,np->p", X, X) / rows, limits.tiny**0.25
    squares = xp.where(squares > 0, squares, 1)
    weak = Normal().replace(sd=100 * xp.sqrt((y @ y / rows + tiny) / squares))
    normal = model.prior if isinstance(model.prior, Normal) else weak
    precision = xp.ones_like(squares) / normal.sd**2

    def ridged(matrix: Any) -> Any:
        return matrix + xp.diag(squares * (xp.trace(matrix) / squares.sum() * limits.eps**0.75 + tiny))

    def root_of(curvature: Any, sigma: Any) -> Any:
        return xp.linalg.inv(xp.linalg.cholesky(ridged(curvature) / sigma + xp.diag(precision))).T

    def scale_at(mu: Any) -> Any:
        near = y
        if reach is not None:
            fitted = outcome.quantile(mu)
            most = reach(y - fitted)
            near = y.clip(fitted - most, fitted + most)
        return model.scale.typical(rows, weights @ outcome.loss(near, mu, model.tau))

    def improve(at: Estimate) -> Estimate:
        mu, spread = X @ at.centre, X @ at.root
        variance = xp.einsum("np,np->n", spread, spread)
        width = xp.sqrt(variance + at.blur**2 + tiny**2)
        slope, bend = outcome.smoothed(y, mu, model.tau, width)
        bent = X * xp.sqrt(weights * bend)[:, None]
        curvature, sigma = (at.curvature + bent.T @ bent) / 2, scale_at(mu)  # damped: few rows may bend
        root = root_of(curvature, sigma)
        whitened = ((weights * slope) @ X / sigma + precision * (at.centre - normal.mean)) @ root
        step = root @ whitened
        size = xp.sqrt((((X @ step) / width) ** 2).mean())  # trust the smoothing for about one width
        blur = at.blur * xp.where(size < 1.5, 0.35, 1.2)
        unsettled = xp.maximum((whitened**2).mean() / 0.1, at.blur**2 / variance.mean())
        return Estimate(at.centre - step / xp.maximum(size / 1.5, 1), curvature, sigma, root, blur, unsettled)

    if guess is None:
        gram = X.T @ (X * seen[:, None])
        start = xp.linalg.solve(ridged(gram), (seen * y) @ X)
        sigma = scale_at(X @ start)
        blur = 2 * sigma / xp.sqrt(model.tau * (1 - model.tau))
        guess = Estimate(start, gram * (0.2 / blur), sigma, root_of(gram * (0.2 / blur), sigma), blur, blur)
    if xp is not np:
        return lax.fori_loop(0, TRACED_ROUNDS, lambda _, at: improve(at), guess)
    for _ in range(MOST_ROUNDS):
        guess = improve(guess)
        if guess.unsettled <= 1:
            break
    return guess
