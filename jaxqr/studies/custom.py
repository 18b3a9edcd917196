"""Data sets from a user's JAX function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from jaxqr.outcomes import Continuous
from jaxqr.studies.laws import Law, Strict
from jaxqr.studies.scenario import Data, Scenario


class Custom(Strict):
    """`generate(key, tau)` returns a dict with X, y and the true beta, and perhaps X_test, y_test and weights."""

    generate: Callable[..., Any]
    intercept: bool = False  # X's first column, which is then not shrunk
    outcome: Continuous = Continuous()
    groups: int | None = Field(None, ge=2)  # row i is in group i mod groups
    clusters: int | None = Field(None, ge=2)  # and likewise

    def scenarios(self, laws: dict[str, Law]) -> list[Scenario]:
        """The one scenario."""
        with jax.enable_x64(True):
            shapes = jax.eval_shape(self._generate, jax.random.key(0), jnp.asarray(0.5))
        rows, columns = shapes.X.shape
        if max(self.groups or 0, self.clusters or 0) > rows:
            raise ValueError(f"generator: groups and clusters must be at most the {rows} rows")
        terms = ["Intercept"] * self.intercept + [f"x{j + 1}" for j in range(columns - self.intercept)]
        parts: dict[str, Any] = {"groups": self.groups, "clusters": self.clusters, "outcome": self.outcome}
        content = {name: value for name, value in parts.items() if value not in (None, Continuous())}
        labels, weighted = {"n": rows, "p": columns - self.intercept}, shapes.weights is not None
        return [
            Scenario(labels, terms, rows, self._generate, self.intercept, content=content, weighted=weighted, **parts)
        ]

    def _generate(self, key: Array, tau: Array, *_: Array) -> Data:
        made = self.generate(key, tau)
        if not isinstance(made, dict) or set(made) - {"X_test", "y_test", "weights"} != {"X", "y", "beta"}:
            raise ValueError("generator: must return a dict with X, y and beta, and perhaps X_test, y_test and weights")
        made = {name: jnp.asarray(value, float) for name, value in made.items()}
        X, test = made["X"], made.get("X_test", made["X"])
        data = Data(X, made["y"], test, made.get("y_test", jnp.full(len(test), jnp.nan)), made["beta"])
        if X.ndim != 2 or (X.shape, test.shape) != (
            data.y.shape + data.beta.shape,
            data.y_test.shape + data.beta.shape,
        ):
            raise ValueError("generator: X must be (n, p), y (n,) and beta (p,), and the test rows must match them")
        if "weights" in made and made["weights"].shape != data.y.shape:
            raise ValueError("generator: weights must be (n,)")
        return data._replace(weights=made.get("weights"))
