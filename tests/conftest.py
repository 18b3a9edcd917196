import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to Ctrl-C, which tests send
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=8, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def gpu_forms():
    """Take the code's paths for a GPU, on whatever device is here."""
    from jaxqr.core import target

    with target.forms_for("gpu"):
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache of compiled programs for this run's workers and commands, outside the user's own."""
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home
    os.environ["JAXQR_CACHE"] = str(home / "jaxqr")
