"""Which of the sweep's two routes a model takes, and the pilot of one that is being traced."""

import jax
import jax.numpy as jnp

from jaxqr.core.axes import Numeric
from jaxqr.core.pytree import lane_count
from jaxqr.kernels.model import Model, Pilot
from jaxqr.plan.pilot import approximate
from jaxqr.plan.problems import Problems
from jaxqr.priors import Normal

# The rows, and rows a column, from which marginal moves give more effective draws a second. Gibbs steps are
# vectorised over lanes, so they hold out longer with many. Keys are (a normal prior, few lanes).
MARGINAL_FROM = {(True, True): (20, 4), (True, False): (50, 8), (False, True): (40, 8), (False, False): (300, 8)}


def takes_marginal_moves(model: Model, moves: str, few_lanes: bool = False) -> bool:
    """For a checked spec's `moves`."""
    if moves != "auto" or not model.outcome.has_gibbs_step:
        return moves != "gibbs"
    (rows, columns), (fewest, each) = model.X.shape[:2], MARGINAL_FROM[isinstance(model.prior, Normal), few_lanes]
    return not model.terms and rows >= max(fewest, each * columns)


def as_problem(model: Model) -> Problems:
    """What the pilot reads of a model, with its axes as they are."""
    weights = model.y.__array_namespace__().ones_like(model.y) if model.weights is None else model.weights
    prior = model.prior if isinstance(model.prior, Normal) else None
    return Problems(
        model.X, model.y, weights, model.tau, model.outcome, model.offset, (), prior, model.scale, None, None
    )


def routed(model: Model, moves: str) -> Model:
    """A model with lanes, with a pilot fitted in each if it takes marginal moves."""
    if not takes_marginal_moves(model, moves):
        return model

    def lanes_first(leaf: Numeric) -> Numeric:
        return jnp.moveaxis(jnp.asarray(leaf), -1, 0) if leaf.ndim > 1 else jnp.asarray(leaf)[:, None]

    problems = jax.tree.map(lanes_first, as_problem(model)._replace(design_effect=None))
    tau = jnp.broadcast_to(problems.tau, (lane_count(model), 1))
    problems = problems._replace(tau=tau, offset=0.0, jitter=0.0, design_effect=1.0)
    with jax.default_matmul_precision("highest"):
        found = approximate(problems)
    return model.replace(pilot=Pilot(*(jnp.moveaxis(part, 0, -1) for part in found[:3])))
