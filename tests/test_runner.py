"""Nothing hangs: forked workers, and jobs that are interrupted."""

import os
import subprocess
import sys

import pytest

FORKED = """
import multiprocessing, sys, tempfile
import jax, numpy as np, pandas as pd, jaxqr

rng = np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60)})
WORK = {
    "rq": lambda: jaxqr.rq("y ~ x", data),
    "fit": lambda: jaxqr.fit("y ~ x", data),
    "rq_many": lambda: jaxqr.rq_many(data[["x"]], data.y),
    "sample": lambda: jaxqr.sample(jax.random.key(0), data[["x"]].to_numpy(), data.y.to_numpy(), 0.5, draws=5),
    "study": lambda: jaxqr.run_study("sparse", tempfile.mkdtemp(dir=".")),
    "predict": lambda: first.predict(data),
}

def attempt(name):
    try:
        WORK[name]()
    except RuntimeError as error:
        return "refused" if "spawn" in str(error) else repr(error)
    return "works"

jaxqr.rq
first = WORK[sys.argv[1]]() if sys.argv[1] else None
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(attempt, sys.argv[2:]).get(60))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("fit", dict.fromkeys(["fit", "rq", "rq_many", "sample", "study"], "refused") | {"predict": "works"}),
        pytest.param("sample", dict.fromkeys(["sample", "fit", "study"], "refused"), marks=pytest.mark.slow),
        ("", {"rq": "works"}),
    ],
    ids=["after a fit", "after sample", "before JAX has started"],
)
def test_a_forked_worker_works_or_says_to_spawn(before, after, tmp_path):
    command = [sys.executable, "-c", FORKED, before, *after]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert done.stdout.split() == list(after.values()), done.stderr
