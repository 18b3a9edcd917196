"""Each prior written again with SciPy, from its definition: a density on a grid, and a sampler."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxqr import priors

# Cells that narrow towards zero, where several priors have a pole, and one last point for an atom at zero.
EDGES = 1e-4 * np.sinh(np.linspace(-12.4, 12.4, 1801))
GRID = np.append((EDGES[1:] + EDGES[:-1]) / 2, 0.0)
B, WIDTH = np.abs(GRID[:-1])[:, None], np.diff(EDGES)[:, None]
Z_LIMIT = 4.5  # standard errors; a correct sampler passes each comparison with probability 1 - 7e-6


def nodes(law, count=400):
    """A quadrature rule for a positive law, evenly spaced in its logarithm."""
    points = np.geomspace(law.ppf(1e-9), law.isf(1e-9), count)
    weights = law.pdf(points) * points
    return points, weights / weights.sum()


def masses(density, atom=0.0):
    return np.vstack([density * WIDTH, np.broadcast_to(atom, density.shape[1])])


def shared(cells, weights):
    return (cells * weights) @ cells.T


def separate(cells, weights):
    return np.outer(cells @ weights, cells @ weights)


def gamma_law(prior):
    return stats.gamma(prior.shape, scale=1 / prior.rate)


def grid_mass(prior):
    """The prior mass of two coefficients at each pair of grid points."""
    if isinstance(prior, priors.Normal):
        return separate(masses(stats.norm(prior.mean, prior.sd).pdf(GRID[:-1, None])), np.ones(1))
    if isinstance(prior, priors.Horseshoe):
        g, weights = nodes(stats.halfcauchy(scale=prior.scale))
        half = B**2 / (2 * g**2)
        scaled = np.where(half < 500, np.exp(np.minimum(half, 500)) * special.exp1(half), 1 / (half + 1))
        return shared(masses(scaled / (g * np.sqrt(2 * np.pi**3))), weights)
    h, weights = nodes(gamma_law(prior), 60 if isinstance(prior, priors.ElasticNet | priors.SpikeAndSlab) else 400)
    if isinstance(prior, priors.ElasticNet):
        u, more = nodes(stats.expon(), 60)
        e, sd = np.repeat(np.sqrt(h), 60), np.sqrt(2 * np.outer(1 / h, u)).ravel()
        area = sd * np.sqrt(2 * np.pi) * special.erfcx(e * sd / np.sqrt(2))
        return shared(masses(np.exp(-e * B - B**2 / (2 * sd**2)) / area), np.outer(weights, more).ravel())
    if isinstance(prior, priors.SpikeAndSlab):
        share = stats.beta(prior.a, prior.b).ppf((np.arange(60) + 0.5) / 60)
        t, share = np.repeat(h, 60), np.tile(share, 60)
        return shared(masses(share * stats.norm.pdf(B, scale=t**-0.5), 1 - share), np.repeat(weights, 60))
    if isinstance(prior, priors.Bridge):
        density = stats.gennorm.pdf(B, prior.exponent, scale=h ** (-1 / prior.exponent))
    elif isinstance(prior, priors.Lasso):
        density = stats.laplace.pdf(B, scale=h**-0.5)
    else:  # from the distribution function, as a small λ puts all the mass inside the cells next to zero
        with np.errstate(divide="ignore"):
            density = np.diff(np.sign(EDGES)[:, None] * np.exp(-h / np.abs(EDGES)[:, None]), axis=0) / (2 * WIDTH)
    adaptive = isinstance(prior, priors.AdaptiveLasso | priors.ReciprocalAdaptiveLasso)
    return (separate if adaptive else shared)(masses(density), weights)


def prior_draw(prior, rng, shape):
    """(β, the sampler's own variables) from the prior. `shape` is (coefficients, lanes)."""
    sign, lanes = rng.choice([-1, 1], shape), shape[1]
    if isinstance(prior, priors.Normal):
        return rng.normal(prior.mean, prior.sd, shape), ()
    if isinstance(prior, priors.Horseshoe):
        local, overall = rng.standard_cauchy(shape), prior.scale * rng.standard_cauchy(lanes)
        return rng.normal(size=shape) * local * overall, (local**-2, overall**-2)
    adaptive = isinstance(prior, priors.AdaptiveLasso | priors.ReciprocalAdaptiveLasso)
    h = rng.gamma(prior.shape, 1 / prior.rate, shape if adaptive else lanes)
    if isinstance(prior, priors.ElasticNet):
        u = rng.exponential(size=lanes)
        sd, cut = np.sqrt(2 * u / h), np.sqrt(2 * u)
        return sign * sd * (stats.norm.isf(rng.uniform(size=shape) * stats.norm.sf(cut)) - cut), (h, u)
    if isinstance(prior, priors.SpikeAndSlab):
        share = rng.beta(prior.a, prior.b, lanes)
        return rng.normal(size=shape) / np.sqrt(h) * (rng.uniform(size=shape) < share), (special.logit(share), h)
    if isinstance(prior, priors.Bridge):
        return sign * (rng.gamma(1 / prior.exponent, size=shape) / h) ** (1 / prior.exponent), h
    if isinstance(prior, priors.Lasso):
        return rng.laplace(size=shape) / np.sqrt(h), h
    return sign * h / rng.exponential(size=shape), h


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    tau: float


def small_problem(rows=20):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, 2)) @ [[1, 0.5], [0, 0.87]]
    return Problem(X, X @ [1.0, 0.1] + 1.5 * rng.normal(size=rows), 0.3)


def check(residual, tau):
    return np.maximum(tau * residual, (tau - 1) * residual)


def summed(row_loss, X):
    """Σ_i row_loss(i, x_i'β) at each pair of grid points."""
    return sum(row_loss(i, x[0] * GRID[:, None] + x[1] * GRID) for i, x in enumerate(X))


def features(first, second):
    return [first, second, first**2, second**2, first * second, second > 0]


def exact_features(mass, log_likelihood, *more):
    posterior = mass * np.exp(log_likelihood - log_likelihood.max())
    return np.array([(f * posterior).sum() for f in (*features(GRID[:, None], GRID), *more)]) / posterior.sum()


def chain_features(draws, sigma=True):
    """The same expectations from each of many independent chains: (features, chains)."""
    beta = np.asarray(draws.beta, float)
    more = [np.asarray(draws.sigma, float)] * sigma
    return np.array([f.mean(-1) for f in (*features(beta[..., 0], beta[..., 1]), *more)])


def worst_z(samples, expected=0.0):
    """The largest standardised gap between the rows' means and what is expected."""
    error = samples.std(-1, ddof=1) / np.sqrt(samples.shape[-1])
    return np.abs((samples.mean(-1) - expected) / error).max()


def two_sample_z(first, second):
    """As `worst_z`, between two sets of independent chains."""
    variance = first.var(-1, ddof=1) / first.shape[-1] + second.var(-1, ddof=1) / second.shape[-1]
    return np.abs((first.mean(-1) - second.mean(-1)) / np.sqrt(variance)).max()


PRIORS = {
    "normal": priors.Normal(0.3, 0.8),
    "lasso": priors.Lasso(2.0, 1.0),
    "adaptive_lasso": priors.AdaptiveLasso(2.0, 0.5),
    "bridge": priors.Bridge(0.5, 4.0, 1.5),
    "bridge_1.5": priors.Bridge(1.5, 3.0, 2.0),
    "elastic_net": priors.ElasticNet(2.0, 2.0),
    "horseshoe": priors.Horseshoe(0.5),
    "spike_and_slab": priors.SpikeAndSlab(2.0, 2.0, 2.0, 2.0),
    **{f"reciprocal_{s}": priors.ReciprocalLasso(2.0, 4.0, s) for s in ("marginal", "uniform", "normal")},
    **{f"adaptive_{s}": priors.ReciprocalAdaptiveLasso(2.0, 3.0, s) for s in ("marginal", "uniform", "normal")},
}
