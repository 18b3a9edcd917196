"""The samplers against NumPyro's NUTS, on each model written again from its definition."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import oracles
import pytest
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from oracles import PRIORS

import jaxqr
from jaxqr import outcomes, priors

ROWS, COLUMNS, GROUPS, CHAINS, TAU = 40, 4, 5, 24, 0.3
GROUP = np.arange(ROWS) % GROUPS
RNG = np.random.default_rng(4)
X = RNG.normal(size=(ROWS, COLUMNS))
Y = X @ [1, -0.5, 0, 0] + RNG.normal(size=ROWS) + RNG.normal(size=GROUPS)[GROUP]


def coefficients(name):
    prior = PRIORS[name]

    def unit(law):
        return numpyro.sample("unit", law.expand([COLUMNS]))

    def rate(*shape):
        return numpyro.sample("rate", dist.Gamma(prior.shape, prior.rate).expand(shape))

    if name == "normal":
        return unit(dist.Normal(prior.mean, prior.sd))
    if name == "horseshoe":
        local = numpyro.sample("local", dist.HalfCauchy().expand([COLUMNS]))
        return unit(dist.Normal()) * local * numpyro.sample("overall", dist.HalfCauchy(prior.scale))
    if name == "bridge_1.5":
        z = unit(dist.Normal().mask(False))
        numpyro.factor("bridge", -(jnp.abs(z) ** 1.5).sum())
        return z / rate() ** (1 / 1.5)
    z = unit(dist.Laplace())
    if name == "elastic_net":
        u = numpyro.sample("u", dist.Exponential())
        area = jnp.log(u) / 2 + u + jax.scipy.special.log_ndtr(-jnp.sqrt(2 * u))
        numpyro.factor("ridge", -(z**2).sum() / (4 * u) - COLUMNS * area)
    return z / jnp.sqrt(rate(COLUMNS) if name == "adaptive_lasso" else rate())


def model(name, kind, y):
    mu = X @ numpyro.deterministic("beta", coefficients(name))
    if kind == "groups":
        sd = numpyro.sample("group_sd", dist.HalfCauchy())
        mu += sd * numpyro.sample("effects", dist.Normal().expand([GROUPS]))[GROUP]
    if kind == "binary":
        zero = jnp.where(mu > 0, TAU * jnp.exp((TAU - 1) * abs(mu)), 1 - (1 - TAU) * jnp.exp(-TAU * abs(mu)))
        numpyro.sample("y", dist.Bernoulli(1 - zero), obs=y)
    else:
        mu = jnp.maximum(mu, -1) if kind == "censored" else mu
        sigma = numpyro.sample("sigma", dist.InverseGamma(2.0, 1.0))
        numpyro.sample("y", dist.AsymmetricLaplaceQuantile(mu, sigma, TAU), obs=y)


def moments(draws):
    beta = np.asarray(draws["beta"])
    more = [np.log(draws[name]).mean(1) for name in ("sigma", "group_sd") if name in draws]
    return np.vstack([beta.mean(1).T, np.abs(beta).mean(1).T, *more])


CASES = [(name, "") for name in ("normal", "lasso", "adaptive_lasso", "elastic_net", "horseshoe", "bridge_1.5")]
CASES += [("lasso", "groups"), ("normal", "censored"), ("lasso", "binary")]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_matches_nuts(name, kind, x64):
    y, options = Y, {"scale": priors.InverseGamma(2.0, 1.0)}
    if kind == "binary":
        y, options = 1.0 * (Y > 0), {"outcome": outcomes.Binary()}
    elif kind == "censored":
        y, options = Y.clip(min=-1), options | {"outcome": outcomes.Censored(-1)}
    elif kind == "groups":
        options |= {"group": GROUP, "groups": GROUPS}
    kernel = NUTS(model, target_accept_prob=0.9, max_tree_depth=7)
    nuts = MCMC(
        kernel, num_warmup=400, num_samples=600, num_chains=CHAINS, chain_method="vectorized", progress_bar=False
    )
    nuts.run(jax.random.key(0), name, kind, y)
    theirs = nuts.get_samples(group_by_chain=True)
    run = jax.jit(jax.vmap(lambda key: jaxqr.sample(key, X, y, TAU, PRIORS[name], draws=3000, **options)))
    ours = run(jax.random.split(jax.random.key(1), CHAINS))._asdict()
    assert (
        oracles.two_sample_z(moments({k: v for k, v in ours.items() if k in theirs}), moments(theirs)) < oracles.Z_LIMIT
    )


def test_spike_and_slab_matches_a_plain_metropolis_sampler():
    """NUTS cannot cross the spike. This sampler proposes from the prior, which is exact and slow."""
    prior, rng, count = PRIORS["spike_and_slab"], np.random.default_rng(0), 128
    beta, level, kept = np.zeros((COLUMNS, count)), np.full(count, -np.inf), []
    for _ in range(8000):
        new = oracles.prior_draw(prior, rng, beta.shape)[0]
        there = -14 * np.log(1 + oracles.check(Y[:12, None] - X[:12] @ new, TAU).sum(0))
        accept = there - level > -rng.exponential(size=count)
        beta, level = np.where(accept, new, beta), np.where(accept, there, level)
        kept.append(beta.T)
    options = {"scale": priors.InverseGamma(2.0, 1.0), "draws": 3000}
    run = jax.jit(jax.vmap(lambda key: jaxqr.sample(key, X[:12], Y[:12], TAU, prior, **options).beta))
    both = np.asarray(run(jax.random.split(jax.random.key(0), count))), np.stack(kept[3000:], 1)
    assert (
        oracles.two_sample_z(*(np.vstack([moments({"beta": b}), (b == 0).mean(1).T]) for b in both)) < oracles.Z_LIMIT
    )
