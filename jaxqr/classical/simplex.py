"""The exact minimum of a piecewise linear loss, by a dual simplex method that steps over many rows at once.

A vertex fits p rows exactly. Each pivot frees the one that is most worth leaving, moves along
that edge for as long as the loss falls, and takes in the row where it stops.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxqr.core.products import fold, inner, largest, once, stored, times, total, transposed, while_loop
from jaxqr.core.target import in_numpy, xp

NUDGE = 1e-11  # a relative random change in y that breaks ties; the last step undoes it
LOG_OUTLYING = 2  # y counts towards its typical size up to e² times the geometric mean
ROUNDING = 1e-14  # of a fitted value, relative to the coefficients


class Problem(NamedTuple):
    """Minimise Σ up·max(r, 0) + down·max(-r, 0) for r = y - Xβ. A row without costs is absent."""

    X: Array
    y: Array
    up: Array
    down: Array

    def loss(self, residual: Array) -> Array:
        """The objective."""
        return total(xp.maximum(self.up * residual, -self.down * residual))

    @property
    def unit(self) -> Array:
        """A size of y that wild values barely move: the geometric mean, taken again with the largest cut down."""
        present = self.y != 0
        logs, count = xp.log(xp.where(present, xp.abs(self.y), 1)), xp.maximum(present.sum(0), 1)
        return xp.exp((present * xp.minimum(logs, logs.sum(0) / count + LOG_OUTLYING)).sum(0) / count)


class Vertex(NamedTuple):
    """Each slot holds a row that is fitted exactly, or -1: a free direction that is yet to meet a row."""

    beta: Array
    residual: Array  # of the nudged y, and zero in just the slots' rows
    slots: Array
    edges: Array  # (slot, p): the change in β that raises that slot's fit by one and holds the others


def begin(problem: Problem, beta: Array) -> Vertex:
    """Start anywhere, with every direction free."""
    jitter = np.random.default_rng(0).uniform(-NUDGE, NUDGE, (len(problem.y), 1))
    residual = problem.y - times(problem.X, beta) + jitter * (xp.abs(problem.y) + problem.unit)
    edges = xp.broadcast_to(xp.eye(len(beta), dtype=beta.dtype)[..., None], (len(beta), *beta.shape))
    return Vertex(beta, residual, xp.full(beta.shape, -1, xp.int32), edges)


def most_pivots(problem: Problem) -> int:
    """Far more than a sound problem needs."""
    rows, columns, _ = problem.X.shape
    return 50 * columns + 2 * rows


def descend(problem: Problem, vertex: Vertex, pivots: Array | int) -> tuple[Vertex, Array]:
    """Pivot until no edge leads down in any lane, or so many times. Also returns whether it was still moving."""
    rows, columns, _ = problem.X.shape
    row, slot = xp.arange(rows, dtype=xp.int32)[:, None], xp.arange(columns, dtype=xp.int32)[:, None]
    tolerance = _tolerance(problem)

    def pivot(carry: tuple[Vertex, Any, Any]) -> tuple[Vertex, Any, Any]:
        (beta, residual, slots, edges), _, count = carry
        gain, excess = _prices(problem, carry[0])
        lengths = inner(edges.swapaxes(0, 1), edges.swapaxes(0, 1))
        merit = stored(xp.where(excess > tolerance, excess**2 / lengths, 0))
        leaving = largest(xp.where(merit == largest(merit), slot, 0))
        edge, need = _pick(edges, leaving), _pick(excess, leaving)
        direction = edge * xp.sign(_pick(gain, leaving))
        rise = once(times(problem.X, direction))
        distance = stored(xp.where(residual * rise > 0, residual / rise, 0))
        # Stop where the loss turns flat, whatever the rounding: the far end of a flat edge may be a wild value.
        step = _stop(distance, xp.abs(rise) * (problem.up + problem.down), need - tolerance / 2, need > tolerance)
        moving = step > 0
        entering = largest(xp.where(distance == step, row, 0))

        moved = residual - step * rise
        held = ((residual == 0) & (row != _pick(slots, leaving))) | (row == entering)
        residual = xp.where(moving, xp.where(held, 0, xp.where(moved == 0, 1e-100, moved)), residual)
        effect = once(times(edges, _pick(problem.X, entering)))
        edge = edge / _pick(effect, leaving)
        exchanged = xp.where((slot == leaving)[:, None], edge, edges - effect[:, None] * edge)
        slots = xp.where(moving & (slot == leaving), entering, slots)
        return (
            Vertex(beta + step * direction, residual, slots, xp.where(moving, exchanged, edges)),
            moving.any(),
            count + 1,
        )

    return while_loop(lambda carry: carry[1] & (carry[2] < pivots), pivot, (vertex, xp.array(True), 0))[:2]


def finish(problem: Problem, vertex: Vertex) -> tuple[Array, Array]:
    """β at this vertex for the true y, and whether duality proves it optimal."""
    X, y, up, down = problem
    beta = vertex.beta
    for _ in range(2):
        beta += inner(vertex.edges, _of_slots(y - times(X, beta), vertex.slots)[:, None])
    gain, excess = _prices(problem, vertex)
    dual = _added(_slopes(problem, vertex), vertex.slots, xp.where(vertex.slots < 0, 0, -gain))
    fitted, cost, unit = times(X, beta), total(up + down), problem.unit
    residual = y - fitted
    # A row that has kept its side adds nothing to the gap. Leave it out, or a wild one's rounding would swamp the rest.
    unsure = xp.where(residual * vertex.residual > 0, 0, residual)
    gap = total(xp.maximum((up - dual) * unsure, -(down + dual) * unsure))
    most = xp.abs(fitted) + unit
    scale = problem.loss(xp.clip(residual, -most, most))
    feasible = (largest(excess) <= 10 * _tolerance(problem)) & (largest(xp.abs(transposed(X, dual))) <= 1e-8 * cost)
    blur = NUDGE * unit + ROUNDING * xp.abs(beta).sum(0)  # of a residual
    return beta, feasible & (gap <= 1e-9 * scale + cost * blur)


def _tolerance(problem: Problem) -> Array:
    return 1e-12 * total(problem.up + problem.down)


def _slopes(problem: Problem, vertex: Vertex) -> Array:
    return xp.where(vertex.residual > 0, problem.up, xp.where(vertex.residual < 0, -problem.down, 0))


def _prices(problem: Problem, vertex: Vertex) -> tuple[Array, Array]:
    """The rate at which the other rows' loss falls along each edge, and its excess over the slot's own cost."""
    gain = once(times(vertex.edges, once(transposed(problem.X, once(_slopes(problem, vertex))))))
    return gain, xp.maximum(gain - _of_slots(problem.down, vertex.slots), -gain - _of_slots(problem.up, vertex.slots))


def _stop(distance: Array, weight: Array, need: Array, active: Array) -> Array:
    """The least positive distance within which the weights sum to `need`, by bisection between rows."""
    if in_numpy():
        return _stop_by_sorting(distance, weight, need, active)

    def nearest_beyond(point: Any) -> Array:
        return fold("min", lambda d: xp.where(d > point, d, xp.inf), distance)

    def narrow(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = xp.sqrt(low * high)
        middle = once(xp.where(middle < high, xp.maximum(middle, low), low))
        enough = fold("sum", lambda d, w: xp.where(d <= middle, w, 0), distance, weight) >= need
        within = fold("max", lambda d: xp.where(d <= middle, d, 0), distance)
        return xp.where(enough | (low >= high), low, nearest_beyond(middle)), xp.where(enough, within, high)

    weight = xp.where(distance > 0, weight, 0)
    # No step passes a row that is heavy enough alone.
    heavy = fold("min", lambda d, w: xp.where(w >= need, d, xp.inf), distance, weight)
    high = xp.where(active, xp.minimum(largest(distance), heavy), 0)
    return while_loop(lambda b: xp.any(b[0] < b[1]), narrow, (xp.minimum(nearest_beyond(0), high), high))[1]


def _stop_by_sorting(distance: Array, weight: Array, need: Array, active: Array) -> Any:
    """The same. NumPy sorts quickly, and pays for each step of a loop."""
    steps = np.zeros(len(need))
    for lane in active.nonzero()[0]:
        ahead = (distance[:, lane] > 0).nonzero()[0]
        ahead = ahead[distance[ahead, lane].argsort()]
        if len(ahead):
            steps[lane] = distance[ahead[weight[ahead[:-1], lane].cumsum().searchsorted(need[lane])], lane]
    return steps


def _pick(values: Array, index: Array) -> Array:
    """values[index] in each lane."""
    if in_numpy() and len(index) == 1:
        return values[index[0]]
    return _taken(values, xp.expand_dims(index, tuple(range(values.ndim - 1))))[0]


def _of_slots(values: Array, slots: Array) -> Array:
    return xp.where(slots < 0, 0, _taken(values, slots))


def _taken(values: Array, rows: Array) -> Array:
    """Any row will do for -1."""
    if in_numpy() and values.ndim == 2:
        return values.take(rows) if values.shape[1] == 1 else values[rows, np.arange(rows.shape[1])]
    return xp.take_along_axis(values, rows, 0, **({} if in_numpy() else {"mode": "clip"}))


def _added(values: Any, slots: Array, amounts: Array) -> Array:
    where = slots, xp.arange(slots.shape[-1])
    if not in_numpy():
        return values.at[where].add(amounts)
    np.add.at(values, where, amounts)
    return values
