"""The exact minimum of a piecewise linear loss, by a dual simplex method that steps over many rows at once.

A vertex fits p rows exactly. Each pivot frees the one that is most worth leaving, moves along
that edge for as long as the loss falls, and takes in the row where it stops. This form is compiled,
with a problem in each lane, and `pivoting` is the form for one problem in NumPy.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.products import fold, inner, largest, once, stored, times, total, transposed

NUDGE = 1e-11  # a relative random change in y that breaks ties; the last step undoes it
LOG_OUTLYING = 2  # y counts towards its typical size up to e² times the geometric mean
ROUNDING = 1e-14  # of a fitted value, relative to the coefficients
FLAT = 1e-12  # a slope of the loss that counts as none, relative to the sum of all costs
BALANCE = 1e-8  # how far from zero X'·dual may be in a proof, relative to that sum
GAP = 1e-9  # the duality gap that a proof may leave, relative to the loss


class Problem(NamedTuple):
    """Minimise Σ up·max(r, 0) + down·max(-r, 0) for r = y - Xβ. A row without costs is absent."""

    X: Array
    y: Array
    up: Array
    down: Array

    def loss(self, residual: Array) -> Array:
        """The objective."""
        return total(jnp.maximum(self.up * residual, -self.down * residual))

    @property
    def unit(self) -> Array:
        """The `typical` size of y."""
        return typical(self.y)


def typical(y: Any) -> Any:
    """A size that wild values barely move: the geometric mean, taken again with the largest cut down."""
    xp, present = np if isinstance(y, np.ndarray) else jnp, (y != 0).astype(y.dtype)
    logs, count = xp.log(abs(y) + (1 - present)), xp.maximum(present.sum(0), 1)
    return xp.exp((present * xp.minimum(logs, logs.sum(0) / count + LOG_OUTLYING)).sum(0) / count)


class Vertex(NamedTuple):
    """Each slot holds a row that is fitted exactly, or -1: a free direction that is yet to meet a row."""

    beta: Array
    residual: Array  # of the nudged y, and zero in just the slots' rows
    slots: Array
    edges: Array  # (slot, p): the change in β that raises that slot's fit by one and holds the others


def jitter(rows: int) -> np.ndarray:
    """Each row's relative nudge, which does not depend on how many rows follow it."""
    return np.random.default_rng(0).uniform(-NUDGE, NUDGE, rows)


def begin(problem: Problem, beta: Array) -> Vertex:
    """Start anywhere, with every direction free."""
    nudges = jitter(len(problem.y))[:, None] * (jnp.abs(problem.y) + problem.unit)
    residual = problem.y - times(problem.X, beta) + nudges
    edges = jnp.broadcast_to(jnp.eye(len(beta), dtype=beta.dtype)[..., None], (len(beta), *beta.shape))
    return Vertex(beta, residual, jnp.full(beta.shape, -1, jnp.int32), edges)


def most_pivots(rows: int, columns: int) -> int:
    """Far more than a sound problem needs."""
    return 50 * columns + 2 * rows


def descend(problem: Problem, vertex: Vertex, pivots: Array | int) -> tuple[Vertex, Array]:
    """Pivot until no edge leads down in any lane, or so many times. Also returns whether it was still moving."""
    rows, columns, _ = problem.X.shape
    row, slot = jnp.arange(rows, dtype=jnp.int32)[:, None], jnp.arange(columns, dtype=jnp.int32)[:, None]
    tolerance = _tolerance(problem)

    def pivot(carry: tuple[Vertex, Any, Any]) -> tuple[Vertex, Any, Any]:
        (beta, residual, slots, edges), _, count = carry
        gain, excess = _prices(problem, carry[0])
        lengths = inner(edges.swapaxes(0, 1), edges.swapaxes(0, 1))
        merit = stored(jnp.where(excess > tolerance, excess**2 / lengths, 0))
        leaving = largest(jnp.where(merit == largest(merit), slot, 0))
        edge, need = _pick(edges, leaving), _pick(excess, leaving)
        direction = edge * jnp.sign(_pick(gain, leaving))
        rise = once(times(problem.X, direction))
        distance = stored(jnp.where(residual * rise > 0, residual / rise, 0))
        # Stop where the loss turns flat, whatever the rounding: the far end of a flat edge may be a wild value.
        step = _stop(distance, jnp.abs(rise) * (problem.up + problem.down), need - tolerance / 2, need > tolerance)
        moving = step > 0
        entering = largest(jnp.where(distance == step, row, 0))

        moved = residual - step * rise
        held = ((residual == 0) & (row != _pick(slots, leaving))) | (row == entering)
        residual = jnp.where(moving, jnp.where(held, 0, jnp.where(moved == 0, 1e-100, moved)), residual)
        effect = once(times(edges, _pick(problem.X, entering)))
        edge = edge / _pick(effect, leaving)
        exchanged = jnp.where((slot == leaving)[:, None], edge, edges - effect[:, None] * edge)
        slots = jnp.where(moving & (slot == leaving), entering, slots)
        return (
            Vertex(beta + step * direction, residual, slots, jnp.where(moving, exchanged, edges)),
            moving.any(),
            count + 1,
        )

    return lax.while_loop(lambda carry: carry[1] & (carry[2] < pivots), pivot, (vertex, jnp.array(True), 0))[:2]


def finish(problem: Problem, vertex: Vertex) -> tuple[Array, Array]:
    """β at this vertex for the true y, and whether duality proves it optimal."""
    X, y, up, down = problem
    beta = vertex.beta
    for _ in range(2):
        beta += inner(vertex.edges, _of_slots(y - times(X, beta), vertex.slots)[:, None])
    gain, excess = _prices(problem, vertex)
    of_slots = vertex.slots, jnp.arange(vertex.slots.shape[-1])
    dual = _slopes(problem, vertex).at[of_slots].add(jnp.where(vertex.slots < 0, 0, -gain))
    fitted, cost, unit = times(X, beta), total(up + down), problem.unit
    residual = y - fitted
    # A row that has kept its side adds nothing to the gap. Leave it out, or a wild one's rounding would swamp the rest.
    unsure = jnp.where(residual * vertex.residual > 0, 0, residual)
    gap = total(jnp.maximum((up - dual) * unsure, -(down + dual) * unsure))
    most = jnp.abs(fitted) + unit
    scale = problem.loss(jnp.clip(residual, -most, most))
    balanced = largest(jnp.abs(transposed(X, dual))) <= BALANCE * cost
    feasible = balanced & (largest(excess) <= 10 * _tolerance(problem))
    blur = NUDGE * unit + ROUNDING * jnp.abs(beta).sum(0)  # of a residual
    return beta, feasible & (gap <= GAP * scale + cost * blur)


def _tolerance(problem: Problem) -> Array:
    return FLAT * total(problem.up + problem.down)


def _slopes(problem: Problem, vertex: Vertex) -> Array:
    return jnp.where(vertex.residual > 0, problem.up, jnp.where(vertex.residual < 0, -problem.down, 0))


def _prices(problem: Problem, vertex: Vertex) -> tuple[Array, Array]:
    """The rate at which the other rows' loss falls along each edge, and its excess over the slot's own cost."""
    gain = once(times(vertex.edges, once(transposed(problem.X, once(_slopes(problem, vertex))))))
    return gain, jnp.maximum(gain - _of_slots(problem.down, vertex.slots), -gain - _of_slots(problem.up, vertex.slots))


def _stop(distance: Array, weight: Array, need: Array, active: Array) -> Array:
    """The least positive distance within which the weights sum to `need`, by bisection between rows."""

    def nearest_beyond(point: Any) -> Array:
        return fold("min", lambda d: jnp.where(d > point, d, jnp.inf), distance)

    def narrow(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = jnp.sqrt(low * high)
        middle = once(jnp.where(middle < high, jnp.maximum(middle, low), low))
        enough = fold("sum", lambda d, w: jnp.where(d <= middle, w, 0), distance, weight) >= need
        within = fold("max", lambda d: jnp.where(d <= middle, d, 0), distance)
        return jnp.where(enough | (low >= high), low, nearest_beyond(middle)), jnp.where(enough, within, high)

    weight = jnp.where(distance > 0, weight, 0)
    # No step passes a row that is heavy enough alone.
    heavy = fold("min", lambda d, w: jnp.where(w >= need, d, jnp.inf), distance, weight)
    high = jnp.where(active, jnp.minimum(largest(distance), heavy), 0)
    return lax.while_loop(lambda b: jnp.any(b[0] < b[1]), narrow, (jnp.minimum(nearest_beyond(0), high), high))[1]


def _pick(values: Array, index: Array) -> Array:
    """values[index] in each lane."""
    return _taken(values, jnp.expand_dims(index, tuple(range(values.ndim - 1))))[0]


def _of_slots(values: Array, slots: Array) -> Array:
    return jnp.where(slots < 0, 0, _taken(values, slots))


def _taken(values: Array, rows: Array) -> Array:
    """Any row will do for -1."""
    return jnp.take_along_axis(values, rows, 0, mode="clip")
