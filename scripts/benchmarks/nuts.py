"""The same models in NumPyro, with its default precision. Hierarchical priors are not centred."""

import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS


def slopes(name, count):
    def unit(law):
        return numpyro.sample("unit", law.expand([count]))

    if name == "lasso":
        return unit(dist.Laplace()) / jnp.sqrt(numpyro.sample("e2", dist.Gamma(0.1, 0.1)))
    if name == "adaptive_lasso":
        return unit(dist.Laplace()) / jnp.sqrt(numpyro.sample("e2", dist.Gamma(1, 0.01).expand([count])))
    if name == "horseshoe":
        local = numpyro.sample("local", dist.HalfCauchy().expand([count]))
        return unit(dist.Normal()) * local * numpyro.sample("global", dist.HalfCauchy())
    if name == "elastic_net":
        z, u = unit(dist.Laplace()), numpyro.sample("u", dist.Exponential())
        area = jnp.log(u) / 2 + u + jax.scipy.special.log_ndtr(-jnp.sqrt(2 * u))
        numpyro.factor("ridge", -(z**2).sum() / (4 * u) - count * area)
        return z / jnp.sqrt(numpyro.sample("e2", dist.Gamma(0.1, 0.1)))
    return unit(dist.Normal(0, 10))


def model(X, y, tau, name="", group=None):
    beta = jnp.append(numpyro.sample("intercept", dist.Normal(0, 10)), slopes(name, X.shape[1] - 1))
    mu = X @ numpyro.deterministic("beta", beta)
    if name == "groups":
        sd = numpyro.sample("sd", dist.HalfCauchy())
        mu += numpyro.sample("effects", dist.Normal(0, sd).expand([len(y) // 10]))[group]
    if name == "binary":
        zero = jnp.where(mu > 0, tau * jnp.exp((tau - 1) * abs(mu)), 1 - (1 - tau) * jnp.exp(-tau * abs(mu)))
        numpyro.sample("y", dist.Bernoulli(1 - zero), obs=y)
        return
    sigma, r = (
        numpyro.sample("sigma", dist.InverseGamma(0.1, 0.1)),
        y - (jnp.maximum(mu, 0) if name == "censored" else mu),
    )
    numpyro.factor("y", -len(y) * jnp.log(sigma) - (r * (tau - (r < 0))).sum() / sigma)


def run(key, X, y, tau, name="", group=None):
    """500 warm-up and 1,000 kept draws."""
    kernel = NUTS(model)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(key, X, y, tau, name, group)
    return mcmc.get_samples(group_by_chain=True)["beta"]
