"""The linear mixed model that stands in for the imputation model wherever a formula serves better than its draws."""

import functools

import numpy as np

from jaxqr.grouped import nesting
from jaxqr.grouped.impute import Imputations
from jaxqr.plan.absorb import within
from jaxqr.plan.algebra import compare
from jaxqr.plan.dependence import Dependence

NEARLY_FLAT = 1e-6  # over their variance: the precision of fixed effects, which must only tell them from the intercept
CLIP = 2.5  # scales, at which an error's score stops growing
FEWEST_LABELS = 6  # whose own sums can show dependence. Of fixed effects, only the largest set is taken for a sample
THINNING = 1.3  # a slope that is left out also lowers the density at outer x, which is seldom plain enough to be seen
RIDGE = 1e-14  # of the mean variance, for columns that say nothing


class Linear:
    """The rows with the effects taken out, and a further row for each effect's prior. Their errors are independent."""

    def __init__(self, found: Imputations, y: np.ndarray, dependence: Dependence) -> None:
        sample, centre = found.sample, found.at(None)
        self.found, self.dependence, X, terms = found, dependence, sample.X, sample.terms
        scales = found.noise.scales(sample.columns, terms)
        self.curvature = (sample.weights > 0) / scales**2
        roots = []
        for effects, drawn in zip(centre.effects, found.states.location.precisions, strict=True):
            covariance = effects.var(keepdims=True)[0] + RIDGE if drawn is None else np.linalg.inv(drawn).mean(0)
            roots.append(np.linalg.cholesky(np.linalg.inv(covariance)))
        fixed = [term.law == "fixed" for term in terms]
        priors = [root @ root.T * (NEARLY_FLAT if flat else 1) for root, flat in zip(roots, fixed, strict=True)]
        rest, self.responses = within(X, self.curvature, terms, priors)
        # Fixed effects have no law, except that their mean is the intercept.
        only_intercept = sample.intercept * (np.arange(X.shape[1]) == 0)
        between = (
            (root.T @ part * (only_intercept if flat else 1)).reshape(-1, X.shape[1])
            for root, part, flat in zip(roots, self.responses, fixed, strict=True)
        )
        self.rows = np.vstack([rest / scales[:, None], *between])
        self._effect_scores = np.concatenate(
            [(u[-1].T @ root).ravel() for u, root in zip(centre.effects, roots, strict=True)]
        )

        # A label's row has the weight and the clusters of one of its own rows, taken at random.
        order, members = np.random.default_rng(0).permutation(len(X)), [np.arange(len(X))]
        order = order[np.argsort(sample.weights[order] > 0, kind="stable")]
        for term in terms:
            member = np.zeros(term.count, int)
            member[term.index[order]] = order
            members.append(member.repeat(term.values.shape[1]))
        self._members = np.concatenate(members)
        self.weights = sample.weights[self._members]

        self._variance = _squares(self.rows, self.weights**2)
        self.complete = _sandwich(X / scales[:, None], sample.weights)  # the covariance if the effects were known
        self.covariance = _sandwich(self.rows, self.weights)
        errors = found.residuals(centre, y, slice(-1, None))[0] / scales
        self.excess = self.excess_of(errors.clip(-CLIP, CLIP), self.covariance, 0.5)

    def excess_of(self, scores: np.ndarray, covariance: np.ndarray, tau: float) -> np.ndarray:
        """What dependence between the rows' scores adds to the `covariance` of an estimate that rests on them."""
        terms, count = self.found.sample.terms, len(scores)
        scores = scores / (np.sqrt(np.average(scores**2, weights=self.weights[:count])) + RIDGE)
        scores, found = np.append(scores, self._effect_scores), self._variance[None]

        # A group's rows are a cluster, in case the model lacks one of its slopes. Crossed groups each add their part.
        largest = max(terms, key=lambda term: term.count)
        telling = [term for term in terms if term.count >= FEWEST_LABELS and (term.law != "fixed" or term is largest)]
        for family in nesting.families(telling):
            each = (self._added(Dependence((telling[k].index,)), scores, slice(count), tau) for k in family)
            found = found + THINNING * (
                functools.reduce(larger, (self._variance + one for one in each)) - self._variance
            )

        if dependence := self.dependence:  # the labels that lie inside one cluster or period take part in it
            ways = [*dependence.clusters, *([] if dependence.periods is None else [dependence.periods])]
            inside = [any(nesting.parents(term.index, way) is not None for way in ways) for term in terms]
            kept = np.repeat([True, *inside], [count, *(term.count * term.values.shape[1] for term in terms)])
            found = larger(found, self._variance + self._added(dependence, scores, kept, tau))
        versus = compare(covariance[None], np.linalg.inv(self._variance)[None])
        bread = versus.matrix(np.sqrt(versus.ratios))[0]  # bread·variance·bread is the covariance
        return np.asarray(bread @ (found[0] - self._variance) @ bread)

    def _added(self, dependence: Dependence, scores: np.ndarray, kept: np.ndarray | slice, tau: float) -> np.ndarray:
        """To the variance of some rows' sum. `Dependence` expects rows of order one, and the slopes of a check loss."""
        members, weights, periods = self._members[kept], self.weights[kept], dependence.periods
        clusters = tuple(index[members] for index in dependence.clusters)
        dependence = Dependence(clusters, None if periods is None else periods[members])
        unit, size = np.sqrt(np.trace(self._variance)), np.sqrt(tau * (1 - tau))
        rows = self.rows[kept] / unit
        own = size**2 * _squares(rows, weights**2)[None]
        return (dependence.variance(rows[None], weights[None], size * scores[None, kept], own) - own) * (
            unit / size
        ) ** 2


def larger(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In each direction, of two batches of covariances."""
    versus = compare(first, second)
    return versus.matrix(np.maximum(versus.ratios, 1))


def _squares(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    found = (rows.T * weights) @ rows
    return np.asarray(found + RIDGE * np.diag(np.diag(found) + RIDGE * np.trace(found)))


def _sandwich(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    bread = np.linalg.inv(_squares(rows, weights))
    return np.asarray(bread @ _squares(rows, weights**2) @ bread)
