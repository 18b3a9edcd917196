"""The method of `simplex` for one problem in NumPy, where nothing is compiled and each call costs a microsecond.

It takes the same pivots. But it branches, sorts and updates in place, which a program over lanes cannot.
"""

import dataclasses

import numpy as np

from jaxqr import runner
from jaxqr.classical import simplex

SORTED_WHOLE = 400  # rows, up to which sorting them all is quicker than first picking out the nearest
NEAREST, WIDER = 48, 8  # the rows to pick out, and the factor by which to pick more if the step passes them all
HEARD = 8  # pivots between looks for a signal to stop
LEAST_STEP = 1e-100  # so that a row which leaves its slot has a side


@dataclasses.dataclass(slots=True)
class Vertex:
    """As `simplex.Vertex`, with the rows that it is among. Those in slots count as lying far above the fit."""

    X: np.ndarray
    kinks: np.ndarray  # by how much each row's loss bends where it meets the fit: up + down
    excess: np.ndarray  # the fit less the nudged y, and -inf in the slots' rows
    pull: np.ndarray  # minus the loss's gradient. It may include rows that are not in X
    beta: np.ndarray
    slots: np.ndarray
    edges: np.ndarray
    tolerance: float

    def among(self, rows: np.ndarray) -> "Vertex":
        """A copy that takes all but these rows to keep their sides. They are in order, and include the slots'."""
        slots = np.where(self.slots < 0, -1, rows.searchsorted(self.slots))
        state = self.pull.copy(), self.beta.copy(), slots, self.edges.copy()
        return Vertex(self.X.take(rows, 0), self.kinks[rows], self.excess[rows], *state, self.tolerance)

    def slot_kinks(self) -> np.ndarray:
        """A free direction has none."""
        return np.asarray(self.kinks[self.slots] * (self.slots >= 0))


def begin(X: np.ndarray, y: np.ndarray, kinks: np.ndarray, down: np.ndarray, start: np.ndarray | None) -> Vertex:
    """Start anywhere, or at zero, with every direction free. y is nudged already."""
    columns, tolerance = X.shape[1], simplex.FLAT * float(kinks.sum())
    beta, excess = (np.zeros(columns), -y) if start is None else (start.copy(), X.dot(start) - y)
    slots, edges = np.array([-1] * columns), np.eye(columns)
    return Vertex(X, kinks, excess, pull_on(X, kinks, down, excess), beta, slots, edges, tolerance)


def pull_on(X: np.ndarray, kinks: np.ndarray, down: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """A vertex's `pull`, from all rows."""
    return np.asarray((kinks * np.signbit(excess) - down).dot(X))


def descend(vertex: Vertex, whole: bool = True) -> bool:
    """Pivot in place, and say whether no edge is left that leads down. If rows are missing, one may do so for ever."""
    X, kinks, excess, pull, beta = vertex.X, vertex.kinks, vertex.excess, vertex.pull, vertex.beta
    slots, edges, tolerance = vertex.slots, vertex.edges, vertex.tolerance
    # An edge leads down if the gain along it is outside [0, its slot's kink].
    half, above, passed = vertex.slot_kinks() / 2, np.signbit(excess), len(X) // len(beta) // WIDER
    room = half + tolerance
    for count in range(simplex.most_pivots(*X.shape)):
        if count % HEARD == 0:
            runner.check_in()
        gain = edges.dot(pull) - half
        surplus = np.abs(gain) - room
        leaving = int((surplus / np.sqrt(np.vecdot(edges, edges))).argmax())
        if not (need := surplus.item(leaving)) > 0:
            return True
        upwards, edge = gain.item(leaving) > 0, edges[leaving]
        direction = edge if upwards else -edge
        rise = X.dot(direction)
        # Stop where the loss turns flat, whatever the rounding: the far end of a flat edge may be a wild value.
        entering, passed = _stop(rise, excess, kinks, need + tolerance / 2, passed, whole)
        if entering < 0:
            return False

        step = max(-excess.item(entering) / rise.item(entering), LEAST_STEP)
        beta += step * direction
        rise *= step
        excess += rise
        if (freed := slots.item(leaving)) >= 0:
            excess[freed] = step if upwards else -step
        excess[entering], slots[leaving], kink = -np.inf, entering, kinks.item(entering)
        half[leaving], room[leaving] = kink / 2, kink / 2 + tolerance
        was_above, above = above, np.signbit(excess)
        crossed = (above != was_above).nonzero()[0]
        pull -= np.copysign(kinks[crossed], excess[crossed]).dot(X.take(crossed, 0))
        effect = edges.dot(X[entering])
        edge = edge / effect.item(leaving)
        edges -= effect[:, None] * edge
        edges[leaving] = edge
    return False


def finish(vertex: Vertex, y: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, bool]:
    """The pivots that are left, and `simplex.finish` for a y of typical size one. The proof makes its own sums."""
    descend(vertex)
    X, kinks, beta, edges, slots = vertex.X, vertex.kinks, vertex.beta, vertex.edges, vertex.slots
    held, targets, cost = X.take(slots, 0), y[slots], vertex.tolerance / simplex.FLAT
    if -1 in slots.tolist():
        held[slots < 0] = targets[slots < 0] = 0
    for _ in range(2):
        beta = beta + (targets - held.dot(beta)).dot(edges)
    above, pull = np.signbit(vertex.excess), pull_on(X, kinks, down, vertex.excess)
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


def _stop(
    rise: np.ndarray, excess: np.ndarray, kinks: np.ndarray, need: float, expected: int, whole: bool
) -> tuple[int, int]:
    """The row at which the bends along an edge sum to `need`, or -1, and how many rows come before it."""
    nearness = rise / excess  # minus one over the distance, so the rows ahead sort first
    count = NEAREST + 2 * expected
    while True:
        if len(rise) <= max(SORTED_WHOLE, 2 * count):
            order = nearness.argsort()
        else:
            order = nearness.argpartition(count)[:count]
            order = order[nearness[order].argsort()]
        place = int((np.abs(rise[order]) * kinks[order]).cumsum().searchsorted(need))
        if place < len(order) and nearness.item(order.item(place)) < 0:
            return order.item(place), place
        if len(order) == len(rise) or not nearness[order[-1]] < 0:
            break
        count *= WIDER
    ahead = np.count_nonzero(nearness < 0)  # among all rows, only rounding leaves their bends short of the need
    return (order.item(ahead - 1) if whole and ahead else -1), int(ahead)
