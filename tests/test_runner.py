"""Nothing hangs: forked workers, and jobs that are interrupted."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from samples import frame, mostly_slow
from tqdm import tqdm

import jaxqr
from jaxqr import runner
from jaxqr.classical import batch, staged

FORKED = """
import multiprocessing, sys, tempfile
import jax, numpy as np, pandas as pd, jaxqr

rng = np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60)})
WORK = {
    "rq": lambda: jaxqr.rq("y ~ x", data),
    "fit": lambda: jaxqr.fit("y ~ x", data),
    "compiled fit": lambda: jaxqr.fit("y ~ x", data, moves="marginal"),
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
        ("compiled fit", dict.fromkeys(["fit", "rq", "rq_many", "sample", "study"], "refused") | {"predict": "works"}),
        pytest.param("sample", dict.fromkeys(["sample", "fit", "study"], "refused"), marks=pytest.mark.slow),
        ("fit", {"rq": "works", "fit": "works"}),
    ],
    ids=["after a compiled fit", "after sample", "before JAX has started"],
)
def test_a_forked_worker_works_or_says_to_spawn(before, after, tmp_path):
    command = [sys.executable, "-c", FORKED, before, *after]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert done.stdout.split() == list(after.values()), done.stderr


def noisy_plane(rows=200, columns=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return frame(X, X[:, 0] + rng.normal(size=rows))


def take_one_pivot_a_call(monkeypatch):
    monkeypatch.setattr(batch, "NUMPY_LANES", 0)
    monkeypatch.setattr(staged, "MOST_WORK", 0)
    monkeypatch.setattr(staged, "SECONDS", 0)


@pytest.mark.parametrize("penalty", mostly_slow([0.0, 2.0, "cv"], 0.0))
def test_stages_give_the_answer_of_one_call(penalty, monkeypatch):
    whole = jaxqr.rq("y ~ .", noisy_plane(), 0.3, penalty)
    take_one_pivot_a_call(monkeypatch)
    stages = jaxqr.rq("y ~ .", noisy_plane(), 0.3, penalty)
    np.testing.assert_allclose(stages.penalty, whole.penalty)
    np.testing.assert_allclose(stages.beta, whole.beta, atol=1e-10)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("work", mostly_slow(["fit", "bootstrap"], "fit"))
def test_ctrl_c_stops_the_solver_between_pivots(work, monkeypatch):
    pytest.importorskip("polars")  # its handler makes the system resume an interrupted wait
    fit, calls, first = jaxqr.rq("y ~ .", noisy_plane(), 0.3), [], threading.Lock()

    def interrupted(*arguments, real=staged._pivots):
        calls.append(threading.current_thread())
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return real(*arguments)

    take_one_pivot_a_call(monkeypatch)
    monkeypatch.setattr(staged, "_pivots", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.summary("boot") if work == "bootstrap" else jaxqr.rq("y ~ .", noisy_plane(), 0.3)
    assert max(map(calls.count, calls)) < len(fit.coef)  # a fit takes a pivot for each coefficient, at least
    assert not any(thread.is_alive() for thread in calls if thread is not threading.main_thread())


def test_a_worker_leaves_when_another_has_failed():
    began, patience = threading.Event(), threading.Event()

    def failing():
        began.wait(60)
        raise KeyboardInterrupt

    def endless():
        began.set()
        for _ in range(6000):
            runner.check_in()
            patience.wait(0.01)
        patience.set()

    with pytest.raises(KeyboardInterrupt):
        list(runner.run_all([failing, endless], workers=2))
    assert not patience.is_set()


def test_the_bar_counts_every_fit(monkeypatch):
    counts = []
    monkeypatch.setattr(tqdm, "__exit__", lambda bar, *_: counts.append((bar.n, bar.total)))
    fit = jaxqr.rq("y ~ .", noisy_plane(), 0.3, progress=True)
    fit.summary("nid")
    fit.summary("boot", replicates=100)
    assert counts == [(1, 1), (2, 2), (100, 100)]
