"""Data sets from a linear model, over a grid of sizes, coefficients and correlations."""

import functools
import itertools
from typing import Annotated, Literal, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from pydantic import BeforeValidator, Field, model_validator

from jaxqr.outcomes import Binary, Censored, Continuous
from jaxqr.studies.laws import Law, Number, Positive, Spread, Strict, padded
from jaxqr.studies.scenario import MOST_VALUES, Data, Scenario

T = TypeVar("T")
Grid = Annotated[
    list[T], BeforeValidator(lambda v: list(v) if isinstance(v, list | tuple) else [v]), Field(min_length=1)
]
Predictors = list[Annotated[int, Field(ge=1)]]  # the numbers of those that are constant within a group or cluster
Marginal = Literal["normal", "uniform"]
MOST_SCENARIOS = 1000


class Limits(Strict):
    """Where the response is censored."""

    lower: Number | None = None
    upper: Number | None = None


class Grouping(Strict):
    """Normal random intercepts, and slopes on x1, x2 and so on that have these sds."""

    count: int = Field(ge=2)
    sd: Positive = 1.0
    slopes: list[Annotated[Number, Field(ge=0)]] | None = None
    shared: Predictors | None = None


class Clustering(Strict):
    """Rows in clusters of `size`, whose errors keep their law but have this correlation in normal scores."""

    size: int = Field(ge=2)
    correlation: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    shared: Predictors | None = None


class Linear(Strict):
    """y = intercept + x'β + spread(x)·error, for each combination of n, p, beta and correlation."""

    n: Grid[Annotated[int, Field(ge=5, le=1_000_000)]]
    beta: Annotated[
        dict[str, Annotated[list[Number], Field(min_length=1, max_length=10_000)]],
        BeforeValidator(lambda v: v if isinstance(v, dict) else {"": list(v) if isinstance(v, tuple) else v}),
        Field(min_length=1),
    ]
    p: Grid[Annotated[int, Field(ge=1, le=10_000)]] | None = None
    correlation: Grid[Annotated[Number, Field(gt=-1, lt=1)]] = [0.0]
    structure: Literal["ar1", "equal"] = "ar1"
    matrix: list[list[Number]] | None = None
    x: Marginal | list[Marginal] = "normal"  # a list is padded with "normal"
    intercept: Number | None = None
    test: int = Field(200, ge=1, le=1_000_000)
    censored: Limits | None = None
    binary: bool = False
    groups: Grouping | None = None
    clusters: Clustering | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.n) * len(self.beta) * len(self.p or [0]) * len(self.correlation) > MOST_SCENARIOS:
            raise ValueError(f"the grid has more than the limit of {MOST_SCENARIOS:,} scenarios")
        longest = max(map(len, self.beta.values()))
        if self.p and min(self.p) < longest:
            raise ValueError(f"p: must be at least the {longest} values in beta")
        if (max(self.n) + self.test) * max(self.p or [longest]) > MOST_VALUES:
            raise ValueError(f"n: (n + test) × p exceeds the limit of {MOST_VALUES:,}")
        for key in "n", "p", "correlation":
            if len(set(values := getattr(self, key) or [])) < len(values):
                raise ValueError(f"{key}: holds a value twice")
        if self.matrix is not None and self.correlation != [0.0]:
            raise ValueError("matrix: give it or correlation, not both")
        if self.censored and self.binary:
            raise ValueError("censored: cannot be combined with binary")
        if self.groups and len(self.groups.slopes or ()) > min(self.p or map(len, self.beta.values())):
            raise ValueError("groups.slopes: has more than p values")
        if self.groups and self.groups.count > min(self.n):
            raise ValueError("groups.count: must be at most n")
        if self.clusters and 2 * self.clusters.size > min(self.n):
            raise ValueError("clusters.size: must be at most half of n")
        for key, part in ("groups", self.groups), ("clusters", self.clusters):
            if part and max(part.shared or [0]) > min(self.p or map(len, self.beta.values())):
                raise ValueError(f"{key}.shared: names a predictor beyond p")
        return self

    def scenarios(self, laws: dict[str, Law]) -> list[Scenario]:
        """One for each point of the grid."""
        outcome = Censored(**self.censored.model_dump()) if self.censored else Binary() if self.binary else Continuous()
        result, intercept, groups = [], self.intercept is not None, self.groups.count if self.groups else None
        of_size = functools.cache(lambda n, p: functools.partial(self._generate, n, p, list(laws.values()), outcome))
        for n, (name, values), size, rho in itertools.product(
            self.n, self.beta.items(), self.p or [0], self.correlation
        ):
            p = size or len(values)
            for label, law in laws.items():
                self._check_truth(f"errors.{label}", law, p)
            labels = {"n": n, "p": p} | ({"beta": name} if name else {}) | ({} if self.matrix else {"correlation": rho})
            terms = ["Intercept"] * intercept + [f"x{j + 1}" for j in range(p)]
            beta = np.pad(np.array(values, float), (0, p - len(values)))
            generate = jax.tree_util.Partial(of_size(n, p), beta, self._root(p, rho))  # values, which compile nothing
            clusters = n // self.clusters.size if self.clusters else None
            result.append(Scenario(labels, terms, n, generate, intercept, outcome, groups, clusters=clusters))
        return result

    def _uniform(self, p: int) -> np.ndarray:
        """Which predictors are uniform."""
        kinds = [self.x] * p if isinstance(self.x, str) else [*self.x, *["normal"] * p][:p]
        return np.array(kinds) == "uniform"

    def _root(self, p: int, rho: float) -> np.ndarray | None:
        if self.matrix is None and rho == 0:
            return None
        distance = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
        matrix = rho ** (distance if self.structure == "ar1" else distance > 0)
        if self.matrix is not None:
            square = {len(self.matrix), *map(len, self.matrix)} == {p}
            if (
                not square
                or (matrix := np.array(self.matrix)).tolist() != matrix.T.tolist()
                or (np.diag(matrix) != 1).any()
            ):
                raise ValueError(f"design.matrix: must be a symmetric {p} × {p} matrix with ones on its diagonal")
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise ValueError(f"design.{'matrix' if self.matrix else 'correlation'}: is not positive definite") from None

    def _check_truth(self, key: str, law: Law, p: int) -> None:
        """Without centring, the true coefficients are known in two cases only."""
        spread = law.spread
        if max(len(spread.linear), len(spread.square)) > p:
            raise ValueError(f"{key}.spread: has more than p = {p} values")
        if law.centre:
            return
        if self.intercept is None:  # x is symmetric, so an even spread leaves the slopes alone
            known = not any(spread.linear)
        else:
            room = (
                spread.constant - np.abs(spread.linear) @ np.where(self._uniform(p), 3**0.5, 1e9)[: len(spread.linear)]
            )
            known = room >= 0 and not any(spread.square) and not spread.signal
        if not known:
            raise ValueError(
                f"{key}.centre: with this spread the quantile is not linear; centre the errors, "
                "or use an intercept, x = 'uniform' and a linear spread that stays positive"
            )

    def _generate(
        self,
        n: int,
        p: int,
        laws: list[Law],
        outcome: Continuous,
        beta: Array,
        root: Array | None,
        *lane: Array,
    ) -> Data:
        key, _, number, quantile = lane
        keys, rows = jax.random.split(key, 3), n + self.test
        X = jax.random.normal(keys[0], (rows, p))
        X = X if root is None else X @ root.T
        if self._uniform(p).any():
            X = jnp.where(self._uniform(p), 3**0.5 * jax.lax.erf(X / 2**0.5), X)
        counts = self.groups.count if self.groups else 1, n // self.clusters.size if self.clusters else 1
        for part, count in zip((self.groups, self.clusters), counts, strict=True):
            if part and part.shared:
                X = jnp.where(np.isin(np.arange(p) + 1, part.shared), X[np.arange(rows) % count], X)

        def draw(law: Law) -> Array:
            if self.clusters is None:
                return law.draw(keys[1], rows)
            own, common = jax.random.normal(keys[1], (2, rows))
            share = self.clusters.correlation
            return law.quantile(ndtr(share**0.5 * common[np.arange(rows) % counts[1]] + (1 - share) ** 0.5 * own))

        def under(law: Law) -> tuple[Array, Array]:
            errors = law.spread.at(X, beta) * (draw(law) - law.centre * quantile)
            moved = Spread(constant=0.0) if law.centre else law.spread
            return errors, quantile * jnp.append(moved.constant, padded(moved.linear, p))

        errors, shift = jax.lax.switch(number, [functools.partial(under, law) for law in laws])
        y = X @ beta + errors
        if self.groups:
            effects = self.groups.sd * jax.random.normal(keys[2], (self.groups.count,))
            y += effects[np.arange(rows) % self.groups.count]
        if self.groups and (sds := self.groups.slopes):
            effects = jnp.array(sds) * jax.random.normal(jax.random.fold_in(keys[2], 1), (self.groups.count, len(sds)))
            y += (X[:, : len(sds)] * effects[np.arange(rows) % self.groups.count]).sum(1)
        if self.intercept is not None:
            X, y = jnp.column_stack([jnp.ones(rows), X]), y + self.intercept
            beta = jnp.append(self.intercept, beta) + shift
        y = outcome.quantile(y)
        return Data(X[:n], y[:n], X[n:], y[n:], beta)
