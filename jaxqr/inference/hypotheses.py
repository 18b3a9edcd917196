"""Joint tests over all levels.

A Wald test of every level on a fine grid spends its degrees of freedom on wiggles that are mostly noise. So the levels
are first reduced to each coefficient's height, trend and bend. With up to three levels nothing is lost.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxqr.inference.joint import TINY, Joint

SHAPES = 3  # height, trend and bend
BETWEEN_SHAPES = 0.5  # of their estimated correlation is believed: it is small, and its noise would inflate the test
NO_SPREAD = 1e-10  # relative to the largest sd: a direction in which the estimate cannot move


class Verdict(NamedTuple):
    """Under the null, the statistic is nearly χ² with `df` degrees of freedom."""

    statistic: float
    df: int
    p_value: float


def wald(joint: Joint, rows: np.ndarray, constant: bool) -> Verdict:
    """Whether the functions `rows` (functions, coefficients) are zero at every level, or `constant` across them."""
    shapes = _shapes(joint.levels, joint.se(rows[None]))[int(constant) :]
    root, found = joint.root(rows[None], shapes), shapes @ joint.estimate @ rows.T
    roots, scores = [], []
    for number, (errors, values) in enumerate(zip(root.swapaxes(0, 1), found, strict=True), int(constant)):
        sizes = np.linalg.norm(errors, axis=0)
        sizes = np.where(sizes > 0, sizes, np.inf)
        white, sds, axes = np.linalg.svd(errors / sizes, full_matrices=False)
        moving = sds > NO_SPREAD * sds.max()
        roots.append(white[:, moving])
        # The allowance that an interval makes for its noisy width is far too much for a change across levels.
        scores.append((axes @ (values / sizes))[moving] / sds[moving] * np.sqrt(joint.caution if number else 1))
    white, score = np.hstack(roots), np.concatenate(scores)
    if not len(score):
        return Verdict(0.0, 0, 1.0)
    correlation = BETWEEN_SHAPES * white.T @ white + (1 - BETWEEN_SHAPES) * np.eye(len(score))
    statistic = float(score @ np.linalg.solve(correlation, score))
    return Verdict(statistic, len(score), joint.p_value(statistic, len(score), white))


def _shapes(levels: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Weights on the levels: polynomials in their normal scores, orthogonal when each counts by its precision."""
    logs = np.log(se + TINY)[:, (se > 0).all(0)]
    precision = np.exp(-(logs - logs.mean(0)).sum(1) / max(logs.shape[1], 1))
    powers = np.vander(ndtri(levels), min(SHAPES, len(levels)), increasing=True)
    return np.asarray(np.linalg.qr(precision[:, None] * powers)[0].T * precision)
