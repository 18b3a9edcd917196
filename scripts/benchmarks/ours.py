"""jaxqr's side of each case."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from timing import cold_and_warm, ess, summed_ess, timed

import jaxqr
from jaxqr import outcomes, priors, runner


def frame(case):
    X, y = case.data()
    return (
        {f"x{j}": X[:, j] for j in range(1, case.p)} | {"y": y} | ({"g": case.group} if case.model == "groups" else {})
    )


def options(case):
    if case.model in priors.BY_NAME:
        return {"prior": priors.BY_NAME[case.model]()}
    kinds = {"censored": {"outcome": outcomes.Censored(0)}, "binary": {"outcome": outcomes.Binary()}}
    return (kinds | {"groups": {"group": "g"}}).get(case.model, {})


def sweep(case, compiler=runner.program):
    """64 chains on 64 data sets in float32, compiled as a study's tile is, keeping every draw."""
    X, y = (values.astype("float32") for values in case.data((64,)))
    run = compiler(jax.vmap(lambda *a: jaxqr.sample(*a, case.tau, draws=12_000, warmup=1000, **options(case)).beta))
    keys = jax.random.split(jax.random.key(0), 64)
    times, beta = cold_and_warm(lambda: np.asarray(run(keys, X, y)))
    return times | summed_ess(beta) | {"sweeps": 64 * 13_000}


def sample(case):
    """The same under a user's plain `jax.jit`."""
    return sweep(case, jax.jit)


def table(case):
    with tempfile.TemporaryDirectory() as folder:
        return {"cold": _command("run", "sparse", "--out", folder)}


def fit(case):
    data = frame(case)

    def call():
        found = jaxqr.fit("y ~ .", data, case.taus, **options(case))
        if case.section == "conquer":  # which gives intervals
            found.summary()
        return found

    times, result = cold_and_warm(call)
    beta = result.posterior["beta"].to_numpy()
    return times | ess(beta.reshape(*beta.shape[:2], -1))


def sweeps(case):
    data = frame(case)
    times, _ = cold_and_warm(lambda: jaxqr.fit("y ~ .", data, draws=100, warmup=200, thin=2, **options(case)))
    return times | {"sweeps": 4 * 400}


def rq(case):
    data = frame(case)
    return cold_and_warm(lambda: jaxqr.rq("y ~ .", data, case.tau))[0]


def intervals(case):
    data = frame(case)
    return cold_and_warm(lambda: jaxqr.rq("y ~ .", data, case.tau).summary())[0]


def many(case):
    X, y = case.data((1200,))
    return cold_and_warm(lambda: jaxqr.rq_many(X, y, case.tau))[0]


def bootstrap(case):
    result = jaxqr.rq("y ~ .", frame(case), case.tau)
    return cold_and_warm(lambda: result.summary("boot"))[0]


def predict(case):
    data = frame(case)
    result = jaxqr.fit("y ~ .", data)
    return cold_and_warm(lambda: result.predict(data))[0]


def summary(case):
    return cold_and_warm(jaxqr.fit("y ~ .", frame(case)).summary)[0]


def loo(case):
    return cold_and_warm(jaxqr.fit("y ~ .", frame(case)).loo)[0]


def kfold(case):
    return cold_and_warm(jaxqr.fit("y ~ .", frame(case)).kfold)[0]


def sklearn(case):
    from jaxqr.sklearn import BayesianQuantileRegressor

    X, y = case.data()
    return cold_and_warm(lambda: BayesianQuantileRegressor().fit(X[:, 1:], y))[0]


def command(case):
    """A new process each time. The second finds the first's compiled programs."""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(frame(case)).to_csv(path := Path(folder) / "data.csv", index=False)
        return {name: _command("fit", path, "y ~ .") for name in ("cold", "warm")}


def _command(*arguments):
    run = [sys.executable, "-m", "jaxqr", *arguments]
    return timed(lambda: subprocess.run(run, check=True, capture_output=True))[0]
