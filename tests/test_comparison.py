"""Leave-one-out against ArviZ and against all of the draws, and K-fold against fits of the folds."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from arviz_stats import loo as arviz_loo
from arviz_stats.base import array_stats

import jaxqr
from jaxqr import outcomes, priors
from jaxqr.fitting import folds, loo
from jaxqr.inference.importance import smoothed_weights, tail_length
from jaxqr.outcomes import check_loss
from jaxqr.runner import programs

TEXTBOOK = {"scale": priors.InverseGamma(1.0, 1.0)}


def sample(rows):
    rng = np.random.default_rng(0)
    x, z = rng.standard_t(4, (2, rows))
    y = 1 + x + rng.standard_t(3, rows)
    columns = {"w": rng.uniform(0.5, 2, rows), "g": rng.integers(8, size=rows), "limit": rng.uniform(-3, 0, rows)}
    return pd.DataFrame({"x": x, "z": z, "y": y, **columns}).assign(cut=np.maximum(y, columns["limit"]), up=1 * (y > 1))


@pytest.mark.parametrize(("draws", "efficiency"), [(4000, 1.7), (1000, 0.3), (100, 1.0)])
def test_smoothed_weights_are_those_of_arviz(draws, efficiency):
    log_ratios = np.random.default_rng(1).standard_t(6, (8, draws)) * np.geomspace(1e-3, 3, 8)[:, None]
    logs, shapes = smoothed_weights(log_ratios, tail_length(draws, efficiency))
    expected, their_shapes = array_stats.psislw(-log_ratios, r_eff=efficiency)
    np.testing.assert_allclose(logs - np.logaddexp.reduce(logs, 1, keepdims=True), expected, atol=1e-9)
    np.testing.assert_allclose(shapes, their_shapes, atol=1e-9)


def test_ratios_that_are_tied_or_wild_are_left_alone():
    log_ratios = np.array([np.zeros(400), 1e4 * np.arange(-399, 1)])
    logs, shapes = smoothed_weights(log_ratios, 60)
    np.testing.assert_array_equal(logs, log_ratios)
    np.testing.assert_array_equal(shapes, [np.nan, np.inf])


def test_a_tail_whose_factors_are_too_large_to_multiply_is_fitted_alike():
    log_ratios = np.random.default_rng(2).exponential(size=(2, 1000)) * [[1], [20]]
    expected = array_stats.psislw(-log_ratios, r_eff=1)[1]
    np.testing.assert_allclose(smoothed_weights(log_ratios, tail_length(1000, 1))[1], expected, atol=1e-9)


def test_loo_is_that_of_arviz():
    fit = jaxqr.fit("y ~ x + offset(z)", sample(150), 0.3, weights="w", **TEXTBOOK)
    tree = fit.to_arviz()
    tree["posterior"] = tree["posterior"].to_dataset()[["beta"]]
    expected, found = arviz_loo(tree, pointwise=True), fit.loo().loc[0.3]
    np.testing.assert_allclose(fit._pointwise("loo").values[0], expected.elpd_i, atol=1e-9)
    np.testing.assert_allclose(found[["p_loo", "pareto_k"]], [expected.p, expected.pareto_k.max()], atol=1e-8)


MODELS = {
    "calibrated": ("y ~ x + z", {"weights": "w"}),
    "textbook": ("y ~ x + offset(z)", TEXTBOOK),
    "limits": ("cut ~ x + z", {"outcome": outcomes.Censored("limit")}),
    "binary": ("up ~ x + z", {"outcome": outcomes.Binary()}),
    "groups": ("y ~ x", {"group": "g", **TEXTBOOK}),
}


@pytest.mark.parametrize("model", [pytest.param(k, marks=[pytest.mark.slow] * (k != "calibrated")) for k in MODELS])
def test_moments_stand_in_for_the_draws(model, monkeypatch):
    formula, options = MODELS[model]
    fit = jaxqr.fit(formula, sample(6000), 0.3, **options)
    monkeypatch.setattr(loo, "ALWAYS_SAMPLED", 50)
    quick = fit._pointwise("loo")
    monkeypatch.setattr(loo, "ALWAYS_SAMPLED", 6000)
    full = fit._pointwise("loo")
    assert 0 < np.abs(quick.values - full.values).max() < 1e-3
    assert quick.values.sum() == pytest.approx(full.values.sum(), abs=0.05)
    assert quick.more["p_loo"] == pytest.approx(full.more["p_loo"], abs=0.05)


@pytest.mark.slow
def test_loo_of_many_rows_takes_little_memory():
    fit = jaxqr.fit("y ~ x + z", sample(300_000))
    tracemalloc.start()
    found = fit.loo().loc[0.5]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 + 40e6 * jaxqr.runner.core_count()  # all draws of all rows would take 9.6 GB
    assert found["elpd"] == pytest.approx(300_000 * (np.log(0.25 / fit.score()[0.5]) - 1) - found["p_loo"], abs=0.1)
    assert 1 < found["p_loo"] < 6


@pytest.mark.parametrize("most_values", [1, folds.MOST_VALUES])
def test_kfold_is_the_loss_of_fits_without_each_fold(most_values, monkeypatch):
    data, levels = sample(6000 if most_values == 1 else 300), np.array([0.3, 0.8])
    fold, expected = np.random.default_rng(0).permutation(len(data)) % 3, np.empty((len(data), 2))
    for k in range(3):
        fitted = jaxqr.fit("y ~ x + z", data[fold != k], levels).predict(data[fold == k]).to_numpy()
        expected[fold == k] = check_loss(data.y.to_numpy()[fold == k, None] - fitted, levels)
    fit = jaxqr.fit("y ~ x + z", data, levels)
    monkeypatch.setattr(folds, "MOST_VALUES", most_values)
    monkeypatch.setattr(programs.Program, "_load", lambda *_: pytest.fail("kfold compiled a program of its own"))
    found = len(data) * fit._pointwise("kfold", 3).values.T
    assert np.abs(found - expected).mean() < 0.01
    np.testing.assert_allclose(found.mean(0), expected.mean(0), rtol=0.003)


@pytest.mark.filterwarnings("ignore::jaxqr.JaxqrWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(1e6 + y) ~ x + offset(z)", {"weights": "w", "cluster": "g"}),
        ("round(y) ~ 0 + x + z", {}),
        ("I(y + 1e12 * (w < 0.52)) ~ x", {}),
        ("I(2 * x) ~ x", {}),
    ],
)
def test_folds_that_start_from_their_fit_end_where_others_do(formula, options):
    fit, fold = jaxqr.fit(formula, sample(8200), [0.1, 0.5], **options), np.arange(8200) % 3
    near = folds.near_its_fit(fit._dataset, fit.settings, fit._draws["beta"], [level.rate for level in fit._chosen])
    started, afresh = (folds.held_out(dataset, fit.settings, fold, 1) for dataset in (near, fit._dataset))
    gaps = np.sqrt(((started - afresh) ** 2).mean(1))
    assert near.guesses and (gaps < 0.3 * fit.summary()["se"].groupby("tau").max() + 1e-9).all()
