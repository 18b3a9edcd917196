"""How a response relates to its linear quantile μ = x'β. A new outcome subclasses `Continuous` and is registered."""

from jaxqr.outcomes.binary import Binary
from jaxqr.outcomes.censored import Censored
from jaxqr.outcomes.continuous import Continuous, check_loss
from jaxqr.outcomes.count import Count
from jaxqr.outcomes.survival import Survival

BY_NAME: dict[str, type[Continuous]] = {}


def register(kind: type[Continuous]) -> None:
    """Let saved fits hold this kind of outcome."""
    BY_NAME[kind.__name__] = kind


register(Continuous)
register(Censored)
register(Binary)
register(Survival)
register(Count)

__all__ = ["BY_NAME", "Binary", "Censored", "Continuous", "Count", "Survival", "check_loss", "register"]
