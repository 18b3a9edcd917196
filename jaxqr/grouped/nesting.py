"""A normal draw of some coefficients together with nested effects, at a cost linear in the rows and the labels.

Effects are eliminated from the inside out, one column at a time. Each label of a column lies within one label of
every later column, so nothing fills in, and each step is arithmetic on vectors of labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxqr.core.axes import Designs, PerColumn, PerRow, Squares
from jaxqr.grouped.streams import Streams
from jaxqr.terms.base import Columns

RIDGE = 1e-12  # of a coefficient's information. It holds one near its last value where rounding errors would decide it
FLAT = 1e-14  # of a label's mean information: the precision of a fixed effect


def parents(inner: np.ndarray, outer: np.ndarray) -> np.ndarray | None:
    """The outer label of each inner one, if the rows' labels are nested."""
    found = np.zeros(inner.max() + 1, outer.dtype)
    found[inner] = outer
    return found if (found[inner] == outer).all() else None


def families(terms: Sequence[Columns]) -> list[list[int]]:
    """The terms' numbers, in chains that are nested from the inside out. Different chains are crossed."""
    found: list[list[int]] = []
    for k in sorted(range(len(terms)), key=lambda k: -terms[k].count):
        home = next((one for one in found if parents(terms[one[-1]].index, terms[k].index) is not None), None)
        if home is None:
            found.append([k])
        else:
            home.append(k)
    return found


class Summing:
    """Sums over the members of each label, in every lane."""

    def __init__(self, index: np.ndarray, count: int, lanes: int) -> None:
        places = (index + count * np.arange(lanes)[:, None]).ravel()
        shape = lanes * count, len(places)
        self._matrix = sparse.csc_array((np.ones(len(places)), places, np.arange(len(places) + 1)), shape)

    def __call__(self, values: Designs, weights: PerRow | None = None) -> Designs:
        """From (lanes, members, columns) to (lanes, columns, labels)."""
        lanes, _, columns = values.shape
        if weights is not None:
            self._matrix.data = weights.ravel()
        return np.ascontiguousarray((self._matrix @ values.reshape(-1, columns)).reshape(lanes, -1, columns).mT)


class _Column(NamedTuple):
    term: int
    place: int  # among the term's columns
    values: PerRow
    summing: Summing
    importance: PerRow  # of each label
    outward: list[tuple[np.ndarray, Summing] | None]  # the way to each later column's labels, unless they are the same


class Family:
    """Nested terms beside the columns X, which are (lanes, rows, columns)."""

    def __init__(self, X: Designs, terms: Sequence[Columns], weights: PerRow) -> None:
        (lanes, rows, _), self.terms, last = X.shape, terms, terms[-1]
        sums = Summing(last.index, last.count, lanes)(np.stack([weights, weights > 0], -1))
        means = sums[:, 0] / np.maximum(sums[:, 1], 1)
        # An outermost label counts by its rows' mean weight, and together they count as Kish's effective number.
        means *= means.sum(1, keepdims=True) / (means**2).sum(1, keepdims=True)
        means[sums[:, 1] == 0] = 1
        self.importance = means[:, last.index]
        self.of_labels = [means[:, parents(term.index, last.index)] for term in terms]

        places = [(k, j) for k, term in enumerate(terms) for j in range(term.values.shape[-1])]
        self._columns = []
        for number, (k, j) in enumerate(places):
            term, later = terms[k], [terms[other] for other, _ in places[number + 1 :]]
            links = [(parents(term.index, outer.index), outer.count) for outer in later]
            outward = [None if _same(up) else (up, Summing(up, count, lanes)) for up, count in links if up is not None]
            values, summing = np.ascontiguousarray(term.values[..., j]), Summing(term.index, term.count, lanes)
            self._columns.append(_Column(k, j, values, summing, self.of_labels[k], outward))
        self._table = np.concatenate([*(term.values for term in terms), X, np.zeros((lanes, rows, 1))], -1)
        self._last = np.zeros((lanes, X.shape[-1]))
        self._dense = np.ascontiguousarray(self._table[..., len(places) :].mT)

    def draw(
        self, rng: Streams, y: PerRow, o: PerRow, prior: PerColumn, precisions: Sequence[np.ndarray | None]
    ) -> tuple[PerColumn, list[np.ndarray]]:
        """Coefficients, and each term's effects as (lanes, size, labels), for errors with precisions o.

        `prior` and `precisions` are those of the coefficients and of each term's effects. Fixed effects have none.
        """
        self._table[..., -1] = self._dense[:, -1] = y
        count, gram = len(self._columns), (self._dense * (o * self.importance)[:, None]) @ self._dense.mT
        ridge = RIDGE * np.diagonal(gram, 0, 1, 2)[:, :-1]
        sums = [one.summing(self._table, o * one.values)[:, k:] for k, one in enumerate(self._columns)]
        for one, own in zip(self._columns, sums, strict=True):
            if (precision := precisions[one.term]) is None:
                own[:, 0] += np.where(own[:, 0] > 0, FLAT, 1) * own[:, 0].mean(
                    1, keepdims=True
                )  # a label may lack rows
            else:
                own[:, : precision.shape[1] - one.place] += precision[:, one.place, one.place :, None]

        ratios = []
        for k, (one, own) in enumerate(zip(self._columns, sums, strict=True)):
            ratios.append(ratio := own[:, 1:] / own[:, :1])
            for step, link in enumerate(one.outward):
                change = own[:, step + 1, None] * ratio[:, step:]
                sums[k + step + 1] -= change if link is None else link[1](change.mT)
            gram -= (own[:, count - k :] * one.importance[:, None]) @ ratio[:, count - k - 1 :].mT

        beta = normal_draw(rng, gram[:, :-1, :-1], prior + ridge, gram[:, :-1, -1:] + (ridge * self._last)[..., None])
        self._last, beta = beta, beta[:, None]

        effects: list[np.ndarray] = []
        for one, own, ratio in zip(self._columns[::-1], sums[::-1], ratios[::-1], strict=True):
            drawn = ratio[:, -1] - (beta @ ratio[:, len(effects) : -1])[:, 0]
            drawn += rng.normal(drawn.shape) / np.sqrt(own[:, 0])
            for step, (link, later) in enumerate(zip(one.outward, effects, strict=True)):
                drawn -= ratio[:, step] * (later if link is None else later[:, link[0]])
            effects.insert(0, drawn)
        each = iter(effects)
        return beta[:, 0], [np.stack([next(each) for _ in range(term.values.shape[-1])], 1) for term in self.terms]


def normal_draw(rng: Streams, gram: Squares, prior: PerColumn, pull: Designs) -> PerColumn:
    """Coefficients whose precision is gram + diag(prior), which times their mean is the column `pull`."""
    matrix = gram + prior[:, None] * np.eye(prior.shape[1])
    return np.asarray(np.linalg.solve(matrix, pull + np.linalg.cholesky(matrix) @ rng.normal(pull.shape))[..., 0])


def _same(index: np.ndarray) -> bool:
    return bool((index == np.arange(len(index))).all())
