"""A resumed study is never stale: edits to a user's code or data are noticed, and nothing else is."""

import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import own_studies
import pandas as pd
import pytest
from numpyro import distributions
from samples import line

import jaxqr
from jaxqr import Study
from jaxqr.studies import content, identity

SCRIPT = """
import functools, jax, jax.numpy as jnp, numpy as np, jaxqr, settings

SCALE, WEIGHTS = 1.0, np.ones(5000)

@jax.jit
def noise(key):
    return jax.random.normal(key, (9,)) * WEIGHTS[2000:2009]

def design(shift):
    def generate(key, tau, rare=5.0):
        y = SCALE * noise(key) + shift + settings.OFFSET
        return {"X": jnp.ones((9, 1)), "y": jnp.where(y > rare, 0, y), "beta": jnp.zeros(1)}
    return generate

def ridge(key, X, y, tau, penalty):
    return X.T @ y / (len(y) + penalty)

class Shrunk:
    def __init__(self, factor):
        self.factor = factor
    def __call__(self, key, X, y, tau):
        return self.factor * jnp.median(y)[None]

def on_host(y):
    return np.sort(y)[[RANK]] if "a" in {"a", "b", "c"} else None
RANK = 4

class Cauchy(jaxqr.priors.Marginal):
    def log_density(self, beta, hyper):
        return -jnp.log1p(beta**2)
    def draw(self, rng, shape, hyper):
        return rng.normal(shape) / rng.normal(shape)

methods = {
    "partial": functools.partial(ridge, penalty=0.5),
    "object": Shrunk(0.9),
    "host": lambda key, X, y, tau: jax.pure_callback(on_host, X[0], y, vmap_method="sequential"),
}
study = jaxqr.Study(generator=design(0.0), methods=methods)
"""
WITH_PRIOR = SCRIPT.replace("methods = {", 'methods = {"prior": Cauchy(),')
DESIGN = {"design": {"n": 20, "beta": [2]}, "errors": {"e": {"dist": "Normal"}}, "replications": 4}


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", module := types.ModuleType("settings"))
    module.OFFSET = 0.0


def record(script):
    exec(script, names := {"__name__": "__main__"})
    return identity.of_code(names["study"])


def changes(before, after):
    return [f"{key}: {change}" for key in before if (change := content.change(before[key], after[key]))]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 1.0,", "= -1.0,", "generator: SCALE, which generate uses, changed"),
        ("ones(5000)", "ones(5000) + 1e-12 * (np.arange(5000) == 2004)", "generator: WEIGHTS, which noise uses,"),
        ("random.normal", "random.laplace", "generator: the code of noise changed"),
        ("design(0.0)", "design(1e-9)", "generator: shift, which generate uses,"),
        ("rare=5.0", "rare=6.0", "generator: a default argument of generate"),
        ("SCALE, W", "settings.OFFSET = 1.0\nSCALE, W", "generator: settings.OFFSET"),
        ("X.T @ y /", "-X.T @ y /", "methods.partial: the code of ridge"),
        ("penalty=0.5", "penalty=0.6", "methods.partial: its arguments or settings"),
        ("Shrunk(0.9)", "Shrunk(-0.9)", "methods.object: its arguments or settings"),
        ("jnp.median", "jnp.mean", "methods.object: the code of Shrunk.__call__"),
        ("RANK = 4", "RANK = 5", "methods.host: RANK, which on_host uses,"),
    ],
)
def test_an_edit_is_named(old, new, message):
    (change,) = changes(record(SCRIPT), record(SCRIPT.replace(old, new)))
    assert change.startswith(message)


def test_comments_and_names_are_no_edit():
    tidied = "# A study\n\n" + SCRIPT.replace("ridge", "shrink").replace("noise", "errors").replace("SCALE", "SIZE")
    assert not changes(record(SCRIPT), record(tidied))


def test_a_prior_is_known_by_its_code_in_any_process(tmp_path):
    (tmp_path / "settings.py").write_text("OFFSET = 0.0")
    report = "import json, jaxqr.studies.identity as identity; print(json.dumps(identity.of_code(study)))"
    (tmp_path / "mine.py").write_text(WITH_PRIOR + report)
    command, environment = [sys.executable, tmp_path / "mine.py"], os.environ | {"PYTHONHASHSEED": "1"}
    there = json.loads(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)
    assert there == record(WITH_PRIOR)
    edited = record(WITH_PRIOR.replace("-jnp.log1p", "-2 * jnp.log1p"))
    assert changes(there, edited) == ["methods.prior: the code of Cauchy.log_density changed"]


def test_another_version_of_jax_may_trace_the_same_code_differently():
    older = {key: code | {"program": "other", "traced_by": "jax 0.1"} for key, code in record(SCRIPT).items()}
    assert not changes(older, record(SCRIPT))
    assert len(changes(older, record(SCRIPT.replace("penalty=0.5", "penalty=0.6")))) == 1


def test_an_error_law_is_known_by_its_code():
    def law(sign):
        class Mine(distributions.Normal):
            def sample(self, key, sample_shape=()):
                return sign * jax.random.normal(key, sample_shape)

        return identity.of_code(Study(**DESIGN | {"errors": {"e": Mine()}}, methods=["qr"]))

    assert not changes(law(1), law(1))
    assert changes(law(1), law(2)) == ["errors.e: sign, which Mine.sample uses, changed"]


def test_one_study_object_follows_its_edited_estimator(tmp_path):
    sign = -1
    study = Study(**DESIGN, methods={"mine": lambda key, X, y, tau: sign * X.T @ y / len(y)})
    first = jaxqr.run_study(study, tmp_path / "first").estimates("mine")["estimate"]
    sign = 1
    with pytest.raises(ValueError, match="methods.mine: sign"):
        jaxqr.run_study(study, tmp_path / "first")
    assert jaxqr.run_study(study, tmp_path / "second").estimates("mine")["estimate"].equals(-first)


def test_an_estimator_that_never_ran_can_be_mended(tmp_path):
    with pytest.raises(ValueError, match="must return beta"):
        jaxqr.run_study(Study(**DESIGN, methods={"mine": lambda key, X, y, tau: y}), tmp_path)
    results = jaxqr.run_study(Study(**DESIGN, methods={"mine": lambda key, X, y, tau: y[:1]}), tmp_path)
    assert len(results.estimates("mine")) == 4


def test_a_table_is_known_by_its_used_values(tmp_path):
    table, file = line(30).assign(note="a", g=list("ab") * 15), tmp_path / "data.csv"
    table.to_csv(file, index=False)
    study = Study(data={"file": str(file), "formula": "y ~ x + g"}, methods=["qr"], replications=2)
    jaxqr.run_study(study, tmp_path / "out")
    table.assign(note="b").iloc[:, ::-1].to_csv(file, index=False)
    jaxqr.run_study(study, tmp_path / "out")
    for name, values in {"y": -table.y, "x": table.x + 1e-9 * (table.index == 7), "g": list("ba") * 15}.items():
        table.assign(**{name: values}).to_csv(file, index=False)
        with pytest.raises(ValueError, match=f"other values in column '{name}'"):
            jaxqr.run_study(study, tmp_path / "out")


def released(name, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / f"study-1-{name}", tmp_path / name)


@pytest.mark.filterwarnings("error:.*computed again", "ignore:dropped")
@pytest.mark.parametrize("name", ["code", "table", pytest.param("censored", marks=pytest.mark.slow)])
def test_format_1_keeps_its_fits_and_extends(name, tmp_path):
    studies = {"code": own_studies.with_code, "censored": own_studies.censored}
    study = studies[name]() if name in studies else own_studies.with_table(tmp_path / "data.csv")
    folder = released(name, tmp_path)
    before = pd.read_csv(folder / "summary.csv")
    assert jaxqr.run_study(study, folder).manifest["format"] == 2
    pd.testing.assert_frame_equal(pd.read_csv(folder / "summary.csv"), before)
    assert set(jaxqr.run_study(study.replace(replications=12), folder).summary["replications"]) == {12}


@pytest.mark.filterwarnings("ignore:dropped")
def test_format_1_refuses_data_that_differ_only_in_sign(tmp_path):
    flipped = {"code": own_studies.with_code(x_sign=-1), "table": own_studies.with_table(tmp_path / "t.csv", sign=-1)}
    for name, study in flipped.items():
        with pytest.raises(ValueError, match="gives other values"):
            jaxqr.run_study(study, released(name, tmp_path))


@pytest.mark.parametrize(
    ("edit", "method"),
    [
        ({"estimate_sign": -1}, "mine"),
        ({"y_sign": -1}, "qr"),
        pytest.param({"pull": 5.0}, "cauchy", marks=pytest.mark.slow),
    ],
)
def test_format_1_computes_again_what_it_cannot_reproduce(edit, method, tmp_path):
    study, folder = own_studies.with_code(**edit).replace(methods=[method]), released("code", tmp_path)
    with pytest.warns(jaxqr.JaxqrWarning, match=f"{method} cannot be reproduced"):
        resumed = jaxqr.run_study(study, folder)
    fresh = jaxqr.run_study(study, tmp_path / "fresh", width=8)
    np.testing.assert_array_equal(resumed.estimates(method)["estimate"], fresh.estimates(method)["estimate"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:y holds wild")
def test_format_1_computes_again_what_wild_values_had_wrecked(tmp_path):
    study, folder = own_studies.with_table(tmp_path / "data.csv", 99999), released("wild", tmp_path)
    assert jaxqr.Results(folder).replications["pinball"].max() > 1000
    with pytest.warns(jaxqr.JaxqrWarning, match="computed again"):
        assert jaxqr.run_study(study, folder).replications["pinball"].max() < 2
