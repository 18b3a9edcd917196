"""What every source of data sets gives a study."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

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
    content: dict[str, Any] = dataclasses.field(default_factory=dict)  # what identifies a real table
    as_given: "Scenario | None" = None  # the same table before its wild responses were pulled in, if it has any

    @property
    def name(self) -> str:
        """The labels as text."""
        return ", ".join(f"{key}={value}" for key, value in self.labels.items())
