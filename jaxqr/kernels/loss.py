"""The summed loss, which is exact everywhere, and a gradient to steer by. Both are cheap near the pilot."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.axes import ColumnLanes, Lanes
from jaxqr.core.products import UNROLL, einsum, inner, inner_last, once, times, total, transposed
from jaxqr.kernels.model import Model, Rows, Screen, Sparse
from jaxqr.outcomes import Continuous

FEW_COLUMNS, FEW_VALUES = 8, 6000  # up to these, written-out sums beat the call to a library's matrix product
MANY_DESIGNS = 32  # lanes with an X of their own, from which the loss is quicker across lanes than across rows


def loss(model: Model, beta: ColumnLanes) -> Lanes:
    """L(β) in each lane."""

    def of_all_rows() -> Array:
        return total(model.weigh(model.outcome.loss(model.y, model.linear(beta), model.tau)))

    if (screen := model.screen) is None or model.pilot is None:
        return of_all_rows()
    offset, rows = beta - model.pilot.centre, screen.near

    def of_near_rows() -> Array:
        outcome, mu, tau = _at(model, rows, offset)
        near = inner_last(outcome.loss(rows.y, mu, tau), rows.weights)
        return near.ravel() + screen.constant + inner(screen.linear, offset)

    if screen.metric is None:
        return of_all_rows() if model.X.shape[-1] >= MANY_DESIGNS else of_near_rows()
    return lax.cond((_distance(screen, offset) <= 1).all(), of_near_rows, of_all_rows)


def gradient(model: Model, beta: ColumnLanes, blur: Lanes, careful: Lanes) -> ColumnLanes:
    """∇L(β), or nearly. Hamiltonian moves stay exact with any function of a lane's own β in its place.

    Under the check loss, each of a screen's rows has its corner rounded over `blur` times its fitted value's sd.
    Near the pilot only the nearest rows are read, unless a lane is `careful`.
    """

    def of_all_rows() -> Array:
        return transposed(model.X, model.weigh(model.outcome.slope(model.y, model.linear(beta), model.tau)))

    if (screen := model.screen) is None or model.pilot is None:
        return of_all_rows()
    offset = beta - model.pilot.centre

    def of(rows: Rows, rest: ColumnLanes) -> Array:
        outcome, mu, tau = _at(model, rows, offset)
        if outcome.has_check_loss:
            ramp = (mu - rows.y) * rows.sharpness * (1 / blur).reshape(*mu.shape[:2], 1).astype(mu.dtype)
            slopes = (ramp + 0.5).clip(0, 1) - tau
        else:
            slopes = outcome.slope(rows.y, mu, tau)
        slopes = (rows.weights * slopes).astype(rows.X.dtype)
        if _small(rows):
            sums = inner_last(rows.X[:, :, None], once(slopes)[:, None])
        elif rows.transposed is not None:
            sums = einsum("tcm,tmp->tcp", slopes, rows.transposed).swapaxes(1, 2)
        else:
            sums = einsum("tpm,tcm->tpc", rows.X, slopes)
        if rows.sparse is not None:
            sums = jax.vmap(_sparse_transposed)(rows.sparse, once(slopes), sums)
        return rest + sums.astype(beta.dtype).swapaxes(0, 1).reshape(beta.shape)

    def exact() -> Array:
        return lax.cond((distance <= 1).all(), lambda: of(screen.near, screen.linear), of_all_rows)

    rough = of(screen.nearest, screen.pull)
    if screen.metric is None:
        return rough
    distance = _distance(screen, offset)
    central = (distance <= screen.core) & ~careful
    return lax.cond(central.all(), lambda: rough, lambda: jnp.where(central, rough, exact()))


def _distance(screen: Screen, offset: ColumnLanes) -> Array:
    return inner(offset, times(screen.metric, offset))


def _small(rows: Rows) -> bool:
    _, columns, count = rows.X.shape
    return columns <= FEW_COLUMNS or (columns <= UNROLL and columns * count <= FEW_VALUES)


def _at(model: Model, rows: Rows, offset: ColumnLanes) -> tuple[Continuous, Array, Array]:
    """The outcome, the fitted values and τ, all laid out as (problems, chains, rows)."""
    problems, columns, _ = rows.X.shape
    offset = offset.reshape(len(offset), problems, -1)
    if rows.sparse is not None:
        offset = once(einsum("tqp,ptc->qtc", rows.sparse.matrix, offset))
    offset, others = jnp.split(offset.astype(rows.X.dtype), [columns])
    if _small(rows):
        change = inner(offset[..., None], rows.X.swapaxes(0, 1)[:, :, None])
    else:
        change = einsum("tcp,tpm->tcm", jnp.moveaxis(offset, 0, -1), rows.X)
    if rows.sparse is not None:
        change += jax.vmap(_sparse_times, (0, 1))(rows.sparse, others)
    outcome, tau = jax.tree.map(lambda v: v.reshape(problems, -1, 1).astype(rows.y.dtype), (model.outcome, model.tau))
    return outcome, rows.mu + change, tau


def _sparse_times(sparse: Sparse, coefficients: Array) -> Array:
    """For one problem, from (sparse columns, chains) to (chains, rows)."""
    looked_up = coefficients.at[sparse.index].get(mode="promise_in_bounds")
    return inner(looked_up.swapaxes(1, 2), sparse.values[:, None])


def _sparse_transposed(sparse: Sparse, slopes: Array, of_dense: Array) -> Array:
    """For one problem, X'v as (columns, chains), given that of the dense columns."""
    sums = jnp.zeros((len(sparse.matrix) - len(of_dense), len(slopes)), slopes.dtype)
    sums = sums.at[sparse.index].add(sparse.values[..., None] * slopes.T, mode="promise_in_bounds")
    return jnp.asarray(sparse.matrix.T @ jnp.vstack([of_dense, sums]))
