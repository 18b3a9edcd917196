"""The plain outcome, which also lists everything that the rest of the package may ask of an outcome."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import numpy as np

from jaxqr.core.axes import Lanes, Numeric, RowLanes
from jaxqr.core.noise import Noise
from jaxqr.core.pytree import Pytree

LOGISTIC = 0.85  # tanh(0.85·z) is the curve closest to 2Φ(z) - 1


def check_loss(residual: Numeric, tau: Numeric) -> Numeric:
    """ρ(r) = r·(τ - 1{r < 0})."""
    return residual * (tau - (residual < 0))


class Continuous(Pytree):
    """y is observed, with the working likelihood exp(-loss/σ).

    Methods work elementwise on NumPy and JAX arrays alike. A subclass's fields are numbers in the units of y.
    """

    has_gibbs_step: ClassVar[bool] = True  # `residual` is asymmetric Laplace, so the loss is a normal mixture
    convex: ClassVar[bool] = True  # if not, a calibrated fit keeps the rows that are `informative` at its pilot
    corners: ClassVar[int | None] = 1  # how many times more rows than usual a screen must keep; None for all
    known_scale: ClassVar[float | None] = None  # σ, if the likelihood is a true one and y has no units
    has_working_likelihood: ClassVar[bool] = True  # if not, only a calibrated fit can use it

    @property
    def columns(self) -> dict[str, str]:
        """The fields that name a column of the data, with its name."""
        return {}

    def on_rows(self, table: Mapping[str, np.ndarray]) -> Self:
        """The outcome with each named column's values in place of its name. Rows are then the last axis of y and μ."""
        return (
            self.replace(**{field: table.get(name) for field, name in self.columns.items()}) if self.columns else self
        )

    def quantile(self, mu: Numeric) -> Numeric:
        """The quantile of the observed response."""
        return mu

    def predicted(self, mu: Numeric, tau: Numeric) -> Numeric:
        """The same, for an outcome whose link depends on the level."""
        return self.quantile(mu)

    def unrounded(self, mu: Numeric, tau: Numeric) -> Numeric:
        """What marginal effects are of: the prediction, or a smooth stand-in if that moves in steps."""
        return self.predicted(mu, tau)

    def underlying(self, mu: Numeric, tau: Numeric) -> Numeric:
        """The quantile of the continuous variable behind the response, between whose levels centiles are found."""
        return mu

    def span(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest values of that variable that are recorded as the response y."""
        return self.linearised(y), self.linearised(y)

    def recorded(self, value: Numeric) -> Numeric:
        """The response for a value of that variable."""
        return self.quantile(value)

    def linearised(self, y: Numeric) -> Numeric:
        """The response on the scale of μ, such as log y. It undoes `quantile`, and the methods below get it as y."""
        return y

    def informative(self, value: Numeric) -> Numeric:
        """Whether a response or a fitted value lies where the two can be compared."""
        return value == value

    def exact(self, y: np.ndarray) -> np.ndarray:
        """Which responses are points of a continuous law, among which ties are a surprise."""
        return np.asarray(self.informative(y))

    def censored(self, y: np.ndarray) -> np.ndarray:
        """Which responses are only known to lie beyond their value."""
        return ~np.asarray(self.informative(y))

    @property
    def has_check_loss(self) -> bool:
        """Whether a subclass has left the loss as it is here."""
        return type(self).loss is Continuous.loss

    def loss(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        """Minus σ times the log likelihood, up to a term free of μ."""
        return check_loss(y - mu, tau)

    def slope(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        """The loss's derivative in μ."""
        return (y < mu) - tau

    def smoothed(self, y: Numeric, mu: Numeric, tau: Numeric, width: Numeric) -> tuple[Numeric, Numeric]:
        """The loss's first two derivatives when μ is blurred with standard deviation `width`."""
        sharpness = LOGISTIC / width
        side = mu.__array_namespace__().tanh((mu - y) * sharpness)
        return side / 2 + (0.5 - tau), (1 - side * side) * sharpness / 2

    def margin(self, y: Numeric, mu: Numeric) -> Numeric:
        """How far μ can move while the loss stays linear."""
        return abs(y - mu)

    def residual(self, rng: Noise, y: RowLanes, mu: RowLanes, tau: Lanes) -> RowLanes:
        """The asymmetric Laplace error, drawn if it is latent."""
        return y - mu

    def probability(self, mu: Numeric, tau: Numeric) -> Numeric:
        """P(y = 1), for an outcome that has one."""
        raise ValueError("predict_proba needs outcome=outcomes.Binary()")

    def first_level(self, y: Numeric, tau: Numeric) -> Numeric:
        """The level from which the pilot walks to `tau`. Rows are the last axis."""
        return tau

    def weak_sd(self, tau: Numeric) -> Numeric | None:
        """The default prior's standard deviation in working units. None makes it as wide as the fit needs."""
        return None

    def in_units(self, centre: float, size: float) -> Self:
        """The same outcome for (y - centre) / size."""
        changed: Self = jax.tree.map(lambda value: (value - centre) / size, self)
        return changed

    def check_options(self, used: set[str]) -> None:
        """Refuse any of "weights", "scale" and "group" that cannot go with this outcome."""

    def check_response(self, y: np.ndarray, name: str) -> None:
        """Refuse a user's response that this outcome cannot have given. Folds and studies are not checked."""

    def doubts(self, y: np.ndarray, mu: np.ndarray, levels: np.ndarray, columns: int) -> list[str]:
        """Warnings about a fit, whose `mu` is (rows, levels)."""
        return []

    def unidentified(self, levels: str, terms: str) -> str:
        """The warning for levels at which the data set no limit to some terms."""
        return f"tau = {levels} is not identified for {terms}"
