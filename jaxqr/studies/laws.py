"""Error laws: NumPyro distributions and their mixtures, perhaps with a spread that depends on x."""

import inspect
from typing import TYPE_CHECKING, Annotated, Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from pydantic import AllowInfNan, BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

Number = Annotated[float, AllowInfNan(False)]
Positive = Annotated[Number, Field(gt=0)]


class Strict(BaseModel):
    """A part of a study that takes no unknown key and converts nothing."""

    model_config = ConfigDict(extra="forbid", strict=True, arbitrary_types_allowed=True)


class Spread(Strict):
    """Errors are multiplied by |constant + linear·x + square·x² + signal·|x'β||. Lists are padded with zeros."""

    constant: Number = 1.0
    linear: list[Number] = []
    square: list[Number] = []
    signal: Number = 0.0

    def at(self, X: Array, beta: Array) -> Array:
        """The multiplier for each row."""
        linear, square = (padded(values, len(beta)) for values in (self.linear, self.square))
        return jnp.abs(self.constant + X @ linear + X**2 @ square + self.signal * jnp.abs(X @ beta))


class Component(Strict):
    """`dist` names a NumPyro distribution, or is one. Other keys are its parameters."""

    model_config = ConfigDict(extra="allow")
    dist: Any = None
    weight: Positive = 1.0
    shift: Number = 0.0

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.dist is not None:
            self.distribution()
        elif not getattr(self, "mixture", None) or self.model_extra:
            raise ValueError("needs either dist with its parameters, or mixture")
        return self

    def distribution(self) -> "Distribution":
        """The NumPyro object."""
        from numpyro import distributions

        law, parameters = self.dist, self.model_extra or {}
        if isinstance(law, str):
            kind: Any = vars(distributions).get(law)
            if distributions.Distribution not in getattr(kind, "__mro__", ()):
                raise ValueError(f"dist: {law!r} is not a NumPyro distribution, such as Normal or StudentT")
            signature = {
                k: v for k, v in inspect.signature(kind.__init__).parameters.items() if k in kind.arg_constraints
            }
            for key in [*parameters, *(k for k, v in signature.items() if v.default is v.empty)]:
                if key not in signature or type(parameters.get(key)) not in (int, float):
                    raise ValueError(f"{key}: {law} takes a number for each of {', '.join(signature)}")
                if not (abs(parameters[key]) < 1e100 and kind.arg_constraints[key](float(parameters[key]))):
                    raise ValueError(f"{key}: {parameters[key]} is out of range for {law}")
            try:
                law = kind(**{key: float(value) for key, value in parameters.items()}, validate_args=False)
            except (TypeError, ValueError, AttributeError, IndexError):
                raise ValueError(f"dist: {law} is not a law of one number") from None
        if not isinstance(law, distributions.Distribution) or law.shape() or law.support.is_discrete:
            raise ValueError("dist: must be a continuous NumPyro distribution of one number")
        if type(law).cdf is distributions.Distribution.cdf:
            raise ValueError(f"dist: NumPyro's {type(law).__name__} has no cdf, so its quantiles are unknown")
        return law


class Law(Component):
    """With `centre`, the errors are shifted so that their τ-quantile is zero."""

    mixture: list[Component] = Field([], max_length=20)
    centre: bool = True
    spread: Spread = Spread()

    @model_validator(mode="before")
    @classmethod
    def _from_distribution(cls, value: object) -> object:
        if isinstance(value, dict) and "dist" in value and "mixture" in value:
            raise ValueError("give dist or mixture, not both")
        return value if isinstance(value, dict | Law) else {"dist": value}

    def draw(self, key: Array, count: int) -> Array:
        """Independent errors, before centring."""
        keys, parts = jax.random.split(key, len(self.mixture) + 2), self._parts()
        draws = jnp.stack([law.sample(k, (count,)) + shift for k, (_, shift, law) in zip(keys, parts, strict=False)])
        edges = jnp.cumsum(jnp.array([share for share, _, _ in parts]))[:-1, None]
        return draws[(jax.random.uniform(keys[-1], (count,)) > edges).sum(0), jnp.arange(count)]

    def quantile(self, tau: Array) -> Array:
        """By bisection on the CDF, over every order of magnitude."""
        parts = self._parts()

        def cdf(law: "Distribution", x: Array) -> Array:
            lower, upper = (getattr(law.support, f"{side}_bound", limit) for side, limit in _SIDES)
            return jnp.where(x <= lower, 0, jnp.where(x >= upper, 1, law.cdf(x)))

        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) / 2
            below = sum(share * cdf(law, _stretch(middle) - shift) for share, shift, law in parts) < tau
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        return _stretch(lax.fori_loop(0, 64, halve, (0 * tau - 130, 0 * tau + 130))[1])

    def _parts(self) -> list[tuple[float, float, "Distribution"]]:
        if not self.mixture:
            return [(1.0, self.shift, self.distribution())]
        total = sum(part.weight for part in self.mixture)
        return [(part.weight / total, self.shift + part.shift, part.distribution()) for part in self.mixture]


_SIDES = ("lower", -jnp.inf), ("upper", jnp.inf)


def _stretch(value: Array) -> Array:
    return 1e-25 * jnp.sinh(value)


def padded(values: list[float], length: int) -> Array:
    """The values, then zeros."""
    return jnp.array([*values, *[0.0] * (length - len(values))])
