"""A point near one problem's exact fit, by Newton's method on the loss with its corner rounded.

Only the loss's slopes are read, so a wild response counts by its side alone. A poor point costs time, and no accuracy.
"""

import numpy as np

from jaxqr import runner

MOST_ROUNDS = 30  # 4 to 8 are usual, and twice that with heavy ties
GLANCE = 4000  # rows from which a band's width is judged
SHORT = 1e-6  # the length of a row that no fit can move
WIDEST_BAND = 0.5  # as a share of the rows
FOLLOW = 0.5  # the band is at least so many times as wide as the last step was long
SETTLED = 0.3  # a step's length over the narrowest band's width
RIDGE = 0.05  # of the mean curvature, for directions in which the band has few rows
OVERSHOOT, MOST_CUTS = 0.5, 8  # a step is cut while it ends on an upward slope this much as steep as its first


def fit(
    X: np.ndarray, y: np.ndarray, kinks: np.ndarray, down: np.ndarray, lengths: np.ndarray, band: int
) -> np.ndarray:
    """β. The corner is rounded across the `band` rows that are nearest, for their `lengths`."""
    columns = X.shape[1]
    beta, residual, move = np.zeros(columns), y, np.inf
    half, middle = kinks / 2, kinks / 2 - down
    counted = ((kinks > 0) & (lengths > SHORT)).nonzero()[0]
    some = counted[:: 1 + len(counted) // GLANCE]

    def slopes(scaled: np.ndarray) -> np.ndarray:
        return np.asarray(scaled.clip(-1, 1) * half + middle)

    for _ in range(MOST_ROUNDS):
        runner.check_in()
        margins = np.sort(np.abs(residual[some]) / lengths[some])
        margins = margins[margins.searchsorted(0, "right") :]
        if not len(margins):
            break
        least, most = (margins[int(len(margins) * min(share, WIDEST_BAND))] for share in (band / len(counted), 1))
        sharpness = 1 / ((width := min(max(least, FOLLOW * move), most)) * lengths)
        scaled = residual * sharpness
        inside = (np.abs(scaled) <= 1).nonzero()[0]
        thinning = max(1, len(inside) // band)
        inside = inside[::thinning]
        bent = X.take(inside, 0) * np.sqrt(thinning * half[inside] * sharpness[inside])[:, None]
        hessian, pull = bent.T @ bent, slopes(scaled) @ X
        hessian.flat[:: columns + 1] += RIDGE * hessian.trace() / columns
        if not 0 < hessian.trace() < np.inf:
            break
        step = np.linalg.solve(hessian, pull)
        rise, descent = X @ step, step @ pull
        if not 0 < descent < np.inf:
            break
        for _ in range(MOST_CUTS):
            if (ascent := -slopes(scaled - rise * sharpness) @ rise) <= OVERSHOOT * descent:
                break
            share = descent / (descent + ascent)
            step, rise, descent = share * step, share * rise, share * descent
        beta, residual = beta + step, residual - rise
        move = np.sqrt(np.mean((rise[some] / lengths[some]) ** 2))
        if move <= SETTLED * least and width <= 2 * least:
            break
    return beta
