"""Data sets from a user's JAX function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.studies.laws import Law, Strict
from jaxqr.studies.scenario import Data, Scenario


class Custom(Strict):
    """`generate(key, tau)` returns a dict with X, y and the true beta, and perhaps X_test and y_test."""

    generate: Callable[..., Any]
    intercept: bool = False  # X's first column, which is then not shrunk

    def scenarios(self, laws: dict[str, Law]) -> list[Scenario]:
        """The one scenario."""
        with jax.enable_x64(True):
            rows, columns = jax.eval_shape(self._generate, jax.random.key(0), jnp.asarray(0.5)).X.shape
        terms = ["Intercept"] * self.intercept + [f"x{j + 1}" for j in range(columns - self.intercept)]
        return [Scenario({"n": rows, "p": columns - self.intercept}, terms, rows, self._generate, self.intercept)]

    def _generate(self, key: Array, tau: Array, *_: Array) -> Data:
        made = self.generate(key, tau)
        if not isinstance(made, dict) or set(made) - {"X_test", "y_test"} != {"X", "y", "beta"}:
            raise ValueError("generator: must return a dict with X, y and beta, and perhaps X_test and y_test")
        made = {name: jnp.asarray(value, float) for name, value in made.items()}
        X, test = made["X"], made.get("X_test", made["X"])
        data = Data(X, made["y"], test, made.get("y_test", jnp.full(len(test), jnp.nan)), made["beta"])
        if X.ndim != 2 or (X.shape, test.shape) != (
            data.y.shape + data.beta.shape,
            data.y_test.shape + data.beta.shape,
        ):
            raise ValueError("generator: X must be (n, p), y (n,) and beta (p,), and the test rows must match them")
        return data
