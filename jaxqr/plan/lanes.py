"""From a plan for each problem to the batches of lanes that compiled programs run."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.axes import ColumnLanes, Numeric
from jaxqr.core.products import MATMUL
from jaxqr.kernels.model import Model, Screen
from jaxqr.plan import screen
from jaxqr.plan.build import Plan

APART = 4000  # values of X from which a CPU runs even Gibbs steps problem by problem
PADDED_FROM = 2  # rows a column. With fewer, the Gibbs step's cost grows faster than the rows
DATA = "X", "y", "weights", "offset"


class Batch(NamedTuple):
    """A model whose lanes are some problems × copies, and their first β if it is known."""

    model: Model
    start: ColumnLanes | None


def fit_width(plans: Sequence[Plan]) -> int:
    """Levels in one batch. On a CPU, costly ones run apart: each takes only the steps it needs, on its own core."""
    model = plans[0].model
    return 1 if runner.on_cpu() and (model.pilot is not None or model.X.size >= APART) else len(plans)


def batches(plans: Sequence[Plan], copies: int, width: int, warmup: int, normals: np.ndarray) -> list[Batch]:
    """The plans in order, `width` at a time. `normals` are (problems, columns, copies), and disperse the starts."""
    models = _padded([plan.model for plan in plans])
    kept = screen.size(models[0], [model.tau for model in models])
    views: dict[int, np.ndarray] = {}  # the same view of shared data for every batch, so that it is placed once

    def data(*leaves: np.ndarray) -> np.ndarray:
        if all(leaf is leaves[0] for leaf in leaves):
            return views.setdefault(id(leaves[0]), leaves[0][..., None])
        return np.stack(leaves, -1).repeat(copies, -1)

    made: list[Batch] = []
    for first in range(0, len(models), width):
        some, starts = models[first : first + width], [plan.start for plan in plans[first : first + width]]
        model = _laned([one.replace(**dict.fromkeys(DATA), terms=()) for one in some], copies)
        model = model.replace(**jax.tree.map(data, *({name: getattr(one, name) for name in DATA} for one in some)))
        terms = [
            same[0].replace(
                index=data(same[0].index),
                values=data(*(term.values for term in same)),
                scale=_laned([term.scale for term in same], copies),
            )
            for same in zip(*(one.terms for one in some), strict=True)
        ]
        model = model.replace(terms=tuple(terms), adapt=np.array([float(warmup)]))
        if model.pilot is not None:
            screens = [screen.screen(one, kept) for one in some]
            near = jax.tree.map(lambda *problems: np.array(problems), *(one[:2] for one in screens))
            if made and len(model.X) == kept and model.X is made[0].model.X:  # all keep every row, so one copy does
                near = [
                    new._replace(X=old.X) for new, old in zip(near, (made[0].model.screen or near)[:2], strict=True)
                ]
            model = model.replace(screen=Screen(*near, *_laned([one[2:] for one in screens], copies)))
        start = [at.centre[:, None] + at.root @ z for at, z in zip(starts, normals[first:], strict=False) if at]
        made.append(Batch(model, np.hstack(start) if start else None))
    return made


def _padded(models: list[Model]) -> list[Model]:
    """With weightless rows added, so that nearby sizes share a compiled program."""
    first, (rows, columns) = models[0], models[0].X.shape
    if first.pilot is None and (rows <= PADDED_FROM * columns or first.terms):
        return models
    ones, done = np.ones(rows), {}

    def padded(values: np.ndarray | None) -> np.ndarray | None:
        if id(values) not in done:
            done[id(values)] = runner.padded(values)
        return done[id(values)]

    models = [model if model.weights is not None else model.replace(weights=ones) for model in models]
    return [model.replace(**{name: padded(getattr(model, name)) for name in DATA}) for model in models]


def _laned(problems: list[Numeric], copies: int) -> Numeric:
    def stack(*leaves: Numeric) -> np.ndarray:
        values = np.stack(leaves, -1, dtype=float)
        large = values.ndim == 3 and len(values) > MATMUL  # in one lane, such a matrix takes one product for all
        return values if large and len(leaves) == 1 else values.repeat(copies, -1)

    return jax.tree.map(stack, *problems)
