"""Every sampler against quadrature and a joint-distribution test, and proof that these checks can fail."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from oracles import PRIORS, Z_LIMIT, check, worst_z
from samples import frame, mostly_slow

import jaxqr
from jaxqr import outcomes, priors
from jaxqr.core import target
from jaxqr.core.pytree import one_lane
from jaxqr.core.variates import normal_outside
from jaxqr.kernels import sweep as kernel
from jaxqr.kernels import wide
from jaxqr.kernels.effects import Effects
from jaxqr.kernels.model import Model, Pilot
from jaxqr.sampling import Draws
from jaxqr.studies.measures import OK
from jaxqr.studies.study import Study
from jaxqr.studies.tiles import Worker
from jaxqr.terms import Term
from jaxqr.terms.base import Columns

SCALE = priors.InverseGamma(2.0, 1.0)
X, Y, TAU = oracles.small_problem()


def chains(prior, dtype="float64", X=X, y=Y, count=128, **options):
    with jax.enable_x64(dtype == "float64"):
        arrays = X.astype(dtype), y.astype(dtype)
        run = jax.jit(jax.vmap(lambda key: jaxqr.sample(key, *arrays, TAU, prior, draws=2000, warmup=1000, **options)))
        draws = jax.tree.map(np.asarray, run(jax.random.split(jax.random.key(0), count)))
    assert draws.beta.dtype == dtype
    return draws


def expected(mass, loss):
    shape, rate = SCALE.a + len(Y), SCALE.b + loss
    return oracles.exact_features(mass, -shape * np.log(rate), rate / (shape - 1))


@functools.cache
def exact(name):
    return expected(oracles.grid_mass(PRIORS[name]), oracles.summed(lambda i, mu: check(Y[i] - mu, TAU), X))


def quadrature_z(name, prior=None, **options):
    return worst_z(oracles.chain_features(chains(prior or PRIORS[name], scale=SCALE, **options)), exact(name))


def from_prior(law, scale, normals, rng):
    """Effects whose precision is a matrix, by Huang and Wand's own hierarchy, or is fixed."""
    _, size, lanes = normals.shape
    if law == "fixed":
        return Effects(scale * normals, np.full(lanes, scale**-2))
    if law == "independent":
        precision = np.eye(size) * (scale * rng.standard_cauchy((lanes, size, 1))) ** -2
    else:
        a = 1 / rng.gamma(0.5, scale**2, (lanes, 1, size))
        rows = rng.normal(size=(lanes, size + 1, size)) * np.sqrt(a / 4)
        precision = rows.mT @ rows
    values = np.einsum("lij,gjl->gil", np.linalg.cholesky(np.linalg.inv(precision)), normals)
    return Effects(values, np.moveaxis(precision, 0, -1))


def with_terms(model, shapes, rng, lanes):
    """A term for each (labels, effects of a label, any law), effects from its prior, and its dense columns."""
    rows, terms, effects, dense = len(model.y), [], [], []
    for (labels, size, *law), scale in zip(shapes, (1.0, 0.4, 0.7), strict=False):
        index, values = rng.permutation(rows) % labels, rng.normal(0.7, 0.6, (rows, size))
        sd = scale * np.abs(rng.standard_cauchy(lanes))
        terms.append(Columns(index[:, None], values[..., None], np.full(1, scale), labels, Term, "u", *law))
        effects.append(Effects(sd * rng.normal(size=(labels, size, lanes)), sd**-2))
        if law:
            effects[-1] = from_prior(*law, scale, rng.normal(size=(labels, size, lanes)), rng)
        dense.append((np.eye(labels)[index][:, :, None] * values[:, None]).reshape(rows, -1))
    return model.replace(terms=tuple(terms)), tuple(effects), dense


def with_a_pilot(model):
    """One that ignores y, and so is poor. Any pilot must do."""
    X = model.X[..., 0]
    hessian = TAU * (1 - TAU) * X.T @ X
    root = np.linalg.cholesky(np.linalg.inv(hessian + np.eye(len(hessian))))
    return model.replace(pilot=one_lane(Pilot(np.zeros(len(root)), hessian, root), float))


def geweke_z(
    name,
    prior=None,
    rows=12,
    outcome=None,
    terms=(),
    offset=False,
    marginal=False,
    columns=10,
    lanes=8192,
    dtype="float64",
):
    """Start from the prior, then alternate new data with a sweep. The prior must remain the law."""
    rng = np.random.default_rng(2)
    beta, hyper = oracles.prior_draw(PRIORS[name], rng, (columns, lanes))
    sigma = np.ones(lanes) if outcome else 1 / rng.gamma(6, 1 / 5, lanes)
    design, shift = 0.7 * rng.normal(size=(rows, columns)), np.linspace(-2, 4, rows) * offset
    scale = priors.scale.Fixed(1.0) if outcome else priors.InverseGamma(6.0, 5.0)
    model = Model(design, np.zeros(rows), TAU, prior or PRIORS[name], scale, outcome or outcomes.Continuous())
    model = one_lane(model.replace(joint=rows > columns, offset=shift if offset else None), float)
    model, effects, dense = with_terms(with_a_pilot(model) if marginal else model, terms, rng, lanes)
    seed = rng.integers(2**32, size=(2, lanes), dtype=np.uint32)

    def parts(state):
        return [design @ state.beta, *(Z @ u.flat for Z, u in zip(dense, state.effects, strict=True))]

    def mean(state):
        return sum(parts(state)) + shift[:, None]

    def statistics(state, y):
        size = jnp.abs(state.beta) / (1 + jnp.abs(state.beta))
        residual = (2 * y - 1) * mean(state) if outcome else (y - mean(state)) / state.sigma
        values = [jnp.tanh(state.beta).mean(0), size.mean(0), (size**2).mean(0), size[0] * size[-1]]
        values += [jnp.tanh(residual).mean(0), jnp.tanh(residual**2 / 9).mean(0)]
        values += [] if outcome else [jnp.log(state.sigma)]
        if name == "horseshoe":
            local, overall = state.hyper
            values += [jnp.log(overall), jnp.log(local).mean(0), jnp.tanh(local * overall * state.beta**2).mean(0)]
        for u in state.effects:
            own = u.precision[None] if u.precision.ndim == 1 else jnp.diagonal(u.precision).T
            white = jnp.tanh(u.values * own**0.5)
            values += [*jnp.log(own), jnp.tanh(u.flat**2).mean(0), (white[:, 0] * white[:, -1]).mean(0)]
            if u.precision.ndim > 1:
                correlation = u.precision[0, 1] / jnp.sqrt(own[0] * own[1])
                values += [correlation**2, correlation * (white[:, 0] * white[:, 1]).mean(0)]
        values += [jnp.tanh(first * second).mean(0) for first, second in itertools.combinations(parts(state), 2)]
        return jnp.stack(values)

    @jax.jit
    def step(y, state):
        given = model.replace(y=y)
        return kernel.sweep(given, seed, state._replace(tuning=kernel.init(given, seed, state.beta).tuning))

    with jax.enable_x64(dtype == "float64"):
        model = jax.device_put(model)
        none = np.zeros(lanes, np.int32)
        state = kernel.State(beta, sigma, hyper, effects, None, none, np.uint32(0), none)
        statistics = jax.jit(statistics)
        for turn in range(25):
            errors = rng.exponential(size=(rows, lanes)) / TAU - rng.exponential(size=(rows, lanes)) / (1 - TAU)
            y = mean(jax.tree.map(np.asarray, state)) + np.asarray(state.sigma) * errors
            y = 1.0 * (y > 0) if outcome else y
            if turn == 0:
                before = statistics(state, y)
            state = step(y, state)._replace(tuning=None)
        assert state.beta.dtype == dtype
        assert np.mean(np.asarray(state.beta) != beta.astype(dtype)) > 0.6
        changes = np.asarray(statistics(state, y) - before)
        return worst_z(changes[changes.any(1)])  # a fixed precision never moves


@pytest.mark.parametrize(
    "name", mostly_slow(PRIORS, "normal", "lasso", "bridge", "adaptive_uniform", "reciprocal_normal")
)
@pytest.mark.parametrize("dtype", mostly_slow(["float64", "float32"], "float32"))
def test_gibbs_matches_quadrature(name, dtype):
    assert quadrature_z(name, dtype=dtype, moves="gibbs") < Z_LIMIT


@pytest.mark.parametrize("name", mostly_slow(PRIORS, "normal", "spike_and_slab"))
@pytest.mark.parametrize("dtype", mostly_slow(["float64", "float32"], "float64"))
def test_marginal_moves_match_quadrature(name, dtype):
    assert quadrature_z(name, dtype=dtype, moves="marginal") < Z_LIMIT


@pytest.mark.parametrize(
    "name", mostly_slow(PRIORS, "adaptive_lasso", "elastic_net", "horseshoe", "spike_and_slab", "reciprocal_uniform")
)
def test_joint_distribution(name):
    assert geweke_z(name) < Z_LIMIT


@pytest.mark.parametrize("name", mostly_slow(PRIORS, "lasso", "reciprocal_marginal"))
def test_joint_distribution_of_marginal_moves(name):
    assert geweke_z(name, marginal=True, columns=3, offset=True) < Z_LIMIT


@pytest.mark.parametrize("name", mostly_slow(PRIORS, "lasso", "reciprocal_normal"))
def test_joint_distribution_in_the_forms_for_a_gpu(name, gpu_forms):
    assert geweke_z(name, columns=4, rows=36) < Z_LIMIT


GROUPS, BINARY = [(4, 1)], outcomes.Binary()
OTHER_MODELS = {
    "wide": ("lasso", {"rows": 6}),
    "wide normal": ("normal", {"rows": 6}),
    "many columns": ("normal", {"rows": 40, "columns": 34, "lanes": 1024}),
    "groups": ("normal", {"terms": GROUPS}),
    "groups by slope": ("adaptive_marginal", {"terms": GROUPS}),
    "three terms and an offset": ("lasso", {"terms": [(4, 1), (1, 3), (3, 1)], "columns": 3, "offset": True}),
    "binary": ("lasso", {"outcome": BINARY, "offset": True}),
    "binary groups": ("normal", {"outcome": BINARY, "terms": GROUPS}),
    "binary marginal": ("normal", {"outcome": BINARY, "marginal": True, "columns": 3}),
    "two terms, one of several columns": ("normal", {"terms": [(4, 1), (3, 2)], "columns": 3}),
    "correlated slopes": ("normal", {"terms": [(4, 2, "correlated")], "columns": 2}),
    "other laws": ("normal", {"terms": [(3, 2, "independent"), (4, 1, "fixed"), (2, 3, "correlated")], "columns": 2}),
}
SLOW_MODELS = "groups", "three terms and an offset", "binary marginal", "other laws"


@pytest.mark.parametrize(
    "model", [pytest.param(k, marks=[pytest.mark.slow] * (k in SLOW_MODELS)) for k in OTHER_MODELS]
)
def test_joint_distribution_of_other_models(model):
    name, options = OTHER_MODELS[model]
    assert geweke_z(name, **options) < Z_LIMIT


@pytest.mark.parametrize("moves", ["gibbs", "marginal"])
def test_weights_fixed_scale_and_a_flat_coefficient(moves):
    weights, prior = np.arange(20) % 4 / 1.5, PRIORS["adaptive_lasso"]
    mass = np.outer(np.append(oracles.WIDTH, 0), oracles.grid_mass(prior).sum(0))
    loss = oracles.summed(lambda i, mu: weights[i] * check(Y[i] - mu, TAU), X)
    draws = chains(prior, scale=0.7, weights=weights, unshrunk=1, moves=moves)
    assert worst_z(oracles.chain_features(draws, sigma=False), oracles.exact_features(mass, -loss / 0.7)) < Z_LIMIT


@pytest.mark.parametrize("name", mostly_slow(["normal", "lasso"], "normal"))
def test_censored_matches_quadrature(name):
    y = Y.clip(-1, 2)
    loss = oracles.summed(lambda i, mu: check(y[i] - mu.clip(-1, 2), TAU), X)
    prior = PRIORS[name] if name == "normal" else priors.Lasso(20.0, 5.0)  # the loss is bounded: keep to the grid
    draws = chains(prior, y=y, scale=SCALE, outcome=outcomes.Censored(-1, 2))
    assert worst_z(oracles.chain_features(draws), expected(oracles.grid_mass(prior), loss)) < Z_LIMIT


@pytest.mark.parametrize("moves", ["gibbs", "marginal"])
def test_binary_matches_quadrature(moves):
    def minus_log_probability(i, mu):
        zero = np.where(mu > 0, TAU * np.exp((TAU - 1) * mu), 1 - (1 - TAU) * np.exp(TAU * np.minimum(mu, 0)))
        return -np.log(1 - zero if Y[i] > 0 else zero)

    prior = PRIORS["normal"]
    exact = oracles.exact_features(oracles.grid_mass(prior), -oracles.summed(minus_log_probability, X))
    draws = chains(prior, y=1.0 * (Y > 0), outcome=outcomes.Binary(), moves=moves)
    assert worst_z(oracles.chain_features(draws, sigma=False), exact) < Z_LIMIT


@pytest.mark.parametrize(("moves", "lower"), mostly_slow([("gibbs", None), ("marginal", 40.0)], ("marginal", 40.0)))
def test_a_fit_with_an_offset_matches_quadrature(moves, lower):
    """From formula to restored draws, with a response that is 50 times that of the grid."""
    offset, prior = np.linspace(-1, 4, len(Y)), PRIORS["normal"]
    limit = -np.inf if lower is None else lower / 50
    y = np.maximum(Y + offset, limit)
    fit = jaxqr.fit(
        "y ~ 0 + x0 + x1 + offset(o)",
        frame(X, 50 * y).assign(o=50 * offset),
        TAU,
        prior=priors.Normal(50 * prior.mean, 50 * prior.sd),
        scale=priors.InverseGamma(SCALE.a, 50 * SCALE.b),
        outcome=lower and outcomes.Censored(lower),
        moves=moves,
        chains=64,
    )
    draws = Draws(*(fit.posterior[name].to_numpy()[:, :, 0] / 50 for name in ("beta", "sigma")))
    loss = oracles.summed(lambda i, mu: check(y[i] - np.maximum(mu + offset[i], limit), TAU), X)
    assert worst_z(oracles.chain_features(draws), expected(oracles.grid_mass(prior), loss)) < Z_LIMIT


class AsIfMany(priors.Horseshoe):
    update = priors.Horseshoe.update_many


class GlobalStretchAlone(priors.Horseshoe):
    update = priors.Horseshoe.stretch_step


class LocalScanAlone(priors.Horseshoe):
    update = priors.Horseshoe.scan_step


@pytest.fixture
def one_freest(monkeypatch):
    """So that few slopes take both branches of `draw_freest`."""
    monkeypatch.setattr(wide, "FREEST", 1)
    monkeypatch.setattr(wide, "MOST_FREEDOM", 1.0)


MANY_SLOPES = {
    "all moves": (AsIfMany, {"rows": 6, "dtype": "float32"}),
    "stretch": (GlobalStretchAlone, {}),
    "scan": (LocalScanAlone, {}),
    "more rows": (AsIfMany, {}),
    "marginal": (AsIfMany, {"marginal": True, "columns": 3}),
    "binary groups": (AsIfMany, {"outcome": BINARY, "terms": GROUPS}),
}


@pytest.mark.parametrize("case", mostly_slow(MANY_SLOPES, "all moves"))
def test_joint_distribution_of_the_moves_for_many_slopes(case, one_freest):
    kind, options = MANY_SLOPES[case]
    assert geweke_z("horseshoe", kind(**vars(PRIORS["horseshoe"])), **options) < Z_LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("forms", ["cpu", "gpu"])
def test_joint_distribution_of_a_wide_horseshoe(forms):
    with target.forms_for(forms):
        assert geweke_z("horseshoe", columns=180, rows=50, lanes=256) < Z_LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(("moves", "dtype"), [("gibbs", "float32"), ("gibbs", "float64"), ("marginal", "float64")])
def test_the_moves_for_many_slopes_match_quadrature(moves, dtype, one_freest):
    assert quadrature_z("horseshoe", AsIfMany(**vars(PRIORS["horseshoe"])), dtype=dtype, moves=moves) < Z_LIMIT


@pytest.mark.parametrize(
    ("prior", "plain"),
    [(PRIORS["lasso"], PRIORS["lasso"]), pytest.param(AsIfMany(0.5), priors.Horseshoe(0.5), marks=pytest.mark.slow)],
)
def test_the_wide_draw_with_flat_coefficients_matches_the_square_one(prior, plain, one_freest):
    rng = np.random.default_rng(3)
    design, y = rng.normal(size=(12, 9)), 3 + rng.normal(size=12)
    design[:, 0] = 1
    options = {"scale": SCALE, "unshrunk": 2, "moves": "gibbs", "count": 64}
    dual = chains(prior, X=design[:7], y=y[:7], **options).beta
    square = chains(plain, X=design, y=y, weights=1.0 * (np.arange(12) < 7), **options).beta
    moments = [np.vstack([beta.mean(1).T, np.abs(beta).mean(1).T]) for beta in (dual, square)]
    assert oracles.two_sample_z(*moments) < Z_LIMIT


class JointStepAlone(priors.ReciprocalLasso):
    def update(self, rng, hyper, block):
        lam = self.refresh(rng, hyper, block.slopes)
        self.joint_step(rng, lam, block)
        return lam


class AdaptiveJointStepAlone(priors.ReciprocalAdaptiveLasso):
    def update(self, rng, hyper, block):
        self.joint_step(rng, hyper, block)
        return hyper


class StretchStepAlone(priors.ReciprocalLasso):
    def update(self, rng, hyper, block):
        return self.stretch_step(rng, self.refresh(rng, hyper, block.slopes), block)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("reciprocal_normal", JointStepAlone),
        ("adaptive_normal", AdaptiveJointStepAlone),
        ("reciprocal_normal", StretchStepAlone),
    ],
)
@pytest.mark.parametrize("dtype", mostly_slow(["float64", "float32"], "float32"))
def test_joint_distribution_of_each_added_move(name, kind, dtype):
    assert geweke_z(name, kind(**vars(PRIORS[name])), dtype=dtype) < Z_LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reciprocal_uniform", "reciprocal_normal", "adaptive_uniform", "adaptive_normal"])
def test_joint_distribution_of_the_mixtures_in_float32(name):
    assert geweke_z(name, dtype="float32") < Z_LIMIT


@pytest.mark.parametrize("sampler", mostly_slow(["uniform", "normal"], "normal"))
@pytest.mark.parametrize("dtype", mostly_slow(["float64", "float32"], "float32"))
def test_a_vague_rate_with_weak_data_matches_quadrature(sampler, dtype):
    """The papers' Gamma(0.1, 0.1) spreads λ over dozens of decades, and every chain must cross them all."""
    prior, y = priors.ReciprocalLasso(0.1, 0.1, sampler), Y - 0.3 * X[:, 0]
    draws = chains(prior, dtype, y=y, scale=SCALE, moves="gibbs")
    loss = oracles.summed(lambda i, mu: check(y[i] - mu, TAU), X)
    assert worst_z(oracles.chain_features(draws), expected(oracles.grid_mass(prior), loss)) < Z_LIMIT
    vanishing = (np.abs(draws.beta).max(-1) < 1e-6).mean(1)
    assert 0 < vanishing.min() < vanishing.max() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse", "correlated", "diabetes"])
def test_the_papers_samplers_converge(name):
    study = Study.read(name)
    for method in "BrALqr.U", "BrALqr.N", "BrLqr.N":
        status = Worker(study).compute(0, method, [0], 128)[0]["status"]
        assert np.mean(status != OK) <= 0.01


class WithoutTheFactor(priors.ReciprocalAdaptiveLasso):
    """The printed uniform sampler drops β⁻² from β's conditional."""

    def uniform_move(self, inputs, old, mean, precision):
        return normal_outside(inputs[0][:3], mean, precision, inputs[1], old)


class ShiftedZeta(priors.ReciprocalAdaptiveLasso):
    """The printed normal sampler has 1/u in ζ's rate."""

    def zeta_rate(self, beta, cut):
        return jnp.abs(beta) + cut


class SplicedShape(priors.ReciprocalLasso):
    """The printed shape of λ is c + 2p."""

    def conditional(self, beta):
        shape, rate = super().conditional(beta)
        return shape + len(beta), rate


@pytest.mark.parametrize(
    ("name", "wrong"),
    mostly_slow(
        [("adaptive_uniform", WithoutTheFactor), ("adaptive_normal", ShiftedZeta), ("reciprocal_normal", SplicedShape)],
        ("adaptive_uniform", WithoutTheFactor),
    ),
)
def test_both_checks_catch_a_printed_error(name, wrong):
    prior = wrong(**vars(PRIORS[name]))
    assert quadrature_z(name, prior, moves="gibbs") > 2 * Z_LIMIT
    assert geweke_z(name, prior) > 2 * Z_LIMIT
