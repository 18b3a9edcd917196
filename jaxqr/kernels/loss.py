"""The summed loss and its gradient: exact everywhere, and cheap near the pilot if rows are screened."""

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.products import einsum, inner, times, total, transposed
from jaxqr.kernels.model import Model


def evaluate(model: Model, beta: Array) -> tuple[Array, Array]:
    """L(β) and ∇L(β) in each lane."""
    if model.screen is None or model.pilot is None:
        return _all_rows(model, beta)
    offset = beta - model.pilot.centre
    near = jnp.all(inner(offset, times(model.screen.metric, offset)) <= 1)
    return lax.cond(near, lambda: _near_rows(model, beta, offset), lambda: _all_rows(model, beta))


def _all_rows(model: Model, beta: Array) -> tuple[Array, Array]:
    row = model.y, times(model.X, beta), model.tau
    return total(model.weigh(model.outcome.loss(*row))), transposed(model.X, model.weigh(model.outcome.slope(*row)))


def _near_rows(model: Model, beta: Array, offset: Array) -> tuple[Array, Array]:
    assert model.screen is not None
    X, weighted, y, weights, constant, linear, _ = model.screen
    levels, columns, _ = X.shape
    row = y, einsum("tcp,tpm->tcm", beta.T.reshape(levels, -1, columns), X), model.tau.reshape(levels, -1, 1)
    loss = einsum("tcm,tm->tc", model.outcome.loss(*row), weights).ravel()
    gradient = einsum("tcm,tmp->tcp", model.outcome.slope(*row), weighted).reshape(-1, columns).T
    return loss + constant + inner(linear, offset), gradient + linear
