"""Smooths, as a user meets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from own_parts import Waves
from scipy.optimize import isotonic_regression
from scipy.signal import lfilter
from scipy.stats import binom, norm, poisson

import jaxqr
from jaxqr import cli, outcomes, priors, terms
from jaxqr.plan.smooths import variances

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


def quick(formula, data, tau=LEVELS, **options):
    return jaxqr.fit(formula, data, tau, **QUICK | options)


def held(fit, data, true):
    """The share of the rows whose band holds the truth, at each level."""
    bands = fit.predict_interval(data)
    return ((bands["lower"] <= true) & (true <= bands["upper"])).mean().to_numpy()


def test_bands_cover_and_have_the_width_of_the_errors():
    grid, covered, errors, widths = sample(100), [], [], []
    for seed in range(20):
        fit = quick("y ~ s(x)", sample(seed=seed))
        bands = fit.predict_interval(grid)
        covered.append(held(fit, grid, truth(grid)))
        errors.append(error(bands["estimate"], truth(grid)))
        widths.append(error(bands["upper"] - bands["lower"], 0) / (2 * 1.96))
    assert np.mean(covered, 0).min() > 0.9
    assert 0.9 < np.mean(widths) / np.mean(errors) < 1.3


def test_a_level_does_not_depend_on_the_others_or_on_units(fit):
    data = sample()
    other = data.assign(x=1e12 * data.x + 1e14, y=1e-9 * data.y + 1e-6)
    alone = (quick("y ~ s(x)", other, 0.9).predict(other)[0.9] - 1e-6) * 1e9
    np.testing.assert_allclose(alone, fit.predict(data)[0.9], atol=0.01)


def test_a_curve_of_a_continuous_response_has_no_probabilities(fit):
    with pytest.raises(ValueError, match="predict_proba needs outcome"):
        fit.predict_proba(fit.design.frame)


def test_levels_err_together(fit):
    """They share the middle, so the gap between two is known better than it would be if they were independent."""
    effects = fit.posterior["s(x)_effect"].to_numpy().reshape(-1, 3, 19)
    assert np.corrcoef(effects[:, 1, 0], effects[:, 2, 0])[0, 1] > 0.4


def test_extrapolation_is_straight_and_missing_values_stay_missing(fit):
    ahead = fit.predict_interval({"x": [1.0, 1.1, 1.2, 1.3, np.nan]})
    np.testing.assert_allclose(np.diff(ahead["estimate", 0.5][:4], 2), 0, atol=1e-9)
    assert (np.diff((ahead["upper"] - ahead["lower"])[:4], axis=0) > 0).all() and ahead.iloc[4].isna().all()


def test_a_straight_truth_gives_a_straight_fit():
    """On average over data sets: one alone may seem to bend by chance."""
    fits = [quick("y ~ s(x)", sample(seed=seed).eval("y = x + e")) for seed in range(10)]
    assert np.mean([fit.smooths()["edf"] for fit in fits], 0).max() < 2.5


def test_a_period_joins_the_ends():
    data = sample().eval("x = 72 * x").eval("y = sin(x * 6.283185 / 24) + 0.3 * e")
    found = quick("y ~ s(x, period=24)", data).predict({"x": [-18.0, 6, 30, 246]})
    np.testing.assert_allclose(found, np.tile(found.iloc[0], (4, 1)), atol=1e-9)
    np.testing.assert_allclose(found.iloc[0], 1 + 0.3 * norm.ppf(LEVELS), atol=0.12)


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_every_draw_of_a_monotone_curve_is_monotone(direction, sign):
    data = sample().eval(f"y = {sign} * tanh(20 * x - 10) + 0.5 * e")
    fit, grid = quick(f"y ~ s(x, monotone='{direction}')", data), {"x": np.linspace(-0.5, 1.5, 300)}
    columns = fit.settings.terms[0].columns(grid, {"x": data.x.to_numpy()})
    assert (sign * np.diff(columns.times(fit.posterior["s(x)_effect"].to_numpy()))).min() > -1e-9
    assert error(fit.predict(data)[0.5], data.y - 0.5 * data.e) < 0.1


def test_a_monotone_curve_takes_its_own_column_into_account():
    data = sample().eval("y = tanh(20 * x - 10) + 0.5 * e")
    alone, beside = (
        quick(f"y ~ {line} + s(x, monotone='increasing')", data, 0.5).predict({"x": np.linspace(-0.5, 1.5, 300)})[0.5]
        for line in ("1", "I(3 - 2 * x)")
    )
    assert np.diff(beside).min() > -1e-9 and error(beside[75:225], alone[75:225]) < 0.01


def test_the_projection_is_isotonic_regression():
    rows = {"x": sample().x.to_numpy()}
    columns = terms.Smooth(of="x", k=9, monotone="increasing").columns(rows, rows)
    effects = np.random.default_rng(0).normal(size=(5, 8)) * [0.01, *[1] * 7]
    expected = [isotonic_regression(columns.values_at_knots @ one, weights=columns.shares).x for one in effects]
    np.testing.assert_allclose(columns.constrained(effects) @ columns.values_at_knots.T, expected, atol=1e-9)


@pytest.mark.parametrize("by", ["g", "C(g)", "g == 'a'"])
def test_each_category_gets_a_curve_and_a_mean(by):
    data = sample()
    middle = np.where(data.g == "a", np.sin(6 * data.x), 3 + data.x)
    fit = quick(f"y ~ s(x, by={by})", data.assign(y=middle + 0.3 * data.e))
    assert error(fit.predict(data)[0.5], middle) < 0.07
    assert len(fit.design.terms) == 2 and np.ptp(fit.smooths().loc[0.5, "edf"]) > 4


@pytest.mark.parametrize("beside", ["C(g)", "factor(g) * z"])
def test_numbers_that_are_labels_elsewhere_get_a_curve_each(beside):
    data = sample().eval("g = 1 + 2 * (g == 'b')")
    middle = np.where(data.g == 1, np.sin(6 * data.x), 3 + data.x)
    fit = quick(f"y ~ {beside} + s(x, by=g)", data.assign(y=middle + 0.3 * data.e), 0.5)
    assert list(fit.smooths().loc[0.5].index) == ["s(x):C(g)[1]", "s(x):C(g)[3]"]
    assert error(fit.predict(data)[0.5], middle) < 0.08


def test_a_varying_coefficient():
    data = sample().eval("z = 100 * z - 30").eval("y = z * (2 + sin(6 * x)) + 10 * e")
    fit = quick("y ~ s(x, by=z)", data)
    curve = fit.curve("s(x):z").loc[0.5, "estimate"]
    assert error(fit.coef.loc["z", 0.5] + curve, 2 + np.sin(6 * curve.index)) < 0.08


def test_a_surface_its_slope_and_its_plot():
    data = sample().eval("y = sin(3 * x * (1 + z)) + 0.3 * e")
    fit = quick("y ~ s(x) + te(x, z)", data)
    assert error(fit.predict(data)[0.5], data.y - 0.3 * data.e) < 0.08
    slope = (3 * (1 + data.z) * np.cos(3 * data.x * (1 + data.z))).mean()
    found = fit.effects("x").loc[0.5].iloc[0]
    assert abs(found["estimate"] - slope) < 3 * found["se"] < 0.4
    titles = [axes.get_title().split(", edf")[0] for axes in fit.plot_smooths().axes if axes.get_title()]
    assert titles == ["s(x)", *(f"te(x, z) at τ = {tau}" for tau in LEVELS)]


def test_a_simultaneous_band_holds_whole_draws(fit):
    band, rows = fit.curve("s(x)", 0.9, simultaneous=True).loc[0.5], {"x": sample().x.to_numpy()}
    columns = fit.settings.terms[0].columns({"x": band.index.to_numpy()}, rows)
    curves = columns.times(fit.posterior["s(x)_effect"].sel(tau=0.5).to_numpy())
    inside = (curves >= band["lower"].to_numpy()) & (curves <= band["upper"].to_numpy())
    assert inside.all(-1).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("turns", [50, 120])
def test_too_small_a_k_is_named(turns):
    data = sample().eval(f"y = sin({turns} * x) + 0.4 * e")
    with pytest.warns(jaxqr.JaxqrWarning, match=r"k may be too small for s\(x\).*Try k=40"):
        quick("y ~ s(x)", data)
    assert error(quick("y ~ s(x, k=100)", data, 0.5).predict(data)[0.5], np.sin(turns * data.x)) < 0.2


def test_a_wild_code_counts_by_its_side():
    data = sample()
    mild, wild = (quick("y ~ s(x)", data.assign(y=data.y.mask(data.z < 0.01, code))) for code in (50, 1e30))
    np.testing.assert_allclose(wild.predict(data), mild.predict(data), atol=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_errors_do_not_throw_the_fit(seed):
    data = sample(seed=seed)
    two_modes = data.eval("y = sin(6 * x) + 0.2 * e + 3 * (z > 0.7)")
    assert error(quick("y ~ s(x)", two_modes, 0.35).predict(data)[0.35], np.sin(6 * data.x)) < 0.1


@pytest.mark.parametrize("outcome", [outcomes.Censored(0), None])
@pytest.mark.filterwarnings("ignore:y has heavy ties", "ignore:tau = 0.1 is not identified")
def test_values_at_a_limit(outcome):
    data = sample()
    fit = quick("y ~ s(x)", data.assign(y=data.y.clip(0)), outcome=outcome)
    assert error(fit.predict(data), truth(data).clip(0)) < 0.06


def test_survival_times_and_counts():
    data, rng = sample(), np.random.default_rng(1)
    ends = rng.normal(1, 1, len(data))
    times = data.assign(y=np.minimum(data.y, ends), seen=data.y < ends)
    assert error(quick("y ~ s(x)", times, outcome=outcomes.Survival(event="seen")).predict(data), truth(data)) < 0.1
    mean = np.exp(3 + np.sin(6 * data.x.to_numpy()))
    counts = quick("y ~ s(x)", data.assign(y=rng.poisson(mean)), outcome=outcomes.Count())
    assert error(counts.predict(data), poisson.ppf(LEVELS, mean[:, None])) < 1.3


def test_serial_noise_is_not_taken_for_a_curve():
    covered, times = [], np.linspace(0, 1, 600)
    for seed in range(10):
        noise = lfilter([0.8], [1, -0.6], sample(seed=seed).e)
        data = {"x": times, "y": np.sin(6 * times) + noise / 2}
        fit = quick("y ~ s(x)", data, 0.5, serial="x")
        covered.append([*held(fit, data, np.sin(6 * times)[:, None]), fit.smooths()["edf"].item()])
    assert np.mean(covered, 0)[0] > 0.88 and np.mean(covered, 0)[1] < 8


def test_copies_in_a_cluster_add_nothing():
    data = sample(150)
    copies = pd.concat([data] * 4).reset_index()
    widths = [
        one.curve("s(x)")["se"].mean() for one in (quick("y ~ s(x)", data), quick("y ~ s(x)", copies, cluster="index"))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


def test_weights_choose_the_rows_that_count():
    data = sample().eval("w = 0.001 + (g == 'a')").eval("y = y + (g == 'b') * x")
    assert error(quick("y ~ s(x)", data, weights="w").predict(data), truth(data)) < 0.12


def test_a_slope_beside_a_curve_of_a_related_column():
    """Robinson's formula: only what the curve cannot explain of a column tells of its coefficient."""
    data = sample().eval("w = sin(6 * x) + z - 0.5").eval("y = w + sin(6 * x) + 0.5 * e")
    slope = quick("y ~ w + s(x)", data, 0.5).summary().loc[(0.5, "w")]
    assert slope["se"] == pytest.approx(0.5 * np.sqrt(np.pi / 2 * 12 / len(data)), rel=0.3)
    assert abs(slope["estimate"] - 1) < 3 * slope["se"]
    firm = quick("y ~ w + s(x)", data, 0.5, prior=priors.Normal({"w": (1.1, 0.001)}))
    assert firm.coef.loc["w", 0.5] == pytest.approx(1.1, abs=0.002)
    assert error(firm.predict(data)[0.5], data.y - 0.5 * data.e) < 0.1  # the curve has made way


@pytest.mark.slow
def test_a_shrinkage_prior_and_a_term_of_ones_own():
    data = sample().eval("v = 0.7 * x + 0.3 * z").eval("y = sin(6 * x) + 0.3 * e")
    assert quick("y ~ z + g + s(x)", data, prior=priors.SpikeAndSlab()).selection()["selected"].sum() == len(LEVELS)
    waves = 2 * np.cos(2 * np.pi * (data.v - data.v.min()) / np.ptp(data.v))
    fit = quick("y ~ s(x)", data.assign(y=data.y + waves), 0.5, terms=[Waves(x="v")])
    curve = fit.curve("s(x)").loc[0.5, "estimate"]
    assert error(curve, np.sin(6 * curve.index) - np.sin(6 * data.x).mean()) < 0.2


@pytest.mark.slow
def test_a_textbook_posterior_and_a_binary_outcome():
    data = sample(300)
    textbook = jaxqr.fit("y ~ s(x, k=10)", data, scale=priors.InverseGamma())
    assert error(textbook.predict(data)[0.5], np.sin(6 * data.x)) < 0.1 and 4 < textbook.smooths()["edf"].item() < 9
    binary = jaxqr.fit("I(y > 0) ~ s(x, k=10)", data, outcome=outcomes.Binary())
    assert error(binary.predict_proba(data)[0.5], norm.cdf(np.sin(6 * data.x) / (0.2 + 0.4 * data.x))) < 0.08


@pytest.mark.slow
def test_the_textbook_posterior_is_that_of_nuts():
    import numpyro
    from numpyro import distributions, infer

    data, smooth, tau, sigma = sample(80), terms.Smooth(of="x", k=6, scale=2.0), 0.8, 0.15
    Z = smooth.basis(*[{"x": data.x.to_numpy()}] * 2)

    def model():
        sd = numpyro.sample("sd", distributions.HalfCauchy(2.0))
        beta = numpyro.sample("beta", distributions.Normal(0, 10), sample_shape=(2,))
        effects = numpyro.sample("effect", distributions.Normal(0, sd), sample_shape=(5,))
        errors = data.y.to_numpy() - beta[0] - beta[1] * data.z.to_numpy() - Z @ effects
        numpyro.factor("loss", -(errors * (tau - (errors < 0))).sum() / sigma)

    chain = infer.MCMC(infer.NUTS(model, dense_mass=True), num_warmup=1000, num_samples=12_000, progress_bar=False)
    chain.run(jax.random.key(0))
    fit = jaxqr.fit("y ~ z", data, tau, terms=[smooth], scale=sigma, prior=priors.Normal(0, 10), draws=3000, thin=2)
    ours = [fit.posterior[name].to_numpy().reshape(4, 3000, -1) for name in ("beta", "s(x)_effect", "s(x)_sd")]
    theirs = [np.reshape(chain.get_samples()[name], (4, 3000, -1)) for name in ("beta", "effect", "sd")]
    both = np.array([np.concatenate([*parts[:2], np.log(parts[2])], -1) for parts in (ours, theirs)], float)
    for values in both, (both - both.mean((0, 1, 2))) ** 2:
        batches = values.reshape(2, 40, -1, values.shape[-1]).mean(2)
        assert (np.abs(np.subtract(*batches.mean(1))) < 4.5 * np.sqrt(batches.var(1, ddof=1).sum(0) / 40)).all()


def test_with_many_rows_each_level_is_the_exact_fit_of_its_columns():
    """The errors' shape changes with x, so that the location and the scale alone would be far from it."""
    data = sample(30_000).eval("y = sin(3 * x) + e + x * exp(e)")
    fit = quick("y ~ s(x, k=5)", data)
    columns = pd.DataFrame(fit.settings.terms[0].basis(*[{"x": data.x.to_numpy()}] * 2)).add_prefix("z")
    exact = jaxqr.rq("y ~ .", columns.assign(y=data.y), LEVELS).predict_interval(columns[:200])
    gaps = (fit.predict(data[:200]) - exact["estimate"]) / ((exact["upper"] - exact["lower"]) / (2 * 1.96))
    assert (np.sqrt((gaps**2).mean()) < 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "sets"), [("", 100), ("+ (1 | label)", 40)], ids=["alone", "beside groups"])
def test_tests_of_smooths_keep_their_size(groups, sets):
    found = []
    for seed in range(sets):
        data = sample(500, seed).assign(label=np.arange(500) // 10)
        effects = np.random.default_rng([seed, 1]).normal(0, 0.5 * bool(groups), 50)
        data["y"] = np.tanh(6 * data.x - 3) + effects[data.label] + 0.5 * data.e
        fit = quick(f"y ~ s(x) + s(z) {groups}", data)
        found.append([*fit.test(null="constant")["p_value"], fit.test("s(z)")["p_value"].iloc[0]])
    assert (np.less(found, 0.05).sum(0) <= binom.ppf(0.99, sets, 0.05)).all()


@pytest.mark.slow
def test_criteria_prefer_the_curve(fit):
    fits = {"line": quick("y ~ x", sample()), "curve": fit}
    for method in "loo", "kfold":
        assert jaxqr.compare(fits, method, 4).loc[0.5].index[0] == "curve"
    np.testing.assert_allclose(fit.kfold(4)["pinball"], fit.score(), rtol=0.08)


def test_a_learnt_variance_gives_the_posterior_mean_of_the_freedom():
    """Against quadrature on the marginal likelihood, written out in full."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6)) * [1, 1, 0.5, 0.3, 0.1, 0.05]
    y = X @ rng.normal(size=6) + rng.normal(size=40)
    found = variances.learn(X.T @ X, X.T @ y, variances.Blocks.of(np.zeros(6, int), 0.1), None)
    sizes, logs, freedom = np.geomspace(1e-5, 1e6, 500), [], []
    for size in sizes:
        covariance = np.eye(40) + size * X @ X.T
        logs.append(0.1 * np.log(size) - (np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2)
        freedom.append(40 - np.trace(np.linalg.inv(covariance)))
    assert found.freedom.sum() == pytest.approx(np.average(freedom, weights=np.exp(logs - np.max(logs))), abs=0.01)
    np.testing.assert_allclose(found.mean, np.linalg.solve(X.T @ X + np.diag(1 / found.variances), X.T @ y), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s(g)", "needs one column of numbers"),
        ("s(x, k=2)", "k must be a whole number"),
        ("s(x, k=z)", "the same for every row"),
        ("s(x, period=-1)", "period must be one positive"),
        ("s(x, monotone=True)", "'increasing' or 'decreasing'"),
        ("s(x, period=1, monotone='increasing')", "both periodic and monotone"),
        ("x + s(x, by=g, monotone='increasing')", "hold its straight line"),
        ("s(I(0 * x))", "at least two different values"),
        ("s(x, bs='cr')", "no option bs"),
        ("s(x):g", "a term of its own"),
        ("te(x, z, k=20, by=g) + s(x, k=400, by=g) + te(x, e, k=20, by=g)", "the limit is 2,000"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        quick(f"y ~ {text}", sample())


def test_an_exact_fit_refuses_a_smooth():
    with pytest.raises(ValueError, match="use fit, or a spline of fixed flexibility"):
        jaxqr.rq("y ~ s(x)", sample())


@pytest.mark.slow
def test_the_command_line(tmp_path, capsys):
    sample().to_csv(tmp_path / "data.csv")
    cli.main(["fit", str(tmp_path / "data.csv"), "y ~ s(x, k=10, by=g)", "--out", str(tmp_path / "out")])
    assert "s(x):g[b]" in capsys.readouterr().out and (tmp_path / "out" / "smooths.png").exists()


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


@pytest.mark.slow
def test_a_study_gives_what_fit_does(tmp_path):
    methods = {
        "smooth": {"fit": {"terms": "s(x1, k=12)"}},
        "rising": {"fit": {"terms": "s(x1, monotone='increasing')"}},
    }
    generator = {"generate": curved, "intercept": True}
    study = jaxqr.Study(generator=generator, methods=methods, tau=0.9, replications=8, draws=500, warmup=100)
    assert study.methods["smooth"].terms == [terms.Smooth(of="x1", k=12)]
    results = jaxqr.run_study(study, tmp_path)
    best = 0.3 * norm.pdf(norm.ppf(0.9))
    losses = results.summary.query("metric == 'pinball'").set_index("method")["value"]
    assert losses["smooth"] == pytest.approx(best, rel=0.25) and losses["rising"] > 1.5 * best
    again, first = jaxqr.replay(study, "smooth", 0).summary(), results.estimates("smooth").query("replication == 0")
    np.testing.assert_allclose(first["se"], again["se"], rtol=0.2)
    np.testing.assert_allclose(first["estimate"], again["estimate"], atol=0.2 * again["se"].max())
