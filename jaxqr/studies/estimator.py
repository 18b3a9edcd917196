"""A user's own estimator, as a method of a study."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.inference import calibration
from jaxqr.studies import own
from jaxqr.studies.plain import Failure, Function
from jaxqr.studies.scenario import LEVEL, Fits, Scenario, Tile

NORMAL = 1e9  # degrees of freedom at which Student's law is the normal one


@dataclasses.dataclass
class Estimator:
    """A user's function (rng, X, y, tau) -> beta, or -> (beta, se). It may leave out the first parameter."""

    function: Function
    _traceable: dict[tuple[int, int], bool] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def is_traceable(self, scenario: Scenario) -> bool:
        """Whether it is compiled on this scenario's data, or else runs as plain Python."""
        shape = scenario.rows, len(scenario.terms)
        if shape not in self._traceable:
            self._traceable[shape] = own.is_traceable(self.function, shape, shape[:1], ())
        return self._traceable[shape]

    def fit(self, tile: Tile) -> Fits:
        """Standard errors, if given, make normal intervals."""
        (lanes, columns), usable = tile.data.beta.shape, np.flatnonzero(tile.usable)
        arguments = tile.seed, tile.data.X, tile.data.y, tile.tau
        beta, se = np.full((2, lanes, columns), np.nan)
        messages = [""] * lanes
        if self.is_traceable(tile.scenario):
            beta, se = _split(runner.call(self._batched, *arguments), beta.shape)
        else:
            calls = [tuple(values[i] for values in arguments) for i in usable]
            for i, result in zip(usable, tile.processes.map(self.function, calls), strict=True):
                if isinstance(result, Failure):
                    messages[i] = result.message
                elif result is not None:
                    beta[i], se[i] = _split(result, (columns,))
        lower, upper = calibration.interval(beta, se, NORMAL, LEVEL)
        fits = {"estimate": beta, "se": se, "lower": lower, "upper": upper}
        return fits | {"sound": np.ones(lanes, bool), "message": np.array(messages)}

    @functools.cached_property
    def _batched(self) -> Callable[..., Numeric]:
        def one(seed: Numeric, *data: Numeric) -> object:
            return own.keyed(self.function, len(data))(jax.random.wrap_key_data(seed, impl="threefry2x32"), *data)

        return runner.program(jax.vmap(one))


def _split(result: Numeric, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The estimates, and their standard errors or NaN."""
    parts = result if isinstance(result, tuple) else (result, np.full(shape, np.nan))
    if len(parts) != 2 or any(np.shape(part) != shape for part in parts):
        raise ValueError(
            "methods: an estimator must return beta, or (beta, se), with a value for each column of X. "
            f"X has {shape[-1]}, which include any intercept"
        )
    return np.asarray(parts[0], float), np.asarray(parts[1], float)
