"""What a fit reports."""

import functools
import json
import os
import signal
import threading
import warnings
from pathlib import Path

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
import xarray
from samples import agree, engel, frame, line, mostly_slow

import jaxqr
from jaxqr import JaxqrWarning, outcomes, priors
from jaxqr.core import target
from jaxqr.diagnostics import diagnose
from jaxqr.fitting import chains
from jaxqr.plan import lanes

LEVELS = [0.1, 0.5, 0.9]
STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def fit():
    with warnings.catch_warnings(action="error"):
        return jaxqr.fit("foodexp ~ income", engel(), LEVELS)


def test_engel_agrees_with_the_classical_fit(fit):
    classical = jaxqr.rq("foodexp ~ income", engel(), LEVELS).summary("boot")
    table = fit.summary()
    assert list(table) == ["estimate", "se", "lower", "upper", "p_value", "ess_bulk", "ess_tail", "r_hat", "mcse"]
    assert table.index.names == ["tau", "term"]
    assert ((table["estimate"] - classical["estimate"]).abs() < classical["se"]).all()
    assert (table["se"] / classical["se"]).between(0.6, 1.6).all()
    assert "calibrated" in repr(fit)
    assert fit.pseudo_r2().between(0.45, 0.8).all()
    assert fit.score()[0.5] == pytest.approx(fit.score(engel())[0.5])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_posterior_works_in_arviz(fit):
    import arviz

    assert fit.posterior["beta"].dims == ("chain", "draw", "tau", "term")
    assert fit.posterior["sigma"].shape == (4, 1000, 3)
    raw = fit.summary(0.8, "posterior")
    np.testing.assert_allclose(raw["lower"], fit.posterior["beta"].quantile(0.1, ("chain", "draw")).values.ravel())
    np.testing.assert_allclose(raw["se"], fit.posterior["beta"].std(("chain", "draw"), ddof=1).values.ravel())
    np.testing.assert_allclose(raw["r_hat"], arviz.rhat(fit.posterior)["beta"].values.ravel())
    theirs = arviz.summary(fit.posterior[["beta"]], kind="diagnostics", round_to="none")  # σ is fixed
    theirs["ess_tail"] = arviz.ess(fit.posterior, method="tail", prob=(0.05, 0.95))["beta"].values.ravel()
    pd.testing.assert_frame_equal(fit.diagnostics(), theirs, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("memory", [-0.5, 0.3, 0.97])
def test_diagnostics_match_arviz(memory):
    import arviz
    from scipy.signal import lfilter

    draws = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 500, 3)), axis=1).round(1)
    found, data = diagnose(draws), xarray.Dataset({"x": (("chain", "draw", "k"), draws)})
    np.testing.assert_allclose(found["ess_bulk"], arviz.ess(data, method="bulk")["x"], rtol=0.01)
    np.testing.assert_allclose(found["ess_tail"], arviz.ess(data, method="tail", prob=(0.05, 0.95))["x"], rtol=0.01)
    np.testing.assert_allclose(found["mcse"], arviz.mcse(data)["x"], rtol=0.01)
    np.testing.assert_allclose(found["r_hat"], arviz.rhat(data)["x"], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_diagnostics_do_not_depend_on_units_or_neighbours(unit):
    draws = np.random.default_rng(0).integers(3, size=(4, 101, 11)) + 2.0 * np.arange(11)  # ties across variables
    found = diagnose(draws * 2.0 ** round(np.log2(unit)))
    for k in range(11):
        for name, value in diagnose(draws[..., k : k + 1]).items():
            assert found[name][k] == pytest.approx(
                value[0] * (2.0 ** round(np.log2(unit)) if name == "mcse" else 1), 1e-4, 0
            )


def test_a_stuck_chain_is_not_called_converged():
    assert diagnose(np.ones((4, 100, 1)))["r_hat"] == np.inf


@pytest.mark.parametrize("name", ["normal", "lasso", "adaptive_marginal"])
def test_explicit_settings_give_the_textbook_posterior(name):
    X, y, tau = oracles.small_problem()
    prior, X = oracles.PRIORS[name], X * [1, 3]
    X[:, 0] = 1
    mass = oracles.grid_mass(prior)
    mass = mass if name == "normal" else np.outer(np.append(oracles.WIDTH, 0), mass.sum(0))  # a flat intercept
    if name == "lasso":  # one slope, not two, informs e²
        e2, weights = oracles.nodes(oracles.gamma_law(prior))
        mass = np.outer(np.append(oracles.WIDTH, 0), oracles.masses(e2**0.5 * np.exp(-oracles.B * e2**0.5)) @ weights)
    rate = 1 + oracles.summed(lambda i, mu: oracles.check(y[i] - mu, tau), X)
    options = {"prior": prior, "scale": priors.InverseGamma(2, 1), "standardize": False, "chains": 64, "thin": 2}
    posterior = jaxqr.fit("y ~ x1", frame(X, y), tau, **options).posterior.isel(tau=0)
    exact = oracles.exact_features(mass, -22 * np.log(rate), rate / 21)
    assert oracles.worst_z(oracles.chain_features(posterior), exact) < oracles.Z_LIMIT


def test_contrasts(fit):
    single, table = fit.contrast({"income": 2}), fit.summary().xs("income", level="term")
    np.testing.assert_allclose(single[["estimate", "se", "lower"]], 2 * table[["estimate", "se", "lower"]])
    across = fit.difference(0.9, 0.1).loc["income"]
    assert across["estimate"] == pytest.approx(table["estimate"][0.9] - table["estimate"][0.1])
    assert across["p_value"] < 0.01
    with pytest.raises(ValueError, match="tau must be one of"):
        fit.difference(0.8, 0.1)


def test_the_error_of_a_difference_matches_theory():
    from scipy.stats import norm

    density = norm.pdf(norm.ppf(0.4))
    expected = np.sqrt(2 * (0.24 - 0.4**2) / density**2 / 20_000)
    data = line(20_000).assign(own=np.arange(20_000))
    for cluster in None, "own":
        se = jaxqr.fit("y ~ x", data, [0.4, 0.6], cluster=cluster).difference(0.6, 0.4)["se"]
        np.testing.assert_allclose(se, expected, rtol=0.25)


def test_intervals_for_predictions(fit):
    table = fit.predict_interval({"income": [0, 1000, np.nan]})
    pd.testing.assert_frame_equal(table["estimate"], fit.predict({"income": [0, 1000, np.nan]}))
    assert (table["lower"].loc[1] < table["estimate"].loc[1]).all()
    assert table.loc[2].isna().all()
    one = jaxqr.fit("y ~ x", line())
    np.testing.assert_allclose(one.predict_interval({"x": [0]})["upper"], one.summary()["upper"].iloc[0], rtol=0.01)


def test_an_interval_survives_a_dominant_prior():
    table = jaxqr.fit("y ~ x", line(), prior=priors.Normal([1, 2], [10, 0.001])).summary()
    assert table["se"].iloc[1] == pytest.approx(0.001, rel=0.1)


def test_selection_and_unshrunk_terms():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 5))
    data = frame(X, X[:, 0] + rng.normal(size=200))
    spike = jaxqr.fit("y ~ .", data, prior=priors.SpikeAndSlab(1, 9), unshrunk=["x3"]).selection().loc[0.5]
    assert spike.index[spike["selected"]].tolist() == ["Intercept", "x0", "x3"]
    assert spike["inclusion"]["x3"] == 1
    horseshoe = jaxqr.fit("y ~ .", data, prior=priors.Horseshoe()).selection().loc[0.5]
    assert horseshoe.index[horseshoe["selected"]].tolist() == ["x0"]


def test_poor_chains_run_longer_or_say_what_to_do():
    data, options = line(), {"moves": "gibbs", "tau": 0.02}  # Gibbs steps are short at an outer level
    with warnings.catch_warnings(action="error"):
        assert jaxqr.fit("y ~ x", data, **options).thin > 1
    with pytest.warns(JaxqrWarning, match="not converged.*thin=4"):
        jaxqr.fit("y ~ x", data, thin=1, **options)


def test_a_second_fit_compiles_nothing():
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append(name))
    for rows in 300, 3000:
        jaxqr.fit("y ~ x", line(rows), 0.5, prior=priors.Lasso()).summary()
        jaxqr.rq("y ~ x", line(rows))
        compiled.clear()
        other = line(rows - 30, 1).assign(w=lambda d: 1 + d.index % 3)
        jaxqr.fit("y ~ x", other, 0.2, prior=priors.Lasso(2, 3), draws=1500, warmup=100, seed=3).summary()
        jaxqr.fit("y ~ x", other, LEVELS, prior=priors.Lasso(), weights="w")
        jaxqr.rq("y ~ x", other, 0.3, weights="w")
        assert not [name for name in compiled if "compile" in name]


@pytest.mark.parametrize(("rows", "columns"), mostly_slow([(3000, 2), (200, 2), (200, 40)], (3000, 2)))
def test_levels_run_apart_as_they_do_together(rows, columns, monkeypatch):
    X = np.random.default_rng(0).normal(size=(rows, columns))
    options = {"tau": [0.2, 0.5], "draws": 10, "warmup": 10, "thin": 1, "moves": "marginal"}
    with warnings.catch_warnings(action="ignore"):
        apart = jaxqr.fit("y ~ .", frame(X[:, 1:], X.sum(1)), **options).posterior
        monkeypatch.setattr(lanes, "fit_width", len)  # as on a GPU
        together = jaxqr.fit("y ~ .", frame(X[:, 1:], X.sum(1)), **options).posterior
    assert (apart["beta"].std("draw") > 0).all()
    np.testing.assert_allclose(together["beta"], apart["beta"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("moves", ["auto", "marginal"])
def test_the_forms_for_a_gpu_give_the_same_fit(moves):
    fit = functools.partial(jaxqr.fit, "y ~ x", line(3000), [0.2, 0.5], moves=moves)
    with target.forms_for("gpu"):
        there = fit().summary()
    assert agree(there, fit(seed=1).summary())
    np.testing.assert_allclose(there["se"], fit(seed=1).summary()["se"], rtol=0.08)


def test_draws_do_not_depend_on_how_calls_are_split(monkeypatch):
    whole = jaxqr.fit("y ~ x", line(), thin=3, moves="marginal").posterior
    monkeypatch.setattr(chains, "SECONDS", 1e-4)
    xarray.testing.assert_identical(jaxqr.fit("y ~ x", line(), thin=3, moves="marginal").posterior, whole)


@pytest.mark.parametrize("moves", ["auto", "marginal"])
def test_progress_and_interruption(capsys, moves):
    jaxqr.fit("y ~ x", line(), moves=moves)
    threading.Timer(2.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        jaxqr.fit("y ~ x", line(), thin=20_000, moves=moves, progress=True)
    assert "sweep/s" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_saving_and_loading(tmp_path):
    import arviz

    data = line().assign(g=lambda d: pd.cut(d.x, 3), k=lambda d: d.index % 3, c=lambda d: (d.index // 10).astype(str))
    fit = jaxqr.fit("y ~ bs(x, df=4) + g + C(k)", data, [0.3, 0.6], cluster="c", prior=priors.Bridge())
    fit.save(tmp_path / "fit.nc")
    loaded = jaxqr.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(data[:9]), fit.predict(data[:9]), check_exact=True)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert repr(loaded) == repr(fit)
    assert arviz.from_netcdf(tmp_path / "fit.nc").posterior["beta"].shape == fit.posterior["beta"].shape


def test_format_1_still_opens():
    expected = json.loads((STORED / "fit-1.json").read_text())
    loaded = jaxqr.load(STORED / "fit-1.nc")
    np.testing.assert_allclose(loaded.predict(expected["new"]), expected["predicted"])
    assert loaded.settings.prior == priors.Lasso(2.0, 3.0)


def test_a_failed_save_keeps_the_old_file(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("full")))
    with pytest.raises(OSError, match="full"):
        jaxqr.fit("y ~ x", line()).save(tmp_path / "fit.nc")
    assert os.listdir(tmp_path) == ["fit.nc"]
    assert jaxqr.load(tmp_path / "fit.nc").design.response == "foodexp"


@pytest.mark.parametrize(
    "term",
    [
        "I(open('{path}', 'w').close() or income)",
        "I(np.savetxt('{path}', income))",
        "I(income.to_csv('{path}'))",
        "I([open('{path}', 'w') for k in income])",
        """scale(income, '") + open(str(1)) + ("')""",
        "I(income + 9**9**9)",
    ],
)
def test_a_strangers_file_cannot_run_code(fit, tmp_path, term):
    import h5netcdf

    fit.save(tmp_path / "fit.nc")
    with h5netcdf.File(tmp_path / "fit.nc", "a") as file:
        formula = "foodexp ~ " + term.format(path=tmp_path / "made")
        file.attrs["jaxqr"] = json.dumps(json.loads(file.attrs["jaxqr"]) | {"formula": formula})
    with pytest.raises(ValueError, match="could run code|cannot read the formula"):
        jaxqr.load(tmp_path / "fit.nc")
    assert not (tmp_path / "made").exists()


def test_other_files(tmp_path):
    (tmp_path / "text.nc").write_text("no")
    with pytest.raises(ValueError, match="not a saved jaxqr fit"):
        jaxqr.load(tmp_path / "text.nc")
    jaxqr.fit("y ~ I(x.clip(-9, 9))", line()).save(tmp_path / "own.nc")
    assert agree(jaxqr.load(tmp_path / "own.nc", trust=True).summary(), jaxqr.fit("y ~ x", line()).summary())


def test_plots(fit):
    lines = fit.plot().axes[1].get_lines()
    np.testing.assert_allclose(lines[0].get_ydata(), fit.coef.loc["income"])
    np.testing.assert_allclose(lines[1].get_ydata(), jaxqr.rq("foodexp ~ income", engel(), LEVELS).coef.loc["income"])
    assert len(fit.plot_quantiles().axes[0].get_lines()) == 3
    assert fit.plot_traces(0.9)._repr_png_().startswith(b"\x89PNG")


def test_names_stay_text():
    fit = jaxqr.fit("y ~ `<b>$\\x$`", line().rename(columns={"x": "<b>$\\x$"}))
    assert "<b>$" not in fit._repr_html_()
    assert fit.plot()._repr_png_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "lasso"}, "prior must be an object"),
        ({"prior": priors.Lasso}, "prior must be an object"),
        ({"prior": priors.Normal([0, 0, 0])}, "one for each of Intercept, x"),
        ({"scale": -1}, "scale must be finite and positive"),
        ({"draws": 1.5}, "draws must be a whole number"),
        ({"chains": 0}, "chains must be at least 1"),
        ({"unshrunk": ["x"]}, "needs a shrinkage prior"),
        ({"unshrunk": ["z"], "prior": priors.Lasso()}, "unshrunk must be one of"),
        ({"cluster": "c"}, "cluster 'c' is not in the data"),
        ({"weights": np.ones(300)}, "weights must be the name of a column"),
        ({"moves": "nuts"}, "moves must be one of"),
        ({"outcome": outcomes.Binary()}, "needs both 0 and 1"),
        ({"outcome": outcomes.Binary(), "weights": "x"}, "Binary outcome cannot be combined with weights"),
        ({"outcome": outcomes.Censored(0), "group": "x", "scale": 1}, "has no textbook posterior"),
        ({"outcome": outcomes.Censored(0)}, "beyond the limits"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxqr.fit("y ~ x", line(), **options)


def test_a_plot_shows_every_term_or_says_so():
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.normal(size=400) for j in range(64)} | {"y": rng.normal(size=400)}
    fit = jaxqr.rq("y ~ .", data)
    with pytest.warns(jaxqr.JaxqrWarning, match="the 60 largest of 65 coefficients"):
        figure = fit.plot()
    assert len(figure.axes) == 1 and len(figure.axes[0].get_yticklabels()) in (59, 60)  # the intercept is left out
    assert "60 largest of 65" in figure.get_suptitle()
    assert len(fit.plot(fit.design.terms).axes) == 65
