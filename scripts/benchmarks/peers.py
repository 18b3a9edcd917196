"""The peers' side of each case."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import cold_and_warm, ess, summed_ess, timed

HERE = Path(__file__).parent


def NUTS(case):
    """Compiled once as a whole, so the warm time has no tracing. Short runs pool four chains."""
    import jax
    import nuts

    X, y = case.data()
    y = y / y.std() if case.model not in ("", "censored", "binary", "groups") else y  # as jaxqr.fit does
    arguments = [jax.random.key(0), *jax.device_put((np.ascontiguousarray(X, "float32"), y.astype("float32")))]
    program = jax.jit(lambda *a: nuts.run(*a, case.tau, case.model, case.group))
    compiling, compiled = timed(lambda: program.lower(*arguments).compile())
    keys = [jax.random.key(k) for k in range(4 if case.n <= 5000 else 1)]

    def run():
        return np.concatenate([compiled(key, *arguments[1:]) for key in keys])

    seconds, beta = timed(run)
    warm = cold_and_warm(run)[0]["warm"] if seconds < 1 else seconds
    return {"cold": compiling + seconds, "warm": warm} | ess(beta)


def statsmodels(case):
    from statsmodels.regression.quantile_regression import QuantReg

    X, y = case.data()
    return cold_and_warm(lambda: QuantReg(y, X).fit(case.tau))[0]


def in_r(case):
    """MCMCpack, quantreg and conquer, timed inside R on ready matrices. The table is timed on a tenth of its cells."""
    copies = {"sweep": 16, "table": 120, "many": 1200}.get(case.work, 1)
    draws = 12_000 if copies > 1 else 8000 if case.n < 1000 else 2500 if case.n <= 5000 else 400
    warmup = 1000 if copies > 1 else min(500, draws // 4)
    X, y = case.data((copies,))
    with tempfile.TemporaryDirectory() as folder:
        np.concatenate([X.swapaxes(1, 2), y[:, None]], axis=1).tofile(f"{folder}/data")
        del X
        task = case.work if case.tool == "quantreg" else case.tool
        arguments = map(str, [folder, task, case.n, case.p, copies, case.tau, warmup, draws])
        subprocess.run(["Rscript", HERE / "peers.R", *arguments], check=True, capture_output=True)
        seconds, *beta = np.fromfile(f"{folder}/result")
    if case.tool in ("quantreg", "conquer") or case.work == "table":
        return {"warm": seconds * (10 if case.work == "table" else 1)}
    chains = np.reshape(beta, (copies, case.p, draws)).swapaxes(1, 2)
    return {"warm": seconds, "sweeps": copies * (warmup + draws)} | summed_ess(chains)


FIRST = {
    "jaxqr": "import jaxqr; jaxqr.fit('y ~ x', {'x': x, 'y': y})",
    "NUTS": "import jax, nuts; np.asarray(nuts.run(jax.random.key(0), np.c_[1 + 0 * x, x / 1e3], y / 1e3, 0.5))",
}


def first(case):
    """Engel's data in a new process, imports included: jaxqr's four chains, and one of NumPyro's."""
    from statsmodels.datasets import engel

    data = engel.load_pandas().data
    code = (
        f"import numpy as np; x, y = np.array({data[['income', 'foodexp']].T.to_numpy().tolist()}); {FIRST[case.tool]}"
    )
    command, environment = [sys.executable, "-c", code], os.environ | {"JAXQR_CACHE": "off"}
    times = [timed(lambda: subprocess.run(command, env=environment, check=True, cwd=HERE))[0] for _ in range(3)]
    return {"cold": float(np.median(times))}
