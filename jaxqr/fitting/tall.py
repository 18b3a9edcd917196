"""Many exact fits near one known point, by summing the rows far above it and far below into one linear term.

If those rows keep their sides, the small problem's optimum is the whole problem's (Portnoy and Koenker 1997).
"""

import numpy as np

from jaxqr import runner
from jaxqr.classical import batch

BOX = 10.0  # how far a coefficient may move from the known point, in working units


def near(
    X: np.ndarray,
    y: np.ndarray,
    tau: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    margins: np.ndarray,
    kept: int,
) -> np.ndarray:
    """θ in each lane of `weights`, at one level. It starts with the `kept` rows of least margin."""
    theta, slopes = centre[:, None], np.where(y > X @ centre, tau[0], tau[0] - 1)
    for attempt in range(1, 64):
        kept = min(kept + runner.padding_rows(kept + len(centre)), len(y))  # real rows cost no more than padding
        rows = np.argpartition(margins, kept - 1)[:kept]
        far = slopes.copy()
        far[rows] = 0
        # The linear term is one row for each coefficient, which pulls it towards a side of the box.
        pull = X.T @ (far[:, None] * weights)
        up = pull > 0
        small = np.vstack([X[rows], np.eye(len(centre))])
        targets = np.vstack([y[rows, None].repeat(up.shape[1], 1), centre[:, None] + np.where(up, BOX, -BOX)])
        costs = np.vstack([weights[rows], pull / np.where(up, tau[0], tau[0] - 1)])
        start = np.broadcast_to(theta, pull.shape)
        theta = batch.on_shared_rows(small, targets, tau[:1], costs, None, start)
        wrong = np.logical_and(far[:, None] * (X @ theta - y[:, None]) > 1e-13, weights).any(1)
        boxed = ((np.abs(theta - centre[:, None]) > 0.99 * BOX) & (pull != 0)).any()
        if not wrong.any() and not boxed:
            break
        if boxed:  # or a coefficient that a resample leaves free would stay at the box's side
            theta = centre[:, None]
        if boxed or wrong.sum() > kept / 10 or attempt > 3:
            kept *= 2
        if wrong.sum() < kept / 2:
            margins = np.where(wrong, 0, margins)
    return theta
