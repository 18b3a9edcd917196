"""A normal approximation to one posterior, on NumPy or JAX arrays without a lane axis.

Newton's method minimises the loss with each row blurred by the uncertainty of its own fitted
value. The fixed point is the variational normal fit, which copes with ties and rare dummies.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxqr.kernels.model import Model, Pilot
from jaxqr.outcomes import Censored, Continuous
from jaxqr.priors import Normal

TRACED_ROUNDS, MOST_ROUNDS = 40, 150


class Estimate(NamedTuple):
    """The state of the iteration."""

    centre: Any
    curvature: Any  # of the loss, before dividing by σ
    sigma: Any
    root: Any
    blur: Any  # extra smoothing, which fades as the steps become short
    tau: Any  # the level reached so far
    unsettled: Any

    @property
    def pilot(self) -> Pilot:
        """What the marginal moves need."""
        return Pilot(self.centre, self.curvature / self.sigma, self.root)

    def rescaled(self, factor: float) -> "Estimate":
        """The same estimate for y / factor."""
        lengths = {name: getattr(self, name) / factor for name in ("centre", "sigma", "root", "blur")}
        return self._replace(curvature=self.curvature * factor, **lengths)


def approximate(model: Model, guess: Estimate | None = None, reach: Callable[[Any], Any] | None = None) -> Estimate:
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

    def scale_at(mu: Any, tau: Any) -> Any:
        near = y
        if reach is not None:
            fitted = outcome.quantile(mu)
            most = reach(y - fitted)
            near = y.clip(fitted - most, fitted + most)
        return model.scale.typical(rows, weights @ outcome.loss(near, mu, tau))

    def improve(at: Estimate) -> Estimate:
        mu, spread = X @ at.centre, X @ at.root
        variance = xp.einsum("np,np->n", spread, spread)
        width = xp.sqrt(variance + at.blur**2 + tiny**2)
        slope, bend = outcome.smoothed(y, mu, at.tau, width)
        bent = X * xp.sqrt(weights * bend)[:, None]
        curvature, sigma = (at.curvature + bent.T @ bent) / 2, scale_at(mu, at.tau)  # damped: few rows may bend
        root = root_of(curvature, sigma)
        whitened = ((weights * slope) @ X / sigma + precision * (at.centre - normal.mean)) @ root
        step = root @ whitened
        size = xp.sqrt((((X @ step) / width) ** 2).mean())  # trust the smoothing for about one width
        blur = at.blur * xp.where(size < 1.5, 0.35, 1.2)
        unsettled = xp.maximum((whitened**2).mean() / 0.1, at.blur**2 / variance.mean())
        stride = xp.where(size < 1.5, 0.2 * at.tau * (1 - at.tau), 0)
        tau = xp.clip(model.tau, at.tau - stride, at.tau + stride)
        blur = xp.where(tau == at.tau, blur, xp.maximum(blur, 0.3 * sigma))
        centre = at.centre - step / xp.maximum(size / 1.5, 1)
        return Estimate(centre, curvature, sigma, root, blur, tau, unsettled + 2 * (at.tau != model.tau))

    if guess is None:
        gram = X.T @ (X * seen[:, None])
        start, constant = xp.linalg.solve(ridged(gram), xp.stack([seen * y @ X, seen @ X], 1)).T
        tau, density = model.tau, 0.2
        if type(outcome) is Continuous:  # an outer level is many short steps from the mean
            start, density = start + constant * xp.quantile(y - X @ start, tau), 0.4 * xp.sqrt(tau * (1 - tau))
        if isinstance(outcome, Censored):  # the loss is flat beyond the limits: walk there from a level that is seen
            tau = (1 + (y <= outcome.limits[0]).mean(dtype=y.dtype) - (y >= outcome.limits[1]).mean(dtype=y.dtype)) / 2
        sigma = scale_at(X @ start, tau)
        blur = 2 * sigma / xp.sqrt(tau * (1 - tau))
        curvature = gram * (density / blur)
        guess = Estimate(start, curvature, sigma, root_of(curvature, sigma), blur, tau, blur)
    if xp is not np:
        return lax.fori_loop(
            0, MOST_ROUNDS if isinstance(outcome, Censored) else TRACED_ROUNDS, lambda _, at: improve(at), guess
        )
    for _ in range(MOST_ROUNDS):
        guess = improve(guess)
        if guess.unsettled <= 1:
            break
    return guess
