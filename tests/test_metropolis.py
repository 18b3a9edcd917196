"""Independent proposals: their weights against plain sums, and their draws against quadrature, tails included."""

import numpy as np
import oracles
import pytest
from oracles import Z_LIMIT, check, worst_z
from samples import frame, line, mostly_slow

import jaxqr
from jaxqr import priors
from jaxqr.core import target
from jaxqr.data import design
from jaxqr.fitting import convergence, inputs, metropolis, samplers
from jaxqr.kernels.model import Model
from jaxqr.plan import build, proposals, rises, sparse, trial
from jaxqr.plan.points import Batch, Supply
from jaxqr.sampling import Draws
from jaxqr.spec import Spec

pytestmark = pytest.mark.filterwarnings("ignore:too few rows", "ignore:y has heavy ties")
SHARES = np.array([0.005, 0.025, 0.5, 0.975, 0.995])


@pytest.fixture
def steps(monkeypatch):
    """What each trial chose: the steps of a sweep, or None for Hamiltonian moves."""
    chosen, tried = [], trial.best

    def recorded(*arguments):
        found = tried(*arguments)
        chosen.append(found and found.steps)
        return found

    monkeypatch.setattr(trial, "best", recorded)
    return chosen


@pytest.mark.parametrize(
    ("formula", "rows", "spec", "forms"),
    [
        ("y ~ x0", 50, Spec(), "cpu"),
        ("y ~ x0 + x1", 3000, Spec(priors.Normal(0.5, 0.1), priors.InverseGamma(2, 3)), "cpu"),
        ("y ~ . - o - g", 20_000, Spec(), "cpu"),
        ("y ~ x0 + C(g)", 8000, Spec(scale=0.3), "cpu"),
        ("y ~ x0 + x1", 3000, Spec(), "gpu"),
    ],
)
def test_weights_are_the_posterior_over_the_proposal(formula, rows, spec, forms):
    rng = np.random.default_rng(0)
    X, (offset, errors), g = rng.standard_t(5, (rows, 60)), rng.normal(size=(2, rows)), rng.integers(50, size=rows)
    data = frame(X, X[:, 0] + offset + errors).assign(o=offset, g=g, w=rng.uniform(0.2, 2, rows))
    dataset = inputs.dataset(design.build(f"{formula} + offset(o)", data, weights="w"), spec.outcome)
    [plan] = build.build(spec, [dataset], [0.3])
    model, factors = plan.model, sparse.factors(plan.basis, plan.model.X)
    assert (factors is not None) == ("C(g)" in formula)
    with target.forms_for(forms):
        found = proposals.Proposals(model, model.pilot.centre, model.pilot.root, factors)
        points = found.weighed(Supply(len(model.pilot.root), rng).batch(0, 300))
        far = found.weighed(Batch.of(4 * points.z[::6]))  # beyond the rows that were gathered at first
    z = np.vstack([points.z, far.z]).astype(float)
    beta, columns = model.pilot.centre + z @ model.pilot.root.T, z.shape[1]
    loss = check(model.y - model.offset - beta @ model.X.T, 0.3) @ model.weights
    if isinstance(scale := model.scale, priors.InverseGamma):
        minus_log = (scale.a + rows) * np.log(scale.b + loss)
    else:
        minus_log = loss / scale.scale
    minus_log += (((beta - model.prior.mean) / model.prior.sd) ** 2).sum(1) / 2
    wanted = 2 * columns * np.log1p((z**2).sum(1) / (3 * columns)) - minus_log
    gaps = np.concatenate([points.log_weight, far.log_weight]) - wanted
    assert np.ptp(gaps[:300]) < 1e-4 and np.ptp(gaps) < 1e-3


@pytest.mark.parametrize("spread", [0.1, 1, 5, 50])
def test_steps_are_accepted_as_they_would_be_one_at_a_time(spread):
    rng = np.random.default_rng(0)
    weights = spread * rng.normal(size=5000)
    weights[7::500] = -np.inf
    bars = np.append(np.inf, weights[1:] + rng.exponential(size=4999))
    held, wanted = 0.0, []
    for weight, bar in zip(weights, bars, strict=True):
        wanted.append(bar > held)
        held = weight if bar > held else held
    assert metropolis._accepted(weights, bars).tolist() == wanted


def test_levels_that_share_their_points_have_independent_draws():
    fit = jaxqr.fit("y ~ x", line(), np.linspace(0.4, 0.6, 12), scale=0.5)  # which are not paired
    slopes = fit.posterior["beta"].to_numpy()[..., 1].reshape(-1, 12).T
    for feature in slopes, abs(slopes - slopes.mean(1, keepdims=True)):
        assert abs(np.corrcoef(feature) - np.eye(12)).max() < Z_LIMIT * (trial.MOST_CORRELATION_TIME / 4000) ** 0.5


def test_a_textbook_fit_matches_quadrature(steps):
    (X, y, tau), prior, scale = oracles.small_problem(), oracles.PRIORS["normal"], priors.InverseGamma(2.0, 1.0)
    fit = jaxqr.fit("y ~ 0 + x0 + x1", frame(X, y), tau, prior=prior, scale=scale, chains=128, draws=2000)
    shape, rate = scale.a + len(y), scale.b + oracles.summed(lambda i, mu: check(y[i] - mu, tau), X)
    exact = oracles.exact_features(oracles.grid_mass(prior), -shape * np.log(rate), rate / (shape - 1))
    draws = Draws(*(fit.posterior[name].to_numpy()[:, :, 0] for name in ("beta", "sigma")))
    assert steps[0] and worst_z(oracles.chain_features(draws), exact) < Z_LIMIT


def cells(sizes, tau, law="normal", seed=0, **options):
    """A coefficient for each cell, whose posterior is its own. For each chain, the shares below its exact quantiles."""
    rng, g = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    y = rng.normal(size=len(g))
    y = {"normal": y, "tied": np.round(2 * y) / 2, "gap": y + 3 * np.sign(y), "skewed": np.exp(y)}[law]
    fit = jaxqr.fit("y ~ 0 + C(g)", {"y": y, "g": g}, tau, prior=priors.Normal(0, 10), scale=0.4, seed=seed, **options)
    beta, grid, shares = fit.posterior["beta"].to_numpy()[:, :, 0], np.linspace(-60, 60, 120_001), []
    for cell in range(len(sizes)):
        slopes = np.searchsorted(np.sort(y[g == cell]), grid + 5e-4) - tau * sizes[cell]
        minus_log = np.append(0, slopes.cumsum()[:-1]) * 1e-3 / 0.4 + grid**2 / 200
        mass = np.exp(minus_log.min() - minus_log)
        quantiles = np.interp(SHARES, (mass.cumsum() - mass / 2) / mass.sum(), grid)
        shares.append((beta[..., cell, None] < quantiles).mean(1))
    return np.stack(shares, 1)


CELLS = {
    "many": ([400] * 40, 0.5),
    "an outer level": ([150] * 3, 0.03),
    "one is rare": ([12] + [500] * 7, 0.2),
    "ties": ([60] * 4, 0.5, "tied"),
    "a gap": ([100] * 2, 0.5, "gap"),
    "skewed": ([80] * 5, 0.9, "skewed"),
}


@pytest.mark.parametrize("case", mostly_slow(CELLS, "an outer level", "one is rare", "ties"))
def test_tails_match_quadrature(case, steps):
    shares = cells(*CELLS[case], chains=128, thin=1)
    assert steps[0] and worst_z(shares.reshape(128, -1).T, np.tile(SHARES, shares.shape[1])) < Z_LIMIT


def test_one_heavy_tail_among_many_columns_is_noticed_and_widened(steps, monkeypatch):
    """The trial's own proposals would seldom reach it."""
    monkeypatch.setattr(trial, "FEW_STEPS", 24)
    cells([1500] * 31, 0.2), cells([3] + [1500] * 30, 0.2)
    assert steps[1] is None or steps[1] >= 3 * steps[0]
    monkeypatch.setattr(trial, "FEW_STEPS", 3)
    shares = cells([3] + [1500] * 30, 0.2, chains=64)
    assert steps[2] and worst_z(shares[:, 0].T, SHARES) < Z_LIMIT


def test_a_posterior_far_from_normal_is_left_to_hamiltonian_moves(steps):
    shares = cells([40] * 10, 0.5, "gap", chains=32)
    assert steps == [None] and worst_z(shares.mean(1).T, SHARES) < Z_LIMIT


def test_chains_that_get_stuck_give_way(monkeypatch, steps):
    monkeypatch.setattr(trial, "MOST_CORRELATION_TIME", np.inf)
    monkeypatch.setattr(trial, "TAIL_WEIGHT", np.inf)
    shares = cells([40] * 10, 0.5, "gap", chains=32, thin=1)
    assert steps == [1] and worst_z(shares.mean(1).T, SHARES) < Z_LIMIT


def test_chains_that_start_again_do_not_repeat_their_draws(monkeypatch):
    """As they do when a second level gets stuck on a later run."""
    found, run, tried = [], samplers.Sampler.run, trial.best

    def twice(self, *arguments):
        found.append(run(self, *arguments)["beta"][:, :, 0].copy())
        monkeypatch.setattr(metropolis, "STUCK", 0)
        found.append((draws := run(self, *arguments))["beta"][:, :, 0].copy())
        return draws

    monkeypatch.setattr(trial, "best", lambda plan, *rest: None if plan.model.tau == 0.4 else tried(plan, *rest))
    monkeypatch.setattr(samplers.Sampler, "run", twice)
    jaxqr.fit("y ~ x", line(), [0.4, 0.5], thin=1)
    first, second = (draws[..., 1].ravel() for draws in found)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_a_binary_fit_matches_quadrature(steps):
    (X, y, tau), prior = oracles.small_problem(), oracles.PRIORS["normal"]

    def minus_log_probability(i, mu):
        zero = np.where(mu > 0, tau * np.exp((tau - 1) * mu), 1 - (1 - tau) * np.exp(tau * np.minimum(mu, 0)))
        return -np.log(1 - zero if y[i] > 0 else zero)

    data = frame(X, 1.0 * (y > 0))
    fit = jaxqr.fit("y ~ 0 + x0 + x1", data, tau, prior=prior, outcome=jaxqr.outcomes.Binary(), chains=128)
    exact = oracles.exact_features(oracles.grid_mass(prior), -oracles.summed(minus_log_probability, X))
    draws = Draws(fit.posterior["beta"].to_numpy()[:, :, 0], None)
    assert steps[0] and worst_z(oracles.chain_features(draws, sigma=False), exact) < Z_LIMIT


@pytest.mark.parametrize(("rows", "tau"), [(1, 0.5), (131, 0.3), (1027, 0.995)])
def test_the_rearranged_binary_loss_is_the_outcomes_own(rows, tau):
    rng, outcome = np.random.default_rng(0), jaxqr.outcomes.Binary()
    X, root, mu = rng.normal(size=(rows, 3)), rng.normal(size=(3, 3)), 5 * rng.normal(size=rows)
    model = Model(X, 1.0 * (mu + rng.normal(size=rows) > 0), tau, priors.Normal(), None, outcome)
    model = model.replace(weights=1.0 * (np.arange(rows) % 10 < 9))
    batch = Batch.of(rng.normal(size=(600, 3)))
    wanted = (outcome.loss(model.y, mu + batch.z @ root.T @ X.T, tau) - outcome.loss(model.y, mu, tau)) @ model.weights
    np.testing.assert_allclose(rises.BinaryLoss(model, root, mu)(batch), wanted, atol=1e-3)


def test_levels_may_take_different_samplers(monkeypatch):
    tried, levels = trial.best, [0.2, 0.5, 0.8]
    whole = jaxqr.fit("y ~ x", line(), levels).summary()
    monkeypatch.setattr(trial, "best", lambda plan, *rest: None if plan.model.tau == 0.5 else tried(plan, *rest))
    mixed = jaxqr.fit("y ~ x", line(), levels).summary()
    assert (abs(mixed.estimate - whole.estimate) < Z_LIMIT * np.hypot(mixed.mcse, whole.mcse)).all()
    np.testing.assert_allclose(mixed.se, whole.se, rtol=0.1)


@pytest.mark.filterwarnings("ignore:the chains have not converged")
def test_draws_that_are_not_diagnosed_pass_the_rule(monkeypatch):
    bounds, run = [], samplers.Sampler.run
    monkeypatch.setattr(
        samplers.Sampler, "run", lambda self, *a: (run(self, *a), bounds.append(self.correlation_times))[0]
    )
    rng = np.random.default_rng(0)
    for rows, columns, tau in (40, 2, 0.1), (150, 8, 0.2), (600, 4, 0.02), (3000, 15, 0.5):
        X, _ = rng.normal(size=(rows, columns)), bounds.clear()
        table = jaxqr.fit("y ~ .", frame(X, X[:, 0] + rng.standard_t(3, rows)), tau, thin=1).summary()
        assert np.isfinite(bounds[0]) and table[["ess_bulk", "ess_tail"]].min(axis=None) > 4000 / bounds[0].item() / 1.5
        assert table.r_hat.max() < 1.01 or bounds[0] > 5


def test_only_doubtful_levels_run_longer(monkeypatch):
    plain, best = jaxqr.fit("y ~ x", line(), [0.2, 0.5, 0.8]), trial.best
    monkeypatch.setattr(trial, "best", lambda plan, *rest: None if plan.model.tau == 0.5 else best(plan, *rest))
    judged, complaints = [], [[], ["not yet"]]
    monkeypatch.setattr(convergence, "_complaints", lambda draws, *_: judged.append(draws["beta"]) or complaints.pop())
    longer = jaxqr.fit("y ~ x", line(), [0.2, 0.5, 0.8])
    assert longer.thin == 2 and [beta.shape[2] for beta in judged] == [1, 1]
    np.testing.assert_allclose(longer.coef[0.5], judged[1].mean((0, 1, 2)), rtol=1e-12)
    np.testing.assert_allclose(longer.coef[[0.2, 0.8]], plain.coef[[0.2, 0.8]], rtol=1e-12)
