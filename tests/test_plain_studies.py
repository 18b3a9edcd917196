"""Generators and estimators in plain Python: in other processes, reproducible, and known by their content."""

import os
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxqr
from jaxqr import Study
from jaxqr.studies import content, identity
from jaxqr.studies.tiles import Worker

DESIGN = {"design": {"n": 20, "beta": [2]}, "errors": {"e": {"dist": "Normal"}}, "replications": 8}
NOTEBOOK = """
import numpy as np
from scipy import stats

LAW, RIDGE = stats.t(5), 0.5

def generate(rng, tau):
    X = np.c_[np.ones(40), rng.normal(size=40)]
    return {"X": X, "y": X @ [1, 2] + LAW.rvs(40) - LAW.ppf(tau), "beta": [1, 2]}

def ridge(X, y, tau):
    return np.linalg.solve(X.T @ X + RIDGE * np.eye(2), X.T @ y)

def resampled(X, y, tau):
    rows = np.random.randint(40, size=40)
    return X[rows].T @ y[rows] / 40

methods = {"ridge": ridge, "resampled": resampled, "noise": lambda rng, X, y, tau: rng.normal(size=2)}
"""


def notebook(script=NOTEBOOK):
    exec(script, names := {"__name__": "__main__"})
    return Study(generator={"generate": names["generate"], "intercept": True}, methods=names["methods"], replications=8)


def test_a_notebooks_functions_give_the_same_figures_on_any_number_of_cores(tmp_path):
    before = np.random.get_state()[1].copy()
    two = jaxqr.run_study(study := notebook(), tmp_path / "two", workers=2, width=8)
    jaxqr.run_study(notebook().replace(replications=3), tmp_path / "one", workers=1, width=3)
    one = jaxqr.run_study(notebook(), tmp_path / "one", workers=1)
    pd.testing.assert_frame_equal(one.summary, two.summary, check_exact=True)
    np.testing.assert_array_equal(np.random.get_state()[1], before)

    data = Worker(study).tile(0, np.arange(8)).data
    wanted = np.linalg.solve(data.X.mT @ data.X + 0.5 * np.eye(2), data.X.mT @ data.y[..., None])
    np.testing.assert_allclose(two.estimates("ridge")["estimate"], wanted.ravel())
    errors = (data.y - data.X @ [1, 2]).ravel()
    assert len(set(errors)) == len(errors) and stats.kstest(errors, stats.t(5).cdf).pvalue > 1e-4
    for name in "resampled", "noise":
        stored = two.estimates(name)["estimate"]
        assert stored.is_unique
        np.testing.assert_allclose(jaxqr.replay(study, name, 3)["estimate"], stored[6:8])
    assert not study.methods["resampled"].is_traceable(study.scenarios[0])  # or each would draw the same rows


@pytest.mark.slow
def test_statsmodels_and_scikit_learn(tmp_path):
    import statsmodels.api as sm
    from sklearn.linear_model import QuantileRegressor

    def with_statsmodels(key, X, y, tau):
        fit = sm.QuantReg(pd.Series(y), pd.DataFrame(X)).fit(q=tau)
        return fit.params, fit.bse

    model = QuantileRegressor(alpha=0, fit_intercept=False)
    methods = {
        "qr": "qr",
        "sm": with_statsmodels,
        "sk": lambda X, y, tau: model.set_params(quantile=tau).fit(X, y).coef_,
    }
    study = Study(**DESIGN | {"design": {"n": 101, "beta": [2, 0], "intercept": 1}}, tau=[0.3, 0.5], methods=methods)
    results = jaxqr.run_study(study, tmp_path, width=16)
    exact = results.estimates("qr")
    np.testing.assert_allclose(results.estimates("sk")["estimate"], exact["estimate"], atol=1e-7)
    tile = Worker(study).tile(0, np.arange(16))
    direct = np.array([with_statsmodels(None, *one) for one in zip(tile.data.X, tile.data.y, tile.tau, strict=True)])
    np.testing.assert_allclose(results.estimates("sm")[["estimate", "se"]], direct.mT.reshape(-1, 2), rtol=1e-6)
    assert set(results.summary.query("metric == 'coverage'")["method"]) == {"qr", "sm"}
    assert set(jaxqr.run_study(study.replace(replications=9), tmp_path).summary["replications"]) == {9}


def test_an_error_is_a_failed_row_and_a_broken_method_can_be_mended(tmp_path):
    def generate(seed, tau):
        X = np.random.RandomState(seed).normal(size=(10, 1))
        if X[0, 0] > 0.8:
            raise RuntimeError("no luck")
        return {"X": X, "y": 2 * X[:, 0], "beta": [2.0]}

    def fragile(X, y, tau):
        if X[0, 0] < -0.8:
            raise np.linalg.LinAlgError("singular")
        return np.linalg.lstsq(X, y)[0], [1.0]

    def careful(X, y, tau):
        try:
            return np.linalg.lstsq(X, y)[0]
        except Exception:
            return np.array([np.nan])

    methods = {"fragile": fragile, "careful": careful, "typo": lambda X, y, tau: np.lstsq(X, y)}
    study = Study(generator=generate, methods=methods, replications=24)
    with pytest.warns(jaxqr.JaxqrWarning, match="failed with an error") as caught:
        results = jaxqr.run_study(study, tmp_path, width=8)
    assert "typo in 24, first with" in str(caught[-1].message)
    rows = results.replications.set_index("method")
    raised = {"the generator raised RuntimeError: no luck", ""}
    assert set(rows.loc["careful", "reason"]) == raised
    assert set(rows.loc["fragile", "reason"]) == raised | {"LinAlgError: singular"}
    assert ((rows["status"] == "ok") == (rows["reason"] == "")).all()
    np.testing.assert_allclose(results.summary.query("metric == 'bias'")["value"], 0, atol=1e-12)
    with pytest.raises(AttributeError, match="lstsq"):
        jaxqr.replay(study, "typo", int(rows.query("status == 'ok'")["replication"].iloc[0]))
    with pytest.warns(jaxqr.JaxqrWarning, match="no luck"):
        mended = jaxqr.run_study(study.replace(methods={"typo": careful}), tmp_path)
    pd.testing.assert_series_equal(mended.estimates("typo")["estimate"], mended.estimates("careful")["estimate"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("t(5)", "t(6)", "generator: LAW, which generate uses, changed"),
        (", 0.5\n", ", 0.6\n", "methods.ridge: RIDGE, which ridge uses, changed"),
        ("randint(40", "randint(39", "methods.resampled: the code of resampled changed"),
        ("def ridge", "np.random.normal()\n\n# A comment\ndef ridge", None),
    ],
)
def test_an_edit_is_named(old, new, message):
    before, after = (identity.of_code(notebook(script)) for script in (NOTEBOOK, NOTEBOOK.replace(old, new)))
    changes = [f"{key}: {change}" for key in before if (change := content.change(before[key], after[key]))]
    assert changes == ([message] if message else [])


def test_a_generator_must_follow_its_seed():
    with pytest.raises(ValueError, match="same seed: draw from the random generator"):
        notebook(NOTEBOOK.replace("rng.normal(size=40)", "np.random.default_rng().normal(size=40)"))
    with pytest.warns(jaxqr.JaxqrWarning, match="same responses whatever its seed"):
        notebook(
            NOTEBOOK.replace("    X = np.c_", "    rng, _ = np.random.default_rng(1), np.random.seed(1)\n    X = np.c_")
        )
    with pytest.raises(AttributeError, match="nromal"):
        notebook(NOTEBOOK.replace("rng.normal(size=40)", "rng.nromal(size=40)"))


def test_workers_see_modules_as_they_are_in_memory_and_never_start_jax(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    settings.OFFSET, lock = 0.25, threading.Lock()
    exec(
        "import os, sys, settings\n"
        "def where(X, y, tau): return [float(y[0]) * 0 + os.getpid() + settings.OFFSET], [1 + ('jax' in sys.modules)]",
        names := {"__name__": "__main__"},
    )

    def locked(X, y, tau):
        with lock:
            return [float(y[0]) * 0 + os.getpid()]

    with pytest.warns(jaxqr.JaxqrWarning, match="runs on one core"):
        results = jaxqr.run_study(Study(**DESIGN, methods={"where": names["where"], "locked": locked}), tmp_path)
    found = results.estimates("where")
    assert set(found["estimate"] % 1) == {0.25} and os.getpid() not in set(found["estimate"] // 1)
    assert set(found["se"]) == {1}
    assert set(results.estimates("locked")["estimate"]) == {os.getpid()}
