"""The diagnostics against both of ArviZ's implementations, on chains of every shape."""

import importlib

import numpy as np
import pytest
import xarray
from scipy.signal import lfilter

from jaxqr.diagnostics import TAILS, diagnose


@pytest.mark.parametrize("library", ["arviz", "arviz_stats"])
@pytest.mark.parametrize("shape", [(4, 1000), (4, 501), (3, 75), (2, 11), (4, 10)])
@pytest.mark.parametrize("ties", [False, True])
def test_every_figure_is_arvizs(library, shape, ties):
    arviz, noise = importlib.import_module(library), np.random.default_rng(0).normal(size=(4, *shape, 3))
    draws = np.dstack([lfilter([1], [1, -m], z, axis=1) for m, z in zip((-0.6, 0, 0.9, 0.999), noise, strict=True)])
    draws = draws.round(1) if ties else draws
    found, data = diagnose(draws), xarray.Dataset({"x": (("chain", "draw", "k"), draws)})
    np.testing.assert_allclose(found["ess_bulk"], arviz.ess(data, method="bulk")["x"], rtol=1e-4)
    np.testing.assert_allclose(found["ess_tail"], arviz.ess(data, method="tail", prob=TAILS)["x"], rtol=1e-4)
    np.testing.assert_allclose(found["mcse"], arviz.mcse(data)["x"], rtol=1e-4)
    np.testing.assert_allclose(found["r_hat"], arviz.rhat(data)["x"], rtol=1e-9)
