"""Responses that lie far beyond all the others, such as missing-value codes.

A quantile fit sees only which side of it such a row lies on, so it is the same with a milder value there.
"""

from typing import NamedTuple

import numpy as np

BULK = 0.7  # the share of the rows that is always ordinary
GAP = 20  # a value this many times as far from the median as the one before it is not of the same kind
FARTHEST = 1000  # times the bulk's reach, for codes so varied that they leave no gap
FAR = 100  # times the ordinary reach: no estimate of the density at a quantile looks that far


class Ordinary(NamedTuple):
    """The median response, and the greatest distance from it of one that is not wild."""

    centre: float
    reach: float

    def cut(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals, cut far out, so that a wild value does not set the scale of rounding errors."""
        return residuals.clip(-FAR * self.reach, FAR * self.reach)


def ordinary_range(y: np.ndarray, gap: float = GAP) -> Ordinary:
    """Walk outwards from the bulk of the responses until the first wild one."""
    centre = float(np.median(y))
    sizes = np.sort(np.abs(y - centre))
    ties = np.searchsorted(sizes, 0, "right")  # they say nothing of the spread
    outer = sizes[max(int(BULK * len(y)), (ties + len(y) - 1) // 2) :]
    wild = outer[1:] > np.minimum(gap * outer[:-1], FARTHEST * outer[0])
    return Ordinary(centre, float(outer[wild.argmax() if wild.any() else -1]))
