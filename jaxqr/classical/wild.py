"""Responses that lie far beyond all the others, such as missing-value codes.

A quantile fit sees only which side of it such a row lies on, so it is the same with a milder value there.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Numeric

BULK = 0.7  # the share of the rows that is always ordinary
GAP = 20  # a value this many times as far from the median as the one before it is not of the same kind
FARTHEST = 1000  # times the bulk's reach, for codes so varied that they leave no gap
FAR = 100  # times the ordinary reach: no estimate of the density at a quantile looks that far


class Ordinary(NamedTuple):
    """The median response, and the greatest distance from it of one that is not wild."""

    centre: Numeric
    reach: Numeric

    def cut(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals, cut far out, so that a wild value does not set the scale of rounding errors."""
        return residuals.clip(-FAR * self.reach, FAR * self.reach)


def median(y: np.ndarray) -> np.ndarray:
    """Along the last axis, which is kept. It is several times as quick as NumPy's, at any size."""
    ordered, rows = np.sort(y), y.shape[-1]
    if y.ndim == 1:
        return np.array([ordered.item((rows - 1) // 2) / 2 + ordered.item(rows // 2) / 2], np.result_type(y, 1.0))
    return np.asarray(ordered[..., (rows - 1) // 2, None] / 2 + ordered[..., rows // 2, None] / 2)


def ordinary_range(y: np.ndarray, gap: float = GAP) -> Ordinary:
    """Walk outwards from the bulk of the responses until the first wild one. A batch gives (problems, 1) arrays."""
    rows, centre = y.shape[-1], median(y)
    sizes = np.abs(y - centre)
    sizes.sort()
    outer, reach = sizes[..., int(BULK * rows) :], sizes[..., -1:]
    evident = y.ndim == 1 and outer.item(-1) <= gap * outer.item(0)
    if not evident and _leaps(outer, outer[..., :1], gap).any():
        ties = (sizes == 0).sum(-1, keepdims=True)  # they say nothing of the spread
        first = np.maximum(int(BULK * rows), (ties + rows - 1) // 2)
        last = np.ones(sizes.shape, bool)  # which values have no ordinary one after them
        last[..., :-1] = _leaps(sizes, np.take_along_axis(sizes, first, -1), gap)
        reach = np.take_along_axis(sizes, (last & (np.arange(rows) >= first)).argmax(-1, keepdims=True), -1)
    return Ordinary(centre, reach) if y.ndim > 1 else Ordinary(centre.item(), reach.item())


def _leaps(sizes: np.ndarray, bulk: np.ndarray, gap: float) -> np.ndarray:
    """Whether the next of these ascending sizes is wild beside each one."""
    return np.asarray(sizes[..., 1:] > np.minimum(gap * sizes[..., :-1], FARTHEST * bulk))
