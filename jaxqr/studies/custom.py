"""Data sets from a user's function."""

import functools
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from jaxqr import checks
from jaxqr.outcomes import Continuous
from jaxqr.studies import copies, own, plain
from jaxqr.studies.laws import Law, Strict
from jaxqr.studies.plain import Failure, Function
from jaxqr.studies.processes import Processes
from jaxqr.studies.scenario import Data, Options, Scenario

TRIALS = 20  # seeds on which a plain generator may fail before it is taken for broken


class Custom(Strict):
    """`generate(rng, tau)` returns a dict with X, y and the true beta, and perhaps X_test, y_test and weights.

    It also holds any column that the outcome names.
    """

    generate: Function
    intercept: bool = False  # X's first column, which is then not shrunk
    outcome: Continuous = Continuous()
    groups: int | None = Field(None, ge=2)  # row i is in group i mod groups
    clusters: int | None = Field(None, ge=2)  # and likewise

    def scenarios(self, laws: dict[str, Law]) -> list[Scenario]:
        """The one scenario."""
        parts: Options = {"groups": self.groups, "clusters": self.clusters, "outcome": self.outcome}
        parts["content"] = {name: value for name, value in parts.items() if value not in (None, Continuous())}
        with jax.enable_x64(True):
            if own.is_traceable(self.generate, ()):
                example = jax.eval_shape(self._generate, jax.random.key(0), jnp.asarray(0.5))
                parts["generate"] = self._generate
            else:
                example = self._example()
                parts |= {"generate": _seed, "from_seeds": functools.partial(self._from_seeds, example)}
        rows, columns = example.X.shape
        if max(self.groups or 0, self.clusters or 0) > rows:
            raise ValueError(f"generator: groups and clusters must be at most the {rows} rows")
        terms = ["Intercept"] * self.intercept + [f"x{j + 1}" for j in range(columns - self.intercept)]
        labels, weighted = {"n": rows, "p": columns - self.intercept}, example.weights is not None
        return [Scenario(labels, terms, rows, intercept=self.intercept, weighted=weighted, **parts)]

    def _generate(self, key: Array, tau: Array, *_: Array) -> Data:
        return self._data(own.keyed(self.generate, 1)(key, tau), jnp)

    def _example(self) -> Data:
        """A plain generator's data set, if its seed decides it."""
        trial = copies.spare(self.generate)
        calls = [(np.array([0, seed]), np.array(0.5)) for seed in range(TRIALS)]
        results = ((call, plain.attempt(trial, call)) for call in calls)
        call, made = next((pair for pair in results if not isinstance(pair[1], Failure)), (calls[0], None))
        if made is None:
            made = plain.call(trial, *call)  # it raises, with its own traceback
        example, again = self._data(made, np), self._data(plain.call(trial, *call), np)
        advice = "draw from the random generator that it is given, as in generate(rng, tau)"
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(example[:5], again[:5], strict=True)):
            raise ValueError(f"generator: gives other data when it is called again with the same seed: {advice}")
        other = plain.attempt(trial, (np.array([1, TRIALS]), call[1]))
        if isinstance(other, dict) and np.array_equal(other["y"], example.y):
            checks.warn(f"the generator gives the same responses whatever its seed: {advice}")
        return example

    def _from_seeds(
        self, example: Data, seeds: np.ndarray, tau: np.ndarray, processes: Processes
    ) -> tuple[Data, np.ndarray]:
        """A data set that could not be made is all NaN, with a message."""
        blank, datasets, messages = jax.tree.map(lambda values: np.full(np.shape(values), np.nan), example), [], []
        for made in processes.map(self.generate, list(zip(seeds, tau, strict=True))):
            datasets.append(blank if isinstance(made, Failure) else self._data(made, np))
            messages.append(f"the generator raised {made.message}" if isinstance(made, Failure) else "")
            if jax.tree.map(np.shape, datasets[-1]) != jax.tree.map(np.shape, example):
                raise ValueError("generator: must give every data set the same numbers of rows and columns")
        return jax.tree.map(lambda *lanes: np.stack(lanes), *datasets), np.array(messages)

    def _data(self, made: object, xp: ModuleType) -> Data:
        """What the generator returned, checked, with the outcome's columns."""
        names = list(self.outcome.columns.values())
        if not names or not isinstance(made, dict):
            return _data(made, xp)
        data = _data({name: values for name, values in made.items() if name not in names}, xp)
        if wrong := [name for name in names if np.shape(made.get(name, 0)) != data.y.shape]:
            raise ValueError(f"generator: must return {wrong[0]!r}, which its outcome names, with a value for each row")
        return data._replace(columns={name: xp.array(made[name], float) for name in names})


def _seed(key: Array, *_: Array) -> Array:
    return jax.random.key_data(key)


def _data(made: object, xp: ModuleType) -> Data:
    """What a generator returned, checked, in NumPy or JAX."""
    if not isinstance(made, dict) or set(made) - {"X_test", "y_test", "weights"} != {"X", "y", "beta"}:
        raise ValueError("generator: must return a dict with X, y and beta, and perhaps X_test, y_test and weights")
    made = {name: xp.array(value, float) for name, value in made.items()}
    X, test = made["X"], made.get("X_test", made["X"])
    data = Data(X, made["y"], test, made.get("y_test", xp.full(test.shape[:1], xp.nan)), made["beta"])
    if X.ndim != 2 or (X.shape, test.shape) != (data.y.shape + data.beta.shape, data.y_test.shape + data.beta.shape):
        raise ValueError("generator: X must be (n, p), y (n,) and beta (p,), and the test rows must match them")
    if "weights" in made and made["weights"].shape != data.y.shape:
        raise ValueError("generator: weights must be (n,)")
    return data._replace(weights=made.get("weights"))
