"""A user's own estimator, as a method of a study."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxqr import runner
from jaxqr.inference import calibration
from jaxqr.studies.scenario import LEVEL, Fits, Tile


@dataclasses.dataclass
class Estimator:
    """A user's JAX function (key, X, y, tau) -> beta, or -> (beta, se)."""

    function: Callable[..., Any]

    def fit(self, tile: Tile) -> Fits:
        """Standard errors, if given, make normal intervals."""
        result = runner.call(self._batched, tile.seed, tile.data.X, tile.data.y, tile.tau)
        beta, *se = result if isinstance(result, tuple) else (result,)
        if any(np.shape(values) != tile.data.beta.shape for values in (beta, *se)):
            raise ValueError("methods: an estimator must return beta, or (beta, se), with a value for each column of X")
        fits = {"estimate": beta, "sound": np.ones(len(beta), bool)}
        if se:
            fits |= dict(
                zip(("se", "lower", "upper"), (se[0], *calibration.interval(beta, se[0], 1e9, LEVEL)), strict=True)
            )
        return fits

    @functools.cached_property
    def _batched(self) -> Any:
        return runner.program(
            jax.vmap(
                lambda seed, *data: self.function(
                    jax.random.wrap_key_data(jnp.asarray(seed), impl="threefry2x32"), *data
                )
            )
        )
