"""The screened loss and its gradient against plain sums over all rows, for each way in which they are computed."""

import jax
import numpy as np
import pytest
from oracles import check
from samples import frame

import jaxqr
from jaxqr import outcomes, priors, runner
from jaxqr.data import design
from jaxqr.fitting import inputs
from jaxqr.fitting.chains import Chains
from jaxqr.kernels import marginal
from jaxqr.kernels.loss import gradient, loss
from jaxqr.plan import build, lanes
from jaxqr.spec import Spec

LEVELS, CHAINS, LIMIT = [0.3, 0.6], 3, -1.0
CASES = {
    "narrow": (3000, 3, Spec()),
    "middling": (3000, 12, Spec(priors.Lasso())),
    "wide": (9000, 40, Spec(priors.Lasso())),
    "wide and censored": (30_000, 10, Spec(scale=0.3, outcome=outcomes.Censored(LIMIT))),
}


@pytest.fixture(params=CASES)
def model(request, x64):
    """Two levels in one batch, with weights and an offset."""
    (rows, columns, spec), rng = CASES[request.param], np.random.default_rng(0)
    X, (offset, errors) = rng.standard_t(5, (rows, columns)), rng.normal(size=(2, rows))
    y = spec.outcome.quantile(1 + X[:, 0] + offset + errors)
    data = frame(X, y).assign(o=offset, w=rng.uniform(0.2, 2, rows))
    dataset = inputs.dataset(design.build("y ~ . - o + offset(o)", data, weights="w"), spec.outcome)
    plans = build.build(spec, [dataset] * 2, LEVELS)
    [(model, _)] = lanes.batches(plans, CHAINS, 2, 0, np.zeros((2, columns + 1, CHAINS)))
    assert model.screen.near.y.shape[-1] < rows
    return model


def plain(model, beta):
    mu = np.einsum("npl,pl->nl", model.X, beta) + model.offset
    limit = getattr(model.outcome, "lower", -np.inf)
    slopes = model.weights * ((model.y < mu) - model.tau) * (mu > limit)
    losses = model.weights * check(model.y - np.maximum(mu, limit), model.tau)
    return losses.sum(0), np.einsum("npl,nl->pl", model.X, slopes)


def hardest_directions(model):
    """Of length one in the screen's metric, and aimed at the nearest corners of the rows that it has no room for."""
    mu = model.offset + np.einsum("npl,pl->nl", model.X, model.pilot.centre)
    to_y, to_limit = model.y - mu, getattr(model.outcome, "lower", -np.inf) - mu
    gaps = np.where(model.weights > 0, np.where(abs(to_y) < abs(to_limit), to_y, to_limit), np.inf)
    X, kept, aims = np.broadcast_to(model.X, (*model.X.shape[:2], 2 * CHAINS)), model.screen.near.y.shape[-1], []
    for lane in range(2 * CHAINS):
        towards = np.linalg.solve(model.screen.metric[..., lane], X[..., lane].T).T
        lengths = np.sqrt((towards * X[..., lane]).sum(1)) + 1e-99
        row = np.argsort(abs(gaps[:, lane]) / lengths)[kept + lane % CHAINS]
        aims.append(towards[row] / lengths[row] * np.sign(gaps[row, lane]))
    return np.transpose(aims)


@jax.jit
def sharp(model, beta):
    """The loss, and its gradient with no corner rounded."""
    return loss(model, beta), gradient(model, beta, 1e-12 + 0 * beta[0], np.False_)


def test_the_screen_is_exact_inside_and_outside(model):
    aims, one_far = hardest_directions(model), np.where(np.arange(2 * CHAINS) == 4, 3, 0.99)
    for radius in 0.02, 0.99, 1.1, 4, one_far:
        beta = model.pilot.centre + radius * aims
        (found, slope), (wanted, wanted_slope) = runner.call(sharp, model, beta), plain(model, beta)
        np.testing.assert_allclose(found, wanted, rtol=1e-12)
        steers = radius**2 <= model.screen.core  # there the gradient need only be close
        gap = np.linalg.norm(slope - wanted_slope, axis=0) / np.linalg.norm(wanted_slope, axis=0)
        assert (gap < np.where(steers, 0.05, 1e-9)).all(), (radius, gap)


@pytest.mark.parametrize(
    ("formula", "rows", "spec"),
    [
        ("y ~ x + C(g)", 5000, Spec()),
        ("y ~ 0 + C(g) + C(h):x", 5000, Spec(priors.Lasso())),
        ("y ~ x + C(h)", 20_000, Spec(scale=0.3)),
    ],
)
def test_a_factors_looked_up_rows_give_the_plain_sums(formula, rows, spec, x64):
    rng = np.random.default_rng(0)
    (g, h), (x, offset, errors) = rng.integers([[70], [20]], size=(2, rows)), rng.normal(size=(3, rows))
    data = {"y": x + np.sin(g) + errors, "x": 2000 + x, "g": g, "h": h, "o": offset, "w": rng.uniform(0.2, 2, rows)}
    dataset = inputs.dataset(design.build(f"{formula} + offset(o)", data, weights="w"), spec.outcome)
    normals = rng.normal(size=(2, dataset.basis.X.shape[1], CHAINS))
    [(model, beta)] = lanes.batches(build.build(spec, [dataset] * 2, LEVELS), CHAINS, 2, 0, normals)
    assert model.screen.near.sparse is not None
    found, slope = runner.call(sharp, model, beta)
    wanted, wanted_slope = plain(model, beta)
    np.testing.assert_allclose(found, wanted, rtol=1e-10)
    assert (np.linalg.norm(slope - wanted_slope, axis=0) < 0.2 * np.linalg.norm(wanted_slope, axis=0)).all()


def test_rounded_corners_halve_the_steps_of_a_trajectory(monkeypatch):
    rng, steps, run = np.random.default_rng(0), [], Chains.run

    def recorded(self, *arguments):
        found = run(self, *arguments)
        steps.append(marginal.LENGTH / np.exp(self._states[0].tuning.log_step).mean())
        return found

    monkeypatch.setattr(Chains, "run", recorded)
    X = rng.normal(size=(400, 39))
    table = jaxqr.fit("y ~ .", frame(X, X[:, 0] + rng.normal(size=400)), 0.2, moves="marginal", thin=1).summary()
    assert steps[-1] < 8 and table.ess_bulk.min() > 2500  # with sharp corners they take 18
