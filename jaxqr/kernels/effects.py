"""A term's effects inside the Gibbs step, at a cost linear in rows and labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.axes import ColumnLanes, DesignLanes, Lanes, RowLanes
from jaxqr.core.gaussian import covariance_root
from jaxqr.core.noise import Noise
from jaxqr.core.products import einsum, inner, once, times, total
from jaxqr.kernels import covariance
from jaxqr.terms.base import Columns

MATRIX_LAWS = "independent", "correlated"


class Effects(NamedTuple):
    """u, and the precision of its prior."""

    values: Array  # (labels, effects of a label, lanes)
    precision: Lanes  # or a matrix in each lane, under one of `MATRIX_LAWS`

    @property
    def flat(self) -> ColumnLanes:
        """All effects along one axis."""
        return self.values.reshape(-1, self.values.shape[-1])


def init(term: Columns, like: Lanes) -> Effects:
    """No effects yet, and a variance at the prior's scale."""
    values = jnp.zeros((term.count, term.values.shape[1], *like.shape), like.dtype)
    precision = jnp.ones_like(like) / term.scale**2
    return Effects(values, _identity(values) * precision if term.law in MATRIX_LAWS else precision)


def visible(term: Columns, effects: Effects) -> dict[str, Array]:
    """The variables that a chain records. `root` is a square root of the covariance, and `sd` a typical one."""
    values = {f"{term.name}_effect": effects.flat}
    if term.law not in MATRIX_LAWS:
        return values | {f"{term.name}_sd": effects.precision**-0.5}
    root = covariance_root(effects.precision).reshape(-1, effects.values.shape[-1])
    return values | {f"{term.name}_sd": jnp.sqrt(inner(root, root) / len(effects.precision)), f"{term.name}_root": root}


def fitted(term: Columns, effects: Effects) -> RowLanes:
    """Each row's z'u."""
    return _on_rows(term, effects.values[:, :, None])[:, 0]


class Conditional:
    """The normal law of one term's effects given the rest, for errors with precisions o.

    After β takes a step, u ~ N(mean - response·step, (Z'oZ + precision)⁻¹). Arrays begin with an axis of labels.
    """

    def __init__(self, term: Columns, effects: Effects, X: DesignLanes, o: RowLanes, errors: RowLanes) -> None:
        self.term, self.old, self.X, self.o = term, effects, X, o
        self.errors = errors + fitted(term, effects)
        self.own, self.cross, self.pull = (_sums(term, o, other) for other in (term.values, X, self.errors[:, None]))
        prior = effects.precision if term.law in MATRIX_LAWS else _identity(effects.values) * effects.precision
        self.root = _roots(self.own + prior)
        spread = _product(self.root, self.root.swapaxes(1, 2))
        self.response, self.mean = once(_product(spread, self.cross)), once(_product(spread, self.pull))

    def integrated_out(self) -> tuple[DesignLanes, RowLanes, RowLanes]:
        """X, o and the errors of the regression for β alone. Each effect's prior adds a row."""

        precision, factor = self.old.precision, None
        if self.term.law in MATRIX_LAWS:  # Φ⁻¹ = factor'·factor, so the rows factor·u have precision one
            factor = _product(covariance_root(precision).swapaxes(0, 1)[None], precision[None])
            precision = jnp.ones_like(precision[0, 0])

        def remainder(rows: Array, by_label: Array) -> Array:
            explained = _on_rows(self.term, by_label)
            by_label = by_label if factor is None else _product(factor, by_label)
            return jnp.concatenate([rows - explained, by_label.reshape(-1, *by_label.shape[2:])])

        o = jnp.concatenate([self.o, jnp.broadcast_to(precision, self.old.flat.shape)])
        return remainder(self.X, self.response), o, remainder(self.errors[:, None], self.mean)[:, 0]

    def draw(self, rng: Noise, step: ColumnLanes) -> Effects:
        """The effects, then their precision, then a stretch of both: without it a small sd would hardly move."""
        kind, scale, shape = self.term.kind, self.term.scale, self.old.values.shape

        def after_step(start: Array, slopes: Array) -> ColumnLanes:
            return start.reshape(self.old.flat.shape) - times(slopes.reshape(-1, *slopes.shape[2:]), step)

        values = after_step(self.mean + _product(self.root, rng.normal(shape)[:, :, None]), self.response)
        pull = after_step(self.pull, self.cross)
        if self.term.law == "fixed":
            return Effects(values.reshape(shape), self.old.precision)
        if self.term.law in MATRIX_LAWS:
            return self._with_covariance(rng, values.reshape(shape), pull.reshape(shape))
        precision = kind.draw_precision(rng, values, scale, self.old.precision)
        curvature = inner(values, _product(self.own, values.reshape(shape)[:, :, None]).reshape(values.shape))
        stretch = inner(pull, values) / curvature
        stretch += rng.normal(stretch.shape) / jnp.sqrt(curvature)
        gain = kind.log_prior(abs(stretch) * precision**-0.5, scale) - kind.log_prior(precision**-0.5, scale)
        stretch = jnp.where(gain > -rng.exponential(gain.shape), stretch, 1)
        return Effects((values * stretch).reshape(shape), precision / stretch**2)

    def _with_covariance(self, rng: Noise, values: Array, pull: Array) -> Effects:
        """Each of a label's effects is stretched in turn."""
        precision = covariance.draw_precision(rng, self.term, values, self.old.precision)
        curvature, pull = total(self.own * values[:, None] * values[:, :, None]), inner(pull, values)
        stretches = jnp.ones_like(pull)
        for k in range(len(pull)):
            stretch = 1 + (pull[k] - inner(curvature[k], stretches)) / curvature[k, k]
            stretch += rng.normal(stretch.shape) / jnp.sqrt(curvature[k, k])
            new, old = (covariance.log_prior(self.term, precision[k, k], value) for value in (stretch, 1.0))
            stretches = stretches.at[k].set(jnp.where(new - old > -rng.exponential(new.shape), stretch, 1))
        return Effects(values * stretches, precision / (stretches * stretches[:, None]))


def _sums(term: Columns, o: RowLanes, other: DesignLanes) -> Array:
    """Each label's Z'·diag(o)·other. One label with many effects, as in a smooth, makes that a matrix product."""
    if term.count == 1 and term.values.shape[-1] == 1:
        return einsum("nq,npl->qpl", term.values[..., 0], once(o[:, None] * other))[None]
    return jax.ops.segment_sum((term.values * o[:, None])[:, :, None] * other[:, None], term.index[:, 0], term.count)


def _on_rows(term: Columns, by_label: Array) -> DesignLanes:
    """Each row's z times its label's matrix."""
    if term.count == 1 and term.values.shape[-1] == 1:
        return einsum("nq,qpl->npl", term.values[..., 0], by_label[0])
    return (term.values[:, :, None] * by_label[term.index[:, 0]]).sum(1)


def _identity(values: Array) -> Array:
    """For one label's effects."""
    return jnp.eye(values.shape[1], dtype=values.dtype)[..., None]


def _product(left: Array, right: Array) -> Array:
    """Each label's matrix product."""
    return (left[:, :, :, None] * right[:, None]).sum(2)


def _roots(precisions: Array) -> Array:
    """A square root of each label's covariance."""
    labels, size, _, lanes = precisions.shape
    if size == 1:
        return precisions**-0.5
    roots = covariance_root(jnp.moveaxis(precisions, 0, 2).reshape(size, size, -1))
    return jnp.moveaxis(roots.reshape(size, size, labels, lanes), 2, 0)
