"""`jaxqr check`: a report on this installation and its device, to paste into a bug."""

import importlib.metadata
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator

import jaxqr
from jaxqr import cards, runner
from jaxqr.cli import exact

LIBRARIES = "jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "numpy", "scipy", "pandas", "blackjax"
VARIABLES = "JAXQR_DEVICE", "JAX_PLATFORMS", "XLA_FLAGS", "CUDA_VISIBLE_DEVICES"
SMALL_TABLE = {"replications": 16, "methods": ["BLqr", "qr"]}


def run() -> str:
    """Print the report as it is made. Any GPU is checked, though jobs so small would not choose it."""
    with runner.on_any_gpu():
        print(*_setting(), sep="\n", flush=True)
        checks, failed = exact.checks(), []
        for index, (passed, detail) in runner.run_all([_guarded(check) for check in checks.values()]):
            name = list(checks)[index]
            print(f"{'ok    ' if passed else 'FAILED'} {name}: {detail}", flush=True)
            failed += [] if passed else [name]
        if failed:
            raise ArithmeticError(f"{len(failed)} of {len(checks)} checks failed on {runner.describe()}")
        study = jaxqr.Study.read("sparse").replace(**SMALL_TABLE)
        first, again = _seconds(study), _seconds(study)
    fits = study.replications * len(study.cells) * len(study.methods)
    return f"A table of {fits} fits took {first:.1f} s, and {again:.1f} s again\nAll {len(checks)} checks passed"


def _setting() -> Iterator[str]:
    yield f"jaxqr {jaxqr.__version__}, Python {platform.python_version()}, {platform.platform()}"
    installed = ((name, one) for name in LIBRARIES for one in importlib.metadata.distributions(name=name))
    yield ", ".join(dict.fromkeys(f"{name} {one.version}" for name, one in installed))
    yield from (f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ)
    yield f"Checking {runner.describe()}, on a machine with {runner.core_count()} cores"
    if card := cards.find():
        yield f"{card.name}: driver {card.driver}, compute capability {card.capability}"
        if not runner.gpus():
            yield f"The GPU is idle: {cards.why_idle()}"


def _guarded(check: Callable[[], exact.Verdict]) -> Callable[[], exact.Verdict]:
    def verdict() -> exact.Verdict:
        try:
            return check()
        except Exception as error:  # the report is for such cases
            return False, f"{type(error).__name__}: {error}"

    return verdict


def _seconds(study: jaxqr.Study) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        jaxqr.run_study(study, folder, progress=False)
        return time.perf_counter() - began
