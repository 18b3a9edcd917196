"""What every source of data sets gives a study."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxqr.core.axes import Numeric
from jaxqr.outcomes import Continuous

MOST_VALUES = 50_000_000  # in one data set
LEVEL = 0.95  # of every interval

Fits = dict[str, np.ndarray]  # "estimate", "sound" and whatever else a method knows, lane first


class Data(NamedTuple):
    """One data set. `beta` is NaN where the truth is unknown, and pinball losses are multiplied by `unit`."""

    X: Numeric
    y: Numeric
    X_test: Numeric
    y_test: Numeric
    beta: Numeric
    unit: Numeric = 1.0
    weights: Numeric = None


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
    clusters: int | None = None  # row i is in cluster i mod clusters
    weighted: bool = False

    @property
    def name(self) -> str:
        """The labels as text."""
        return ", ".join(f"{key}={value}" for key, value in self.labels.items())

    def labelling(self, first: int = 0, rows: int | None = None) -> dict[str, np.ndarray]:
        """The number, group and cluster of some rows. Test rows follow the fitted ones."""
        row = np.arange(first, first + (rows or self.rows), dtype=np.int32)
        counts = {"group": self.groups, "cluster": self.clusters}
        return {"row": row} | {name: row % count for name, count in counts.items() if count}


@dataclasses.dataclass
class Tile:
    """Data sets, whose first axis is the lane, with each one's level and seed, and the study's chain settings."""

    scenario: Scenario
    data: Data
    tau: np.ndarray
    seed: np.ndarray
    warmup: int
    draws: int
    precision: str

    def lanes_last(self, dtype: type | str = float) -> list[np.ndarray]:
        """X, y and τ as the kernels take them."""
        return [np.ascontiguousarray(np.moveaxis(a, 0, -1), dtype) for a in (self.data.X, self.data.y, self.tau)]

    def table(self, lane: int, test: bool = False) -> dict[str, np.ndarray]:
        """One data set's predictors, as x1, x2 and so on, and its labels."""
        X = (self.data.X_test if test else self.data.X)[lane, :, int(self.scenario.intercept) :]
        labels = self.scenario.labelling(self.scenario.rows if test else 0, len(X))
        return {f"x{j + 1}": column for j, column in enumerate(X.T)} | labels
