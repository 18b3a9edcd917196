"""Rows without weight and columns of zeros, which let models of different sizes share a compiled program."""

from collections.abc import Sequence

import numpy as np

from jaxqr import runner
from jaxqr.kernels.model import Model, Pilot
from jaxqr.plan.build import Plan
from jaxqr.plan.offload import identity
from jaxqr.priors import Normal

DATA = "X", "y", "weights", "offset"
PADDED_FROM = 2  # rows a column. With fewer, the Gibbs step's cost grows faster than the rows
# Padding costs milliseconds in each fit, and a compilation seconds in one.
SHARED_ROWS, SHARED_COLUMNS, COLUMN_STEP = 640, 10, 4  # the shape of most small models, and the steps beyond it
TINY_ROWS, TINY_COLUMNS = 256, 2  # a line through few points has a program of its own, which is five times as quick
MOST_VALUES = 150_000  # of X at all levels, beyond which a fit takes so long that further columns would be felt


def to_shared_shape(plans: Sequence[Plan]) -> list[Plan]:
    """Small models under a normal prior in one of a few shapes. A column of zeros just draws from its prior."""
    model, (rows, columns) = plans[0].model, plans[0].model.X.shape
    wanted = SHARED_COLUMNS if columns <= SHARED_COLUMNS else -(-columns // COLUMN_STEP) * COLUMN_STEP
    if model.pilot is None or type(model.prior) is not Normal or len(plans) * rows * wanted > MOST_VALUES:
        return list(plans)
    if rows <= TINY_ROWS and columns <= TINY_COLUMNS:
        return list(plans)
    extra, widened = wanted - columns, dict[object, np.ndarray]()

    def longer(values: np.ndarray, value: float = 0.0) -> np.ndarray:
        return np.concatenate([values, np.full((*values.shape[:-1], extra), value)], -1)

    def with_identity(matrix: np.ndarray) -> np.ndarray:
        return np.vstack([longer(matrix), np.eye(extra, wanted, columns)])

    def wider(plan: Plan) -> Plan:
        model, ones = plan.model, np.ones(columns)
        assert model.pilot is not None and isinstance(model.prior, Normal)
        if (key := identity(model.X)) not in widened:
            widened[key] = longer(model.X)
        pilot = Pilot(longer(model.pilot.centre), *map(with_identity, model.pilot[1:]))
        prior = model.prior.replace(mean=longer(model.prior.mean * ones), sd=longer(model.prior.sd * ones, 1.0))
        restore = plan.restore._replace(matrix=longer(plan.restore.matrix))
        return plan._replace(
            model=model.replace(X=widened[key], pilot=pilot, prior=prior), start=pilot, restore=restore
        )

    wide = [wider(plan) for plan in plans]
    models = with_more_rows([plan.model for plan in wide], SHARED_ROWS)
    return [plan._replace(model=model) for plan, model in zip(wide, models, strict=True)]


def with_more_rows(models: list[Model], least: int = 0) -> list[Model]:
    """With weightless rows added, up to `least` or the next of a few sizes. Shared arrays stay shared."""
    first, (rows, columns) = models[0], models[0].X.shape
    if first.pilot is None and (rows <= PADDED_FROM * columns or first.terms):
        return models
    ones, done = np.ones(rows), {}

    def padded(values: np.ndarray | None) -> np.ndarray | None:
        if (key := None if values is None else identity(values)) not in done:
            done[key] = runner.padded(values, least)
        return done[key]

    models = [model if model.weights is not None else model.replace(weights=ones) for model in models]
    return [model.replace(**{name: padded(getattr(model, name)) for name in DATA}) for model in models]
