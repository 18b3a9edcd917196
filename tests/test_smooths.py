"""Smooths, as a user meets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import jaxqr
from jaxqr import terms

LEVELS = np.array([0.1, 0.5, 0.9])
QUICK = {"draws": 500, "warmup": 100, "thin": 1, "chains": 2}
pytestmark = pytest.mark.filterwarnings("ignore:the chains have not converged")


def sample(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(size=rows), "z": rng.uniform(size=rows), "e": rng.normal(size=rows)})
    return data.assign(g=rng.choice(["a", "b"], rows), y=np.sin(6 * data.x) + (0.2 + 0.4 * data.x) * data.e)


def truth(data):
    x = data.x.to_numpy()[:, None]
    return np.sin(6 * x) + (0.2 + 0.4 * x) * norm.ppf(LEVELS)


def error(predicted, true):
    return np.sqrt(np.mean((np.asarray(predicted) - true) ** 2))


@pytest.fixture(scope="module")
def fit():
    return jaxqr.fit("y ~ s(x)", sample(), LEVELS, **QUICK)


def test_a_curve_and_its_spread_are_found(fit):
    assert error(fit.predict(sample(seed=1)), truth(sample(seed=1))) < 0.08
    assert fit.design.terms == ["Intercept"]
    assert fit.smooths()["edf"].between(5, 12).all()
    assert "s(x)" in repr(fit).split("degrees of freedom")[1]


def test_a_saved_fit_keeps_the_value_of_an_option(tmp_path):
    size, data = 7, sample()
    fit = jaxqr.fit("y ~ s(sqrt(x), k=size, by=g)", data, LEVELS, **QUICK)
    fit.save(tmp_path / "fit.nc")
    del size
    loaded = jaxqr.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.smooths()["most"].eq(6).all()
    pd.testing.assert_frame_equal(loaded.predict_interval(data), fit.predict_interval(data))


def curved(key, tau):
    x, errors = jax.random.normal(key, (2, 400))
    X, y = jnp.c_[jnp.ones(400), x], jnp.cos(2 * x) + 0.3 * errors
    return {"X": X[:200], "y": y[:200], "X_test": X[200:], "y_test": y[200:], "beta": jnp.zeros(2)}


def test_a_study_gives_what_fit_does(tmp_path):
    methods = {"smooth": {"fit": {"terms": "s(x1, k=12)"}}}
    generator = {"generate": curved, "intercept": True}
    study = jaxqr.Study(generator=generator, methods=methods, tau=0.9, replications=8, draws=500, warmup=100)
    assert study.methods["smooth"].terms == [terms.Smooth(of="x1", k=12)]
    results = jaxqr.run_study(study, tmp_path)
    best = 0.3 * norm.pdf(norm.ppf(0.9))
    assert results.summary.query("metric == 'pinball'")["value"].item() == pytest.approx(best, rel=0.25)
    again, first = jaxqr.replay(study, "smooth", 0).summary(), results.estimates("smooth").query("replication == 0")
    np.testing.assert_allclose(first["se"], again["se"], rtol=0.2)
    np.testing.assert_allclose(first["estimate"], again["estimate"], atol=0.2 * again["se"].max())
