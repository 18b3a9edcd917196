"""What every source of data sets gives a study."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import runner
from jaxqr.outcomes import Continuous

MOST_VALUES = 50_000_000  # in one data set


class Data(NamedTuple):
    """One data set. `beta` is NaN where the truth is unknown, and pinball losses are multiplied by `unit`."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    beta: Any
    unit: Any = 1.0


@dataclasses.dataclass
class Scenario:
    """One point of a design's grid. `generate(key, tau, law number, its quantile)` is traced by JAX."""

    labels: dict[str, Any]
    terms: list[str]
    rows: int
    generate: Callable[[Array, Array, Array, Array], Data]
    intercept: bool
    outcome: Continuous = dataclasses.field(default_factory=Continuous)
    groups: int | None = None  # row i is in group i mod groups

    @property
    def name(self) -> str:
        """The labels as text."""
        return ", ".join(f"{key}={value}" for key, value in self.labels.items())


def probe(scenario: Scenario, levels: list[float]) -> list[float]:
    """A few numbers that change if a generator or a table does."""

    def summary(tau: Array) -> Array:
        data = scenario.generate(jax.random.key(0), tau, jnp.asarray(0), jnp.asarray(0.0))
        return jnp.array([jnp.nansum(jnp.abs(v).ravel() * jnp.sqrt(1 + jnp.arange(jnp.size(v)))) for v in data])

    return list(runner.call(jax.jit(jax.vmap(summary)), np.array(levels)).ravel().tolist())
