"""One exact fit in NumPy: a start, for tall data pivots among the rows near it, and the proof on all rows."""

import functools

import numpy as np

from jaxqr.classical import pivoting, rough, simplex
from jaxqr.classical.pivoting import Vertex

KEPT = 1.0  # times √(rows·columns): so many rows nearly always hold all that cross between the start and the fit
KEPT_A_COLUMN = 4  # and at least so many for each column
FEWEST_SCREENED = 1200  # rows, below which a start costs more than it saves
KEPT_JITTER = 2000  # rows, up to which a random generator would take longer to start than to draw
COARSE = 2e8  # times the nudges, which then part tied rows enough for a rough fit to tell their sides
START_CUT = 4.0  # typical sizes of y, at which it is cut for least squares, so that no outlier draws the start
FEW_WRONG = 0.1  # of the kept rows. If more of the others cross, the screen was too narrow to learn from

type Solution = tuple[np.ndarray, bool]  # β, and whether it is proved optimal


def solve(
    X: np.ndarray,
    y: np.ndarray,
    up: np.ndarray,
    down: np.ndarray,
    start: np.ndarray | None = None,
    *,
    white: bool = False,
) -> Solution:
    """The solution of a `simplex.Problem` without lanes. X's columns are of order one, or `white`: orthonormal."""
    with np.errstate(all="ignore"):
        unit, tall = float(simplex.typical(y)), is_tall(*X.shape)
        y, start = y / unit, None if start is None else start / unit
        if white and start is None and not tall and X.shape[1] > 1:  # least squares saves a quarter of the pivots
            start = np.minimum(np.maximum(y, -START_CUT), START_CUT).dot(X) / len(y)
        beta, optimal = pivoting.finish(_begin(X, y, up + down, down, start, screened=tall), y, down)
        if tall and not optimal:  # a rough fit that strays far loses digits
            beta, optimal = pivoting.finish(_begin(X, y, up + down, down, start, screened=False), y, down)
        return beta * unit, optimal


def solve_in_turn(X: np.ndarray, y: np.ndarray, weights: np.ndarray, levels: list[float]) -> list[Solution]:
    """As `solve` at each of some close levels, whose pivots go on from the last one's vertex."""
    with np.errstate(all="ignore"):
        unit, last, found = float(simplex.typical(y)), levels[0], []
        scaled, sums = y / unit, weights.dot(X)
        vertex = _begin(X, scaled, weights, (1 - last) * weights, None, is_tall(*X.shape))
        for tau in levels:
            vertex.pull += (tau - last) * sums
            (beta, optimal), last = pivoting.finish(vertex, scaled, down := (1 - tau) * weights), tau
            found.append((beta * unit, True) if optimal else solve(X, y, tau * weights, down))
        return found


def _begin(
    X: np.ndarray, y: np.ndarray, kinks: np.ndarray, down: np.ndarray, start: np.ndarray | None, screened: bool
) -> Vertex:
    """The start, or if `screened` the best vertex that the rows near it give."""
    nudges = _jitter(len(y)) * (1 + np.abs(y))
    if not screened:
        return pivoting.begin(X, y + nudges, kinks, down, start)
    lengths, kept = np.sqrt(np.einsum("np,np->n", X, X)), _kept(*X.shape)
    lengths[lengths == 0] = simplex.ROUNDING
    if start is not None:
        return _among_near_rows(pivoting.begin(X, y + nudges, kinks, down, start), lengths, kept)
    tied = _has_ties(y, kept)
    target = y + nudges * (COARSE if tied else 1)
    vertex = pivoting.begin(X, target, kinks, down, rough.fit(X, target, kinks, down, lengths, kept))
    vertex = _among_near_rows(vertex, lengths, kept)
    if not tied:
        return vertex
    # Rows that are tied on the fit take their sides from the nudges alone, and keep them as all nudges shrink.
    pivoting.descend(vertex)
    change = nudges * (1 - COARSE)
    shift = (change[vertex.slots] * (vertex.slots >= 0)).dot(vertex.edges)
    vertex.beta, vertex.excess = vertex.beta + shift, vertex.excess + X.dot(shift) - change
    vertex.pull = pivoting.pull_on(X, kinks, down, vertex.excess)
    return _among_near_rows(vertex, lengths, kept)


def _has_ties(y: np.ndarray, kept: int) -> bool:
    """Whether more rows seem to share a value than a screen keeps."""
    some = np.sort(y[:: 1 + len(y) // rough.GLANCE])
    run = 1 + len(some) * kept // len(y)
    return bool((some[run:] == some[:-run]).any())


def is_tall(rows: int, columns: int) -> bool:
    """Whether a start and a screen cost less than they save."""
    return rows >= max(FEWEST_SCREENED, 2 * _kept(rows, columns))


def _kept(rows: int, columns: int) -> int:
    return int(KEPT * (rows * columns) ** 0.5) + KEPT_A_COLUMN * columns


def _jitter(rows: int) -> np.ndarray:
    return _first_jitter()[:rows] if rows <= KEPT_JITTER else simplex.jitter(rows)


@functools.cache
def _first_jitter() -> np.ndarray:
    return simplex.jitter(KEPT_JITTER)


def _among_near_rows(vertex: Vertex, lengths: np.ndarray, kept: int) -> Vertex:
    """The optimum, unless that takes most of the rows. The others are summed into one linear term.

    If they keep their sides, the small problem's optimum is the whole problem's (Portnoy and Koenker 1997).
    """
    X, kinks = vertex.X, vertex.kinks
    margins = np.where(kinks > 0, np.abs(vertex.excess) / lengths, np.inf)
    margins[vertex.slots[vertex.slots >= 0]] = -1
    while kept < len(X):
        near = np.sort(margins.argpartition(kept)[:kept])
        trial = vertex.among(near)
        if pivoting.descend(trial, whole=False):
            excess = vertex.excess + X.dot(trial.beta - vertex.beta)
            crossed = np.signbit(excess) != np.signbit(vertex.excess)
            crossed[near], excess[near] = False, trial.excess
            wrong = (crossed & (kinks > 0)).nonzero()[0]
            if len(wrong) <= FEW_WRONG * kept:
                pull = trial.pull - np.copysign(kinks[wrong], excess[wrong]).dot(X.take(wrong, 0))
                slots = np.where(trial.slots < 0, -1, near[trial.slots])
                vertex = Vertex(X, kinks, excess, pull, trial.beta, slots, trial.edges, vertex.tolerance)
                if not len(wrong):
                    break
                margins[near] = margins[wrong] = -1
                kept += int(2 * FEW_WRONG * kept) + 1
                continue
        kept *= 2
    return vertex
