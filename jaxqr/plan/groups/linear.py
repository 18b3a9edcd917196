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
THINNING = 1.3  # a slope that is left out also lowers the density at outer x, which is seldom plain enough to be seen
RIDGE = 1e-12  # of the mean variance, for columns that say nothing


class Linear:
    """The rows with the effects taken out, and a further row for each effect's prior. Their errors are independent."""

    def __init__(self, found: Imputations, y: np.ndarray, dependence: Dependence) -> None:
        sample, centre = found.sample, found.at(None)
        self.found, self.dependence, X, terms = found, dependence, sample.X, sample.terms
        scales = found.noise.scales(sample.columns, terms)
        self.curvature = (sample.weights > 0) / scales**2
        priors, scores = [], []
        for effects, drawn in zip(centre.effects, found.states.location.precisions, strict=True):
            covariance = np.linalg.inv(drawn).mean(0) if drawn is not None else effects.var(keepdims=True)[0] + RIDGE
            priors.append(np.linalg.inv(covariance) * (NEARLY_FLAT if drawn is None else 1))
            scores.append((effects[-1].T @ np.linalg.cholesky(np.linalg.inv(covariance))).ravel())
        rest, self.responses = within(X, self.curvature, terms, priors)
        between = [np.linalg.cholesky(prior).T @ part for prior, part in zip(priors, self.responses, strict=True)]
        self.rows = np.vstack([rest / scales[:, None], *(part.reshape(-1, X.shape[1]) for part in between)])
        self._effect_scores = np.concatenate(scores)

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
        if sample.intercept and any(term.law == "fixed" for term in terms):
            self.covariance[0], self.covariance[:, 0] = 0, 0
            self.covariance[0, 0] = self.complete[0, 0] + centre.coefficients[:, 0].var()
        errors = found.residuals(centre, y, slice(-1, None))[0] / scales
        self.excess = self.excess_of(errors.clip(-CLIP, CLIP), self.covariance, 0.5)

    def excess_of(self, scores: np.ndarray, covariance: np.ndarray, tau: float) -> np.ndarray:
        """What dependence between the rows' scores adds to the `covariance` of an estimate that rests on them."""
        count, size, terms = len(scores), np.sqrt(tau * (1 - tau)), self.found.sample.terms
        rows, weights = self.rows[None, :count], self.weights[None, :count]
        scores = size * scores / (np.sqrt(np.average(scores**2, weights=weights[0])) + RIDGE)
        found = independent = size**2 * self._variance[None]

        # A group's rows are a cluster, in case the model lacks one of its slopes. Crossed groups each add their part.
        own = size**2 * _squares(rows[0], weights[0] ** 2)[None]
        for family in nesting.families(terms):
            each = (Dependence((terms[k].index,)).variance(rows, weights, scores[None], own) for k in family)
            found = found + THINNING * (functools.reduce(larger, each) - own)
        if self.dependence:
            periods = None if self.dependence.periods is None else self.dependence.periods[self._members]
            dependence = Dependence(tuple(index[self._members] for index in self.dependence.clusters), periods)
            given = self.rows[None], self.weights[None], np.append(scores, size * self._effect_scores)[None]
            found = larger(found, dependence.variance(*given, independent))
        versus = compare(covariance[None], np.linalg.inv(independent))
        bread = versus.matrix(np.sqrt(versus.ratios))[0]  # bread·independent·bread is the covariance
        return np.asarray(bread @ (found - independent)[0] @ bread)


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
