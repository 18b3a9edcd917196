"""One exact fit in NumPy: a start, pivots among the rows near it, and the proof by duality on all rows."""

import functools

import numpy as np

from jaxqr.classical import pivoting, rough, simplex
from jaxqr.classical.pivoting import Vertex

KEPT = 1.5  # times √(rows·columns): so many rows nearly always hold all that cross between the start and the fit
KEPT_A_COLUMN = 4  # and at least so many for each column
FEWEST_SCREENED = 1500  # rows, below which a start costs more than it saves
KEPT_JITTER = 2000  # rows, up to which a random generator would take longer to start than to draw
FEW_WRONG = 0.1  # of the kept rows. If more of the others cross, the screen was too narrow to learn from

type Solution = tuple[np.ndarray, bool]  # β, and whether it is proved optimal


def solve(X: np.ndarray, y: np.ndarray, up: np.ndarray, down: np.ndarray, start: np.ndarray | None = None) -> Solution:
    """The solution of a `simplex.Problem` without lanes. X's columns are of order one."""
    with np.errstate(all="ignore"):
        unit, tall = float(simplex.typical(y)), is_tall(*X.shape)
        y, start = y / unit, None if start is None else start / unit
        beta, optimal = _finish(_begin(X, y, up + down, down, start, screened=tall), y, down)
        if tall and not optimal:  # a rough fit that strays far loses digits
            beta, optimal = _finish(_begin(X, y, up + down, down, start, screened=False), y, down)
        return beta * unit, optimal


def solve_in_turn(X: np.ndarray, y: np.ndarray, weights: np.ndarray, levels: list[float]) -> list[Solution]:
    """As `solve` at each of some close levels, whose pivots go on from the last one's vertex."""
    with np.errstate(all="ignore"):
        unit, last, found = float(simplex.typical(y)), levels[0], []
        scaled, sums = y / unit, weights.dot(X)
        vertex = _begin(X, scaled, weights, (1 - last) * weights, None, is_tall(*X.shape))
        for tau in levels:
            vertex.pull += (tau - last) * sums
            (beta, optimal), last = _finish(vertex, scaled, down := (1 - tau) * weights), tau
            found.append((beta * unit, True) if optimal else solve(X, y, tau * weights, down))
        return found


def _begin(
    X: np.ndarray, y: np.ndarray, kinks: np.ndarray, down: np.ndarray, start: np.ndarray | None, screened: bool
) -> Vertex:
    """The start, or if `screened` the best vertex that the rows near it give."""
    rows, columns = X.shape
    if screened:
        lengths, kept = np.sqrt(np.einsum("np,np->n", X, X)), _kept(rows, columns)
        lengths[lengths == 0] = simplex.ROUNDING
    if start is not None:
        beta, residual = start.copy(), y - X.dot(start)
    elif screened:
        beta, residual = rough.fit(X, y, kinks, down, lengths, kept)
    else:
        beta, residual = np.zeros(columns), y
    excess = _jitter(rows) * (-1 - np.abs(y)) - residual
    pull, cost = (kinks * np.signbit(excess) - down).dot(X), float(kinks.sum())
    vertex = Vertex(X, kinks, excess, pull, beta, np.full(columns, -1), np.eye(columns), simplex.FLAT * cost)
    return _among_near_rows(vertex, lengths, kept) if screened else vertex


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


def _finish(vertex: Vertex, y: np.ndarray, down: np.ndarray) -> Solution:
    """The pivots that are left, and `simplex.finish` for a y of typical size one. The proof makes its own sums."""
    pivoting.descend(vertex)
    X, kinks, beta, edges, slots = vertex.X, vertex.kinks, vertex.beta, vertex.edges, vertex.slots
    held, targets, cost = X.take(slots, 0), y[slots], vertex.tolerance / simplex.FLAT
    if -1 in slots.tolist():
        held[slots < 0] = targets[slots < 0] = 0
    for _ in range(2):
        beta = beta + (targets - held.dot(beta)).dot(edges)
    above = np.signbit(vertex.excess)
    pull = (kinks * above - down).dot(X)
    gain, half = edges.dot(pull), vertex.slot_kinks() / 2
    feasible = (np.abs(gain - half) - half).max() <= 10 * vertex.tolerance
    balanced = np.abs(pull - gain.dot(held)).max() <= simplex.BALANCE * cost
    fitted = X.dot(beta)
    residual = y - fitted
    # A row that has kept its side adds nothing to the gap. Leave it out, or a wild one's rounding would swamp the rest.
    unsure = ((residual > 0) != above) | (vertex.excess == -np.inf)
    gap = np.abs(residual[unsure]).dot(kinks[unsure])
    gap -= cost * (simplex.NUDGE + simplex.ROUNDING * np.abs(beta).sum())
    if gap > 0:
        most = np.abs(fitted) + 1
        gap -= simplex.GAP * residual.clip(-most, most).dot(kinks * (residual > 0) - down)
    return beta, bool(feasible and balanced and gap <= 0)
