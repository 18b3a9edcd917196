"""Group terms that the data cannot support, or support only poorly."""

from collections.abc import Sequence

import numpy as np

from jaxqr.checks import listed, warn
from jaxqr.fitting import doubts, labels
from jaxqr.grouped import nesting
from jaxqr.outcomes import Count, Survival
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups import fixed
from jaxqr.plan.groups.pool import Pooled
from jaxqr.plan.groups.sample import bounds
from jaxqr.terms import RandomIntercept, Term

FEWEST_FIXED = 3  # rows for each label: the difference of two errors is symmetric, whatever their law
MOST_ERROR = 0.3  # standard errors of Monte Carlo error
FEWEST_BEYOND = 5  # of a label's rows, beyond the quantile
FEWEST_EVENTS = 5  # beyond a quantile


def refuse(dataset: Dataset, terms: Sequence[Term]) -> None:
    """Effects that cannot be told from the errors, or from a coefficient."""
    for term, columns in zip(terms, dataset.terms, strict=True):
        if isinstance(term, RandomIntercept) and columns.count == len(dataset.y):
            raise ValueError(
                f"every row has its own label in {labels.title(term)}, so effects cannot be told from errors"
            )
        if (
            isinstance(term, RandomIntercept)
            and np.ptp(dataset.y)
            and nesting.parents(columns.index, dataset.y) is not None
        ):
            raise ValueError(
                f"the response is constant within each label of {labels.title(term)}: fit one row for each"
            )
        if term.law == "fixed":
            _refuse_unbounded(dataset, term, columns.index)
    if defect := fixed.defect(dataset):
        raise ValueError(f"{defect}: remove terms, or use random effects")


def _refuse_unbounded(dataset: Dataset, term: Term, index: np.ndarray) -> None:
    """Labels whose every response could lie any distance to one side."""
    lost = sum(int((np.bincount(index, np.isfinite(side)) == 0).sum()) for side in bounds(dataset))
    if lost:
        state = "0" if isinstance(dataset.outcome, Count) else "censored"
        raise ValueError(
            f"every response is {state} in {lost:,} of the labels of {labels.title(term)}, which leaves them no finite "
            "fixed effect: remove their rows, or use random effects"
        )


def about_fit(dataset: Dataset, terms: Sequence[Term], pooled: Sequence[Pooled]) -> None:
    """Groups too short to show the errors' law, and imputations that have not converged."""
    rows = len(dataset.y)
    for term, columns in zip(terms, dataset.terms, strict=True):
        size = columns.values.shape[1]
        if term.law == "fixed" and np.median(np.bincount(columns.index)[columns.index]) < FEWEST_FIXED:
            warn(
                f"most labels in {labels.title(term)} have fewer than {FEWEST_FIXED} rows, which with fixed effects "
                "cannot show whether the errors are skewed: only the slopes at the median are reliable"
            )
        elif isinstance(term, RandomIntercept) and size > 1 and np.bincount(columns.index).max() <= size:
            warn(
                f"no label in {labels.title(term)} has more rows than its {size} effects, so these {rows:,} rows "
                "can hardly tell the effects from the errors: only the median is reliable"
            )
    if pooled and pooled[0].linear.found.is_perfect:
        warn("the fit within groups is perfect, or nearly: without noise, standard errors mean nothing")
    elif slow := [one.tau for one in pooled if one.relative_error > MOST_ERROR]:
        warn(
            f"the groups' effects have not converged at tau = {listed(slow)}, so the intervals allow for much "
            "Monte Carlo error. Run them for longer, with thin=4 or more"
        )


def about_exact_fit(dataset: Dataset, terms: Sequence[Term], levels: np.ndarray) -> None:
    """An effect that rests on a few rows takes in part of their quantile."""
    for term, columns in zip(terms, dataset.terms, strict=True):
        size = np.median(np.bincount(columns.index)[columns.index])
        if (short := (size * np.minimum(levels, 1 - levels) < FEWEST_BEYOND) & (levels != 0.5)).any():
            warn(
                f"with about {size:.0f} rows for each label of {labels.title(term)}, exact estimates at tau = "
                f"{listed(levels[short])} are biased towards those of the median: jaxqr.fit corrects that"
            )


def unidentified(pooled: Pooled) -> list[str]:
    """The coefficients of a level beyond which hardly any event was seen, or of a subgroup whose counts are all 0."""
    dataset = pooled.grouped
    if pooled.link:
        return doubts.unidentified_terms(dataset, pooled.link.pilot)
    if not isinstance(dataset.outcome, Survival):
        return []
    beyond = pooled.above & (dataset.outcome.event == 1)
    return dataset.basis.terms * int(beyond.sum() < FEWEST_EVENTS)
