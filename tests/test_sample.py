"""`sample` and `gibbs` as JAX functions, and the table's program for a GPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from samples import frame, mostly_slow

import jaxqr
from jaxqr import priors
from jaxqr.core import target
from jaxqr.core.pytree import one_lane
from jaxqr.data import design
from jaxqr.fitting import inputs
from jaxqr.kernels import summary, sweep
from jaxqr.outcomes import Continuous
from jaxqr.plan import build, lanes
from jaxqr.spec import Spec
from jaxqr.studies import bayesian, methods

X, Y, TAU = oracles.small_problem()
KEY = jax.random.key(0)


def short(key, X, y, tau, shape):
    return jaxqr.sample(key, X, y, tau, priors.Lasso(shape, 1.0), draws=5, warmup=2).beta


def test_vmap_gives_what_a_loop_gives(x64):
    keys, shapes = jax.random.split(KEY, 3), np.array([0.5, 2.0])
    arguments = keys, np.stack([X, 2 * X, X + 1]), np.stack([Y, -Y, Y]), np.array([0.1, 0.5, 0.8])
    nested = jax.jit(jax.vmap(jax.vmap(short, (0, 0, 0, 0, None)), (None, None, None, None, 0)))(*arguments, shapes)
    single = jax.jit(short)
    looped = [[single(*one, shape) for one in zip(*arguments, strict=True)] for shape in shapes]
    np.testing.assert_allclose(nested, looped, rtol=1e-7)
    assert single._cache_size() == 1  # for every level and hyperparameter
    assert len(np.unique(nested[..., -1, 0])) == 6


def test_a_summary_describes_the_chain(x64):
    """A study keeps sums in place of draws."""
    model = one_lane(build.as_given(Spec().textbook(), X, Y, TAU), float)
    seed, warmup = np.arange(8, dtype=np.uint32).reshape(2, 4), 7
    found = jax.jit(lambda model: summary.summarise(model, seed, warmup, 400))(model)
    state, step, beta, sigma = sweep.init(model, seed), jax.jit(sweep.sweep), [], []
    for _ in range(warmup + 400):
        state = step(model, seed, state)
        beta, sigma = [*beta, state.beta], [*sigma, state.sigma]
    beta, sigma = np.array(beta[warmup:]), np.array(sigma[warmup:])
    np.testing.assert_allclose(found.kept[:5], beta[:5], rtol=1e-6)
    np.testing.assert_allclose(found.mean, found.kept.mean(0))
    np.testing.assert_allclose(found.sd, found.kept.std(0, ddof=1))
    np.testing.assert_allclose(found.mcse, found.kept.reshape(40, 10, 2, 4).mean(1).std(0, ddof=1) / 40**0.5)
    np.testing.assert_allclose(found.others["sigma"], sigma.mean(0), rtol=0.05)


def test_gibbs_follows_the_blackjax_protocol(x64):
    from blackjax.util import run_inference_algorithm

    prior, scale = oracles.PRIORS["lasso"], priors.InverseGamma(2.0, 1.0)
    algorithm = jaxqr.gibbs(X, Y, TAU, prior, scale=scale)

    def chain(key):
        return run_inference_algorithm(key, algorithm, 1000, initial_position=jnp.ones(2))[1][0].position[100:]

    keys = jax.random.split(KEY, 64)
    stepped = jax.jit(jax.vmap(chain))(keys[:32])
    whole = jax.jit(jax.vmap(lambda key: jaxqr.sample(key, X, Y, TAU, prior, scale=scale).beta))(keys[32:])
    assert oracles.two_sample_z(*(np.asarray(beta).mean(1).T for beta in (stepped, whole))) < oracles.Z_LIMIT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[1:], 0.5), "X must be"),
        ((X, Y, 1.5), "tau"),
        ((X, Y, [0.1, 0.5]), "vmap"),
        ((X, Y, 0.5, "lasso"), "prior"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxqr.sample(KEY, *arguments)


@pytest.mark.parametrize("name", mostly_slow(["BrALqr.U", "BrALqr.N", "BrLqr.N", "BLqr", "BBqr"], "BLqr"))
def test_the_table_is_one_program_on_a_gpu(name):
    def lowered(width):
        X, y, tau = (jax.ShapeDtypeStruct((*shape, width), "float32") for shape in ((20, 10), (20,), ()))
        model = build.as_given(Spec(methods.NAMED[name].prior).textbook(), np.ones((20, 10)), np.ones(20), 0.5)
        model, seed = one_lane(model, "float32").replace(X=X, y=y, tau=tau), jax.ShapeDtypeStruct((2, width), "uint32")
        program = jax.jit(functools.partial(bayesian.chains.function, warmup=1000, draws=12_000, moves="gibbs"))
        with target.forms_for("gpu"):
            return jax.export.export(program, platforms=["cuda"])(model, seed, None, None).mlir_module()

    small, large = lowered(1200), lowered(120_000)
    operations = [re.findall(r"\b(?:stablehlo|chlo)\.\w+", text) for text in (small, large)]
    assert operations[0] == operations[1]
    assert operations[0].count("stablehlo.while") <= 3  # the sweeps, and short loops that run once
    assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)", small)
    assert all("HIGHEST" in line for line in small.splitlines() if "stablehlo.dot_general" in line)


@pytest.mark.usefixtures("gpu_forms", "x64")
def test_a_screened_fit_lowers_for_a_gpu():
    columns = np.random.default_rng(0).normal(size=(3000, 12))
    dataset = inputs.dataset(design.build("y ~ .", frame(columns, columns[:, 0] + np.arange(3000) % 7)), Continuous())
    plans = build.build(Spec(priors.Lasso()), [dataset] * 2, [0.2, 0.5])
    [(model, start)] = lanes.batches(plans, 4, lanes.fit_width(plans), 10, np.zeros((2, 13, 4)))
    seed = np.zeros((2, 8), np.uint32)
    program = jax.jit(lambda model, start: sweep.sweep(model, seed, sweep.init(model, seed, start)))
    text = program.trace(model, start).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)", text)
