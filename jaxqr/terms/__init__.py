"""Parts of the quantile whose coefficients have a learnt variance. A new term subclasses `Term` and is registered."""

from jaxqr.terms.base import Term
from jaxqr.terms.intercepts import GroupEffects, RandomIntercept
from jaxqr.terms.smooth import Smooth

BY_NAME: dict[str, type[Term]] = {}


def register(kind: type[Term]) -> None:
    """Let saved fits hold this kind of term."""
    BY_NAME[kind.__name__] = kind


register(RandomIntercept)
register(GroupEffects)
register(Smooth)

__all__ = ["BY_NAME", "GroupEffects", "RandomIntercept", "Smooth", "Term", "register"]
