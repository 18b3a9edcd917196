"""What every source of data sets gives a study."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxqr.core.axes import Numeric
from jaxqr.data.basis import Basis
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.dependence import Dependence
from jaxqr.studies.processes import Processes

MOST_VALUES = 50_000_000  # in one data set
LEVEL = 0.95  # of every interval

Fits = dict[str, np.ndarray]  # "estimate", "sound" and whatever else a method knows, lane first
Options = dict[str, Any]  # keyword arguments, as of `fit` or `rq`


class Data(NamedTuple):
    """One data set. `beta` is NaN where the truth is unknown, and pinball losses are multiplied by `unit`."""

    X: Numeric
    y: Numeric
    X_test: Numeric
    y_test: Numeric
    beta: Numeric
    unit: Numeric = 1.0
    weights: Numeric = None
    columns: Mapping[str, Numeric] | None = None  # those that the outcome names, such as events or limits


@dataclasses.dataclass
class Scenario:
    """One point of a design's grid. `generate(key, tau, law number, its quantile)` is traced by JAX."""

    labels: dict[str, float | str]
    terms: list[str]
    rows: int
    generate: Callable[[Array, Array, Array, Array], Data]
    intercept: bool
    outcome: Continuous = dataclasses.field(default_factory=Continuous)
    groups: int | None = None  # row i is in group i mod groups
    content: Mapping[str, object] = dataclasses.field(default_factory=dict)  # what identifies a real table
    as_given: "Scenario | None" = None  # the same table before its wild responses were pulled in, if it has any
    clusters: int | None = None  # row i is in cluster i mod clusters
    weighted: bool = False
    # For a generator in plain Python, `generate` gives a seed, and this the data sets and what went wrong in each.
    from_seeds: Callable[[np.ndarray, np.ndarray, Processes], tuple[Data, np.ndarray]] | None = None

    @property
    def name(self) -> str:
        """The labels as text."""
        return ", ".join(f"{key}={value}" for key, value in self.labels.items())

    @property
    def roles(self) -> Options:
        """The options that tell `fit` or `rq` of the design's clusters and weights."""
        return {role: role for role, present in (("cluster", self.clusters), ("weights", self.weighted)) if present}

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
    processes: Processes
    messages: np.ndarray | str  # why a generator in plain Python gave no data
    traced: int = 0  # the leading lanes whose draws are stored

    @functools.cached_property
    def usable(self) -> np.ndarray:
        """Which data sets are finite, with no negative weight."""
        X, y, weights = self.data.X, self.data.y, self.data.weights
        weighed = weights is None or ((weights >= 0) & (weights < np.inf)).all(1) & weights.any(1)
        by_row = [y, *(self.data.columns or {}).values()]
        return np.isfinite(by_row).all((0, 2)) & np.isfinite(X).all((1, 2)) & weighed

    def lanes_last(self, dtype: type | str = float) -> list[np.ndarray]:
        """X, y and τ as the kernels take them."""
        return [np.ascontiguousarray(np.moveaxis(a, 0, -1), dtype) for a in (self.data.X, self.data.y, self.tau)]

    def table(self, lane: int, test: bool = False) -> dict[str, np.ndarray]:
        """One data set's predictors, as x1, x2 and so on, and its labels."""
        X = (self.data.X_test if test else self.data.X)[lane, :, int(self.scenario.intercept) :]
        labels = self.scenario.labelling(self.scenario.rows if test else 0, len(X))
        named = {name: values[lane] for name, values in (self.data.columns or {}).items() if not test}
        return {f"x{j + 1}": column for j, column in enumerate(X.T)} | labels | named

    def datasets(self, options: Options, count: int | None = None) -> list[Dataset]:
        """What `fit` or `rq` makes of each data set, or of the first `count`, with these options."""
        scenario, labels, made = self.scenario, self.scenario.labelling(), []
        outcome, positions = options.get("outcome", Continuous()), {name: [j] for j, name in enumerate(scenario.terms)}
        dependence = Dependence(
            (labels["cluster"],) if "cluster" in options else (), labels["row"] if "serial" in options else None
        )
        lanes = self.data.X[:count], outcome.linearised(self.data.y[:count]), self.usable[:count]
        for i, (X, y, usable) in enumerate(zip(*lanes, strict=True)):
            weights = self.data.weights[i] if "weights" in options else None
            if not usable:  # it is reported as failed, and must not stop the others
                X, y, weights = np.zeros_like(X), np.zeros_like(y), None if weights is None else np.ones_like(y)
            weights = None if weights is None else weights / weights.mean()
            columns = [term.columns(table := self.table(i), table) for term in options.get("terms", ())]
            basis = Basis(X, scenario.terms, scenario.intercept)
            named = {name: np.nan_to_num(values[i]) for name, values in (self.data.columns or {}).items()}
            made.append(Dataset(basis, y, outcome.on_rows(named), positions, weights, None, columns, dependence))
        return made
