"""Terms and an outcome that are defined outside the package work wherever the package's own do."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from own_parts import Discounted, RandomSlope, Waves
from samples import agree, mostly_slow
from scipy.special import ndtri

import jaxqr

pytestmark = pytest.mark.filterwarnings("error::jaxqr.JaxqrWarning")

LEVELS, NOISE, GROUPS, SLOPE_SD = np.array([0.25, 0.5]), 0.4, 12, 1.5
SLOPES = SLOPE_SD * ndtri((np.arange(GROUPS) + 0.5) / GROUPS)
TERMS = [Waves(x="t"), RandomSlope(x="x", by="g")]
OUTCOME = Discounted(threshold=101.0)


def curved(rows, seed):
    """A wave in t and a slope for each group, far from order one. The column `median` is the truth."""
    rng = np.random.default_rng(seed)
    t, x, g = rng.permutation(np.linspace(0, 50, rows)), rng.normal(size=rows), np.arange(rows) % GROUPS
    median = 100 + 2 * np.cos(2 * np.pi * t / 50) + (3 + SLOPES[g]) * x
    data = pd.DataFrame({"t": t, "x": x, "g": [f"g{k:02}" for k in g], "median": median})
    return data.assign(y=median + NOISE * rng.normal(size=rows))


def discounted(rows, seed):
    """The latent response is 100 + 3x + error."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    latent = 100 + 3 * x + NOISE * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "latent": latent, "y": np.minimum(latent, (latent + OUTCOME.threshold) / 2)})


def pinball_of_the_truth():
    return NOISE * np.exp(-(ndtri(LEVELS) ** 2) / 2) / np.sqrt(2 * np.pi)


@pytest.fixture(scope="module")
def with_terms():
    return jaxqr.fit("y ~ x", curved(360, 0), LEVELS, terms=TERMS)


@pytest.fixture(scope="module")
def with_outcome():
    return jaxqr.fit("y ~ x", discounted(360, 0), LEVELS, outcome=OUTCOME)


def test_two_new_terms_find_their_effects(with_terms):
    slopes = with_terms.group_effects(term="slope").loc[0.5]
    assert slopes.index.tolist() == [f"g{k:02}" for k in range(GROUPS)]
    assert ((slopes["lower"] < SLOPES) & (slopes["upper"] > SLOPES)).all()
    np.testing.assert_allclose(slopes["estimate"] + with_terms.coef.loc["x", 0.5], 3 + SLOPES, atol=0.3)
    np.testing.assert_allclose(
        with_terms.group_effects(term="waves").loc[0.5, "estimate"], [0, 4, 0, 0, 0, 0], atol=0.6
    )
    # The mean slope is known only as well as the mean of the groups' slopes.
    assert with_terms.summary().loc[(0.5, "x"), "se"] == pytest.approx(SLOPE_SD / GROUPS**0.5, rel=0.25)
    assert "6 waves effects" in repr(with_terms)


def test_new_terms_predict_new_rows(with_terms):
    new = curved(240, 1)
    truth = new[["median"]].to_numpy() + NOISE * ndtri(LEVELS)
    table = with_terms.predict_interval(new)
    pd.testing.assert_frame_equal(table["estimate"], with_terms.predict(new))
    assert np.abs(table["estimate"] - truth).mean(axis=None) < NOISE / 3
    assert ((table["lower"] < truth) & (table["upper"] > truth)).mean(axis=None) > 0.85
    assert (table["upper"] - table["lower"]).mean(axis=None) < 1.5 * NOISE
    pd.testing.assert_frame_equal(with_terms.predict(new[5:6]), with_terms.predict(new)[5:6])


def test_a_new_label_adds_the_spread_of_its_own_row(with_terms):
    """An unknown slope says nothing at x = 0, and much at x = 3."""
    new = pd.DataFrame({"t": 12.5, "x": [0.0, 3.0], "g": "another"})
    truth = 100 + 3 * new[["x"]].to_numpy() + np.outer(np.hypot(NOISE, SLOPE_SD * new["x"]), ndtri(LEVELS))
    assert (np.abs(with_terms.predict(new) - truth) < np.array([[0.2], [0.8]])).all(axis=None)


def test_a_new_outcome_equals_a_plain_fit_of_what_it_hides(with_outcome):
    plain = jaxqr.fit("latent ~ x", discounted(360, 0), LEVELS)
    found, wanted = with_outcome.summary(), plain.summary()
    np.testing.assert_allclose(found["se"], wanted["se"], rtol=0.1)
    assert agree(found, wanted)
    new = {"x": [-2.0, 3.0]}
    truth = np.array([[94.0], [(109 + 101) / 2]]) + NOISE * ndtri(LEVELS) * [[1], [0.5]]
    table = with_outcome.predict_interval(new, level=0.999)
    assert ((table["lower"] < truth) & (table["upper"] > truth)).all(axis=None)
    np.testing.assert_allclose(table["estimate"], truth, atol=0.15)


@pytest.mark.parametrize("name", ["with_terms", "with_outcome"])
def test_a_saved_fit_keeps_new_parts(name, request, tmp_path):
    fit, new = request.getfixturevalue(name), curved(30, 1)
    fit.save(tmp_path / "fit.nc")
    loaded = jaxqr.load(tmp_path / "fit.nc")
    assert (list(loaded.settings.terms), loaded.outcome) == (list(fit.settings.terms), fit.outcome)
    pd.testing.assert_frame_equal(loaded.predict_interval(new), fit.predict_interval(new))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())


def test_a_file_needs_its_parts_registered(with_terms, tmp_path, monkeypatch):
    with_terms.save(tmp_path / "fit.nc")
    monkeypatch.delitem(jaxqr.terms.BY_NAME, "Waves")
    with pytest.raises(ValueError, match="Waves: define and register"):
        jaxqr.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="Waves can be saved once that is registered"):
        with_terms.save(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({"basis": lambda _, rows, fitted: rows["x"]}, {}, r"Mistaken.basis must return .* not the shape \(24,\)"),
        ({"basis": lambda _, rows, fitted: rows["x"][:5, None]}, {}, r"not the shape \(5, 1\)"),
        ({"basis": lambda _, rows, fitted: np.full((24, 1), np.nan)}, {}, "NaN in 24 rows"),
        ({"name": "weights"}, {}, "needs a `name`, other than"),
        ({}, {"scale": -1.0}, "scale must be finite and positive"),
        ({"numbers": ["g"]}, {}, "needs numbers in the column 'g'"),
    ],
)
def test_a_mistake_in_a_term_is_named(members, options, message):
    with pytest.raises(ValueError, match=message):
        jaxqr.fit("y ~ x", curved(24, 0), terms=[type("Mistaken", (RandomSlope,), members)(x="x", **options)])


def test_kfold_refits_new_parts(with_terms, with_outcome):
    held_out = with_terms.kfold(4)["pinball"]
    np.testing.assert_allclose(held_out, pinball_of_the_truth(), rtol=0.2)
    assert (held_out > with_terms.score()).all()
    np.testing.assert_allclose(with_outcome.kfold(4)["pinball"], with_outcome.score(), rtol=0.03)


def curved_design(key, tau):
    """Row i is in group i mod GROUPS. The wave is in the first column, and the groups' slopes are on the second."""
    keys, rows = jax.random.split(key, 3), 2 * 10 * GROUPS
    X = jnp.c_[jnp.ones(rows), jax.random.uniform(keys[0], (rows, 2), minval=-1, maxval=1)]
    slopes = SLOPE_SD * jax.random.normal(keys[1], (GROUPS,))[jnp.arange(rows) % GROUPS]
    beta, errors = jnp.array([100.0, 0.0, 3.0]), jax.random.normal(keys[2], (rows,)) - jax.scipy.special.ndtri(tau)
    y = X @ beta + 2 * jnp.cos(jnp.pi * X[:, 1]) + slopes * X[:, 2] + NOISE * errors
    half = rows // 2
    return {"X": X[:half], "y": y[:half], "X_test": X[half:], "y_test": y[half:], "beta": beta}


def discounted_design(key, tau):
    x, errors = jax.random.normal(key, (2, 120))
    X, beta = jnp.c_[jnp.ones(120), x], jnp.array([100.0, 3.0])
    latent = X @ beta + NOISE * (errors - jax.scipy.special.ndtri(tau))
    return {"X": X, "y": jnp.minimum(latent, (latent + OUTCOME.threshold) / 2), "beta": beta}


@pytest.mark.slow
def test_a_new_outcome_in_the_textbook_samplers(tmp_path):
    data, generator = discounted(60, 0), {"generate": discounted_design, "intercept": True, "outcome": OUTCOME}
    X, key, prior = np.c_[np.ones(60), data.x], jax.random.key(0), jaxqr.priors.Normal(0, 1000)
    found = jaxqr.sample(key, X, data.y.to_numpy(), 0.5, prior, outcome=OUTCOME).beta
    np.testing.assert_allclose(found.mean(0), [100, 3], atol=0.2)
    study = jaxqr.Study(generator=generator, methods={"textbook": prior}, replications=16, draws=400, warmup=100)
    assert figures(study, tmp_path)["value"]["rmse"].max() < 0.1


def figures(study, folder):
    summary = jaxqr.run_study(study, folder).summary
    assert not summary["failed"].any()
    return summary.fillna({"term": ""}).set_index(["metric", "term"]).sort_index()


@pytest.mark.parametrize("replayed", mostly_slow([False, True], False))
def test_a_study_of_new_terms(tmp_path, replayed):
    method = jaxqr.Default(terms=[Waves(x="x1"), RandomSlope(x="x2", by="group")], group=False)
    generator = {"generate": curved_design, "intercept": True, "groups": GROUPS}
    study = jaxqr.Study(generator=generator, methods={"own": method}, replications=48, draws=600, warmup=200)
    found = figures(study, tmp_path)
    value, mcse = found["value"], found["mcse"]
    assert value["pinball", ""] < 1.3 * pinball_of_the_truth()[1]
    assert abs(value["bias", "x2"]) < 3 * mcse["bias", "x2"]
    assert value["se", "x2"] == pytest.approx(SLOPE_SD / GROUPS**0.5, rel=0.25)
    assert value["coverage", "x2"] > 0.85
    if replayed:
        again, first = jaxqr.replay(study, "own", 0), jaxqr.Results(tmp_path).estimates("own").query("replication == 0")
        np.testing.assert_allclose(first["se"], again.summary()["se"], rtol=0.3)


def test_a_study_of_a_new_outcome(tmp_path):
    generator = {"generate": discounted_design, "intercept": True, "outcome": OUTCOME}
    study = jaxqr.Study(generator=generator, methods=["default"], tau=0.25, replications=64, draws=400, warmup=100)
    found = figures(study, tmp_path)
    value, mcse = found["value"], found["mcse"]
    asymptotic = NOISE * np.sqrt(0.25 * 0.75 / 120) * NOISE / pinball_of_the_truth()[0]
    for term in "Intercept", "x1":
        assert abs(value["bias", term]) < 3 * mcse["bias", term]
        assert value["se", term] == pytest.approx(asymptotic, rel=0.2)
        assert value["coverage", term] > 0.85
