"""From one model for each level to the batches of lanes that compiled programs run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.products import MATMUL
from jaxqr.core.pytree import one_lane
from jaxqr.fitting import locate
from jaxqr.kernels.model import Model, Screen
from jaxqr.kernels.pilot import Estimate

APART = 4000  # values of X from which a CPU runs Gibbs steps faster level by level


class Batch(NamedTuple):
    """A model whose lanes are some levels × copies, and their first β if it is known."""

    model: Model
    start: np.ndarray | None


def batches(
    models: list[Model], estimates: list[Estimate], starts: list[np.ndarray] | None, copies: int, masks: Any
) -> list[Batch]:
    """The levels, in order. With `estimates` they take marginal moves.

    On a CPU such levels run apart: each takes only the steps that it needs, on a core of its own.
    """
    data, levels = models[0], np.array([model.tau for model in models])
    rows, columns = data.X.shape
    weights = np.ones(rows) if data.weights is None else data.weights
    if estimates or (rows > 2 * columns and data.groups is None):
        X, y, weights, masks = runner.padded((data.X, data.y, weights, masks))
        data = data.replace(X=X, y=y, weights=weights)
        models = [model.replace(X=X, y=y, weights=weights) for model in models]
    shared: dict[str, Any] = one_lane({name: getattr(data, name) for name in ("X", "y", "weights", "adapt")}, float)
    shared["outcome"] = one_lane(data.outcome, float)
    if data.groups is not None:
        shared["groups"] = data.groups.replace(index=data.groups.index[:, None], scale=np.array([data.groups.scale]))
    width = 1 if runner.on_cpu() and (estimates or rows * columns >= APART) else len(models)
    if masks is not None:
        shared["weights"] = np.tile(weights[:, None] * masks, width)

    def laned(values: Sequence[Any]) -> Any:
        def stack(*leaves: Any) -> np.ndarray:
            values = np.stack(leaves, -1, dtype=float)
            common = width == 1 and values.ndim == 3 and columns > MATMUL  # one matrix product serves all lanes
            return values if common else values.repeat(copies, -1)

        return jax.tree.map(stack, *values)

    def batch(some: slice) -> Batch:
        model = laned([model.replace(**dict.fromkeys(shared)) for model in models[some]]).replace(**shared)
        if estimates:
            model = model.replace(pilot=laned([estimate.pilot for estimate in estimates[some]]))
        if estimates and masks is None:
            kept = locate.screen_size(data, levels)
            screens = [locate.screen(*pair, kept) for pair in zip(models[some], estimates[some], strict=True)]
            near = jax.tree.map(lambda *parts: np.array(parts), *(screen[:2] for screen in screens))
            model = model.replace(screen=Screen(*near, *laned([screen[2:] for screen in screens])))
        return Batch(model, None if starts is None else np.hstack(starts[some]))

    return [batch(slice(first, first + width)) for first in range(0, len(models), width)]
