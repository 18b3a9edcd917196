"""Times to an event that is not seen in every row."""

from typing import Self

import numpy as np

from jaxqr import checks
from jaxqr.core.axes import Numeric
from jaxqr.outcomes.continuous import Continuous


class Survival(Continuous):
    """The response is a time, or its logarithm. Where the column `event` is false or 0, the true time is later.

    Censoring may depend on the predictors in any way, but given them it must say nothing about the time.
    """

    event: Numeric

    has_working_likelihood = False

    def __post_init__(self) -> None:
        if not isinstance(self.event, str):
            raise TypeError(f"Survival: event must be the name of a column, not {type(self.event).__name__}")

    @property
    def columns(self) -> dict[str, str]:
        return {"event": self.event} if isinstance(self.event, str) else {}

    def exact(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(self.event == 1)

    def censored(self, y: np.ndarray) -> np.ndarray:
        return ~self.exact(y)

    def in_units(self, centre: float, size: float) -> Self:
        return self

    def check_response(self, y: np.ndarray, name: str) -> None:
        if not set(values := np.unique(self.event).tolist()) <= {0, 1}:
            raise ValueError(
                "the event column must be true or 1 where the event was seen, and false or 0 where the time is "
                f"censored, not {checks.listed(f'{value:g}' for value in values)}"
            )
        if not self.event.any():
            raise ValueError(f"every value of {name} is censored: the event column must be 1 where the event was seen")

    def unidentified(self, levels: str, terms: str) -> str:
        return (
            f"tau = {levels} is not identified for {terms}: follow-up ends before enough events lie beyond that "
            "quantile, so the estimate is an extrapolation. Use a lower level"
        )
