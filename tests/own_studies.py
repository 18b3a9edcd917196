"""Studies with a user's own code or table. The first release ran them into `stored/study-1-NAME`."""

import jax
import jax.numpy as jnp
import numpy as np
from samples import line

import jaxqr

SMALL = {"replications": 8, "draws": 400, "warmup": 100}


def with_code(x_sign=1, y_sign=1, estimate_sign=1, pull=0.0):
    class Cauchy(jaxqr.priors.Marginal):
        def log_density(self, beta, hyper):
            return -jnp.log1p(beta**2) - pull * beta**2

        def draw(self, rng, shape, hyper):
            return jnp.full(shape, jnp.nan)

    def generate(key, tau):
        X, errors = jnp.split(jax.random.normal(key, (20, 2)), 2, axis=1)
        return {"X": x_sign * X, "y": y_sign * (2 * X + errors)[:, 0], "beta": jnp.array([2.0 * x_sign])}

    methods = {"mine": lambda key, X, y, tau: estimate_sign * X.T @ y / len(y), "cauchy": Cauchy(), "qr": "qr"}
    return jaxqr.Study(generator=generate, methods=methods, **SMALL)


def with_table(file, code=None, sign=1):
    table = line(40).round(3).assign(g=np.resize(["007", "10", "9"], 40), y=lambda d: sign * d.y)
    table.loc[3, "y"] = code or np.nan
    table.to_csv(file, index=False, na_rep="NA")
    return jaxqr.Study(data={"file": str(file), "formula": "y ~ x + C(g)"}, methods=["qr"], **SMALL)


def censored():
    design = {"n": 20, "beta": [1], "censored": {"lower": -1}}
    return jaxqr.Study(design=design, errors={"e": {"dist": "Normal"}}, methods=["BLqr"], **SMALL)
