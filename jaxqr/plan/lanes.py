"""From a plan for each problem to the batches of lanes that compiled programs run."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.axes import ColumnLanes, Numeric
from jaxqr.core.products import MATMUL
from jaxqr.kernels.model import Model, Screen
from jaxqr.plan import screen, sparse
from jaxqr.plan.build import Plan
from jaxqr.plan.calibrate import THREADED
from jaxqr.plan.offload import LARGE, on_device
from jaxqr.plan.padding import DATA, with_more_rows

APART = 4000  # values of X from which a CPU runs even Gibbs steps problem by problem


class Batch(NamedTuple):
    """A model whose lanes are some problems × copies, and their first β if it is known."""

    model: Model
    start: ColumnLanes | None


def fit_width(plans: Sequence[Plan]) -> int:
    """Levels in one batch. On a CPU, costly ones run apart: each takes only the steps it needs, on its own core."""
    model = plans[0].model
    if runner.on_cpu():
        return 1 if model.pilot is not None or model.X.size >= APART else len(plans)
    return 1 if model.X.size >= LARGE and model.X is not plans[-1].model.X else len(plans)  # each chain would copy X


def batches(plans: Sequence[Plan], copies: int, width: int, warmup: int, normals: np.ndarray) -> list[Batch]:
    """The plans in order, `width` at a time. `normals` are (problems, columns, copies), and disperse the starts."""
    models = with_more_rows([plan.model for plan in plans])
    kept = screen.size(models[0], [model.tau for model in models])
    views: dict[int, np.ndarray] = {}  # the same view of shared data for every batch, so that it is placed once

    def data(*leaves: np.ndarray) -> np.ndarray:
        if all(leaf is leaves[0] for leaf in leaves):
            return views.setdefault(id(leaves[0]), leaves[0][..., None])
        return np.stack(leaves, -1).repeat(copies, -1)

    made, all_screens = list[Batch](), _screens(plans, models, kept)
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
            screens = all_screens[first : first + width]
            near = jax.tree.map(_stacked, *(one[:2] for one in screens))
            every_row = near[1].y.shape[-1] == len(model.X)  # steers, at each level, so one copy does
            if made and every_row and model.X is made[0].model.X:
                near = [
                    new._replace(X=old.X, transposed=old.transposed)
                    for new, old in zip(near, (made[0].model.screen or near)[:2], strict=True)
                ]
            model = model.replace(screen=Screen(*near, *_laned([one[2:] for one in screens], copies)))
        start = [at.centre[:, None] + at.root @ z for at, z in zip(starts, normals[first:], strict=False) if at]
        made.append(Batch(model, np.hstack(start) if start else None))
    return made


def _screens(plans: Sequence[Plan], models: list[Model], kept: int) -> list[Screen]:
    if models[0].pilot is None:
        return []
    if models[0].X.size < THREADED:
        return [screen.screen(one, kept, None) for one in models]
    shared, factors_of = all(plan.basis is plans[0].basis for plan in plans), sparse.remembered()

    def screened(model: Model) -> Screen:
        return screen.screen(model, kept, factors_of(plans[0].basis, model.X) if shared else None)

    with on_device(models[0].X):
        return runner.each_in_numpy(screened, models)


def _stacked(*problems: np.ndarray) -> np.ndarray:
    return problems[0][None] if len(problems) == 1 else np.array(problems)


def _laned(problems: list[Numeric], copies: int) -> Numeric:
    def stack(*leaves: Numeric) -> np.ndarray:
        values = np.stack(leaves, -1, dtype=float)
        large = values.ndim == 3 and len(values) > MATMUL  # in one lane, such a matrix takes one product for all
        return values if large and len(leaves) == 1 else values.repeat(copies, -1)

    return jax.tree.map(stack, *problems)
