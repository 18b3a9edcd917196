"""A batch of regression problems of one shape."""

from typing import NamedTuple

from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow
from jaxqr.outcomes import Continuous
from jaxqr.plan.algebra import times, total
from jaxqr.priors import Normal
from jaxqr.priors.scale import Scale
from jaxqr.terms.base import Columns


class Problems(NamedTuple):
    """The arrays are NumPy's, or JAX's if the scale is stated and there are no terms."""

    X: Designs
    y: PerRow
    weights: PerRow
    tau: PerProblem
    outcome: Continuous
    offset: PerRow = 0.0
    terms: tuple[Columns, ...] = ()
    prior: Normal | None = None  # None is as wide as the fit needs
    scale: Scale | None = None  # None is the calibrated learning rate
    jitter: PerRow = 0.0  # it spreads tied responses over the interval that they were rounded from
    blank_columns: PerProblem = 0  # of zeros, which only fill X out to the batch's shape
    design_effect: PerProblem = 1.0  # how many of these rows tell as much as one whose response was seen

    def fitted(self, beta: PerColumn, effects: tuple[Numeric, ...] = ()) -> PerRow:
        """μ."""
        mu = times(self.X, beta) + self.offset
        return sum((term.times(u) for term, u in zip(self.terms, effects, strict=False)), mu)

    @property
    def columns(self) -> PerProblem:
        """The number of coefficients."""
        return self.X.shape[-1] - self.blank_columns

    @property
    def mean_weight(self) -> PerProblem:
        """Σw²/Σw, by which unequal weights widen the estimate's law more than the posterior."""
        return self.design_effect * total(self.weights**2) / total(self.weights)

    @property
    def effective_rows(self) -> PerProblem:
        """Kish's effective sample size."""
        return total(self.weights) / self.mean_weight
