"""The summed loss, which is exact everywhere, and a gradient to steer by. Both are cheap near the pilot."""

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.products import einsum, inner, times, total, transposed
from jaxqr.kernels.model import Model, Rows


def loss(model: Model, beta: Array) -> Array:
    """L(β) in each lane."""

    def of_all_rows() -> Array:
        return total(model.weigh(model.outcome.loss(model.y, times(model.X, beta), model.tau)))

    if (screen := model.screen) is None:
        return of_all_rows()

    def of_near_rows() -> Array:
        offset, rows = beta - screen.centre, screen.near
        near = einsum("tcm,tm->tc", model.outcome.loss(*_moved(rows, offset, model.tau)), rows.weights[:, 0])
        return near.ravel() + screen.constant + inner(screen.linear, offset)

    return lax.cond(_inside(model, beta).all(), of_near_rows, of_all_rows)


def gradient(model: Model, beta: Array) -> Array:
    """Nearly ∇L(β). Hamiltonian moves stay exact with any function of a lane's own β in its place."""

    def of_all_rows() -> Array:
        return transposed(model.X, model.weigh(model.outcome.slope(model.y, times(model.X, beta), model.tau)))

    if (screen := model.screen) is None:
        return of_all_rows()
    inside, rows = _inside(model, beta), screen.nearest
    slopes = (rows.weights * model.outcome.slope(*_moved(rows, beta - screen.centre, model.tau))).astype(rows.X.dtype)
    rough = screen.pull + einsum("tpm,tcm->tpc", rows.X, slopes).astype(beta.dtype).swapaxes(0, 1).reshape(beta.shape)
    return lax.cond(inside.all(), lambda: rough, lambda: jnp.where(inside, rough, of_all_rows()))


def _inside(model: Model, beta: Array) -> Array:
    assert model.screen is not None
    offset = beta - model.screen.centre
    return inner(offset, times(model.screen.metric, offset)) <= 1


def _moved(rows: Rows, offset: Array, tau: Array) -> tuple[Array, Array, Array]:
    """y, μ and τ, as (levels, chains, rows)."""
    levels, columns, _ = rows.X.shape
    change = einsum("tcp,tpm->tcm", offset.T.reshape(levels, -1, columns).astype(rows.X.dtype), rows.X)
    return rows.y, rows.mu + change, tau.reshape(levels, -1, 1).astype(rows.y.dtype)
