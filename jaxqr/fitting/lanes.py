"""From one model for each level to the batches of lanes that compiled programs run."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.products import MATMUL
from jaxqr.core.pytree import one_lane
from jaxqr.fitting import locate
from jaxqr.kernels.model import Model, Screen
from jaxqr.kernels.pilot import Estimate

APART = 4000  # values of X from which a CPU runs even Gibbs steps level by level


class Batch(NamedTuple):
    """A model whose lanes are some levels × copies, and their first β if it is known."""

    model: Model
    start: np.ndarray | None


def batches(models: list[Model], estimates: list[Estimate], starts: Any, copies: int, masks: Any) -> list[Batch]:
    """The levels, in order. With `estimates` they take marginal moves.

    On a CPU such levels run apart: each takes only the steps that it needs, on a core of its own.
    """
    data, (rows, columns) = models[0], models[0].X.shape
    weights = np.ones(rows) if data.weights is None else data.weights
    if estimates or (rows > 2 * columns and data.groups is None):
        X, y, weights, masks = runner.padded((data.X, data.y, weights, masks))
        models = [model.replace(X=X, y=y, weights=weights) for model in models]
    width = 1 if runner.on_cpu() and (estimates or rows * columns >= APART) else len(models)
    shared, kept = _shared(models[0]), locate.screen_size(models[0], np.array([model.tau for model in models]))
    if masks is not None:
        shared["weights"] = np.tile(weights[:, None] * masks, width)

    made: list[Any] = []
    for first in range(0, len(models), width):
        some = slice(first, first + width)
        model = _laned([one.replace(**dict.fromkeys(shared)) for one in models[some]], copies).replace(**shared)
        if estimates:
            model = model.replace(pilot=_laned([estimate.pilot for estimate in estimates[some]], copies))
        if estimates and masks is None:
            screens = [locate.screen(*pair, kept) for pair in zip(models[some], estimates[some], strict=True)]
            near = jax.tree.map(lambda *levels: np.array(levels), *(screen[:2] for screen in screens))
            if made and model.X.shape[0] == kept:  # every level keeps every row, so one copy does
                near = [new._replace(X=old.X) for new, old in zip(near, made[0].model.screen, strict=False)]
            model = model.replace(screen=Screen(*near, *_laned([screen[2:] for screen in screens], copies)))
        made.append(Batch(model, None if starts is None else np.hstack(starts[some])))
    return made


def _shared(model: Model) -> dict[str, Any]:
    """The fields that are the same at every level, in one lane."""
    fields = one_lane({name: getattr(model, name) for name in ("X", "y", "weights", "outcome", "adapt")}, float)
    if (groups := model.groups) is not None:
        fields["groups"] = groups.replace(index=groups.index[:, None], scale=np.array([groups.scale]))
    return dict(fields)


def _laned(levels: list[Any], copies: int) -> Any:
    def stack(*leaves: Any) -> np.ndarray:
        values = np.stack(leaves, -1, dtype=float)
        large = values.ndim == 3 and len(values) > MATMUL  # in one lane, such a matrix takes one product for all
        return values if large and len(leaves) == 1 else values.repeat(copies, -1)

    return jax.tree.map(stack, *levels)
