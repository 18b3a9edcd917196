"""Mixed models and fixed effects, through `fit`, saved fits, the command line and studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxqr
from jaxqr import JaxqrWarning, outcomes, priors
from jaxqr.cli import main
from jaxqr.plan.groups import draws

LEVELS, Z_LIMIT = np.array([0.1, 0.5, 0.9]), 4
NORMAL, SKEWED = stats.norm(), stats.gamma(2, loc=-(2**0.5), scale=0.5**0.5)


def panel(groups=60, size=6, law=NORMAL, slope=0.0, spread=0.0, seed=0):
    """y = 1 + x - w + u + (slope·v)x + (1 + spread·x)·error, where u and v have a correlation of 0.6."""
    rng, (g, t) = np.random.default_rng([groups, size, seed]), np.divmod(np.arange(groups * size), size)
    (u, v, w), x = rng.normal(size=(3, groups))[:, g], rng.uniform(-1.5, 1.5, len(g))
    centre = 1 + x - w + u + slope * (0.6 * u + 0.8 * v) * x
    y = centre + (1 + spread * x) * law.rvs(len(g), random_state=rng)
    return pd.DataFrame({"y": y, "x": x, "w": w, "g": g, "t": t, "u": u, "centre": centre})


def worst_z(fit, law=NORMAL, spread=0.0):
    q = law.ppf(fit.levels)
    truth = pd.DataFrame({"Intercept": 1 + q, "x": 1 + spread * q, "w": -1.0}, fit.levels).stack()
    table = fit.summary()
    return ((table["estimate"] - truth.reindex(table.index)) / table["se"]).abs().max()


@pytest.mark.parametrize("law", [NORMAL, SKEWED], ids=["normal", "skewed"])
def test_pairs_give_outer_levels_without_bias_and_fresh_rows_their_share(law):
    """The intercept's error is about 0.05 here, and a fit that estimates each effect is off by 0.3."""
    data = panel(1500, 2, law)
    fit = jaxqr.fit("y ~ x + w + (1 | g)", data, LEVELS)
    assert worst_z(fit, law) < Z_LIMIT
    assert fit.summary()["se"].max() < 0.08
    known = law.cdf(fit.predict(data).to_numpy() - data[["centre"]].to_numpy()).mean(0)
    unknown = (data[["y"]].to_numpy() < fit.predict(data[["x", "w"]]).to_numpy()).mean(0)
    np.testing.assert_allclose([known, unknown], [LEVELS, LEVELS], atol=0.02)


def test_with_normal_errors_the_median_is_the_linear_mixed_models_fit():
    from statsmodels.formula.api import mixedlm

    data = panel(200, 5, slope=0.7).assign(x=lambda d: 4 + 2 * d.x)
    fit, peer = jaxqr.fit("y ~ x + w + (1 + x | g)", data), mixedlm("y ~ x + w", data, "1 + x", groups="g").fit()
    table, entries = fit.summary().loc[0.5], fit.group_variance().loc[0.5]
    assert ((table["estimate"] - peer.fe_params).abs() < 0.6 * table["se"]).all()
    assert (table["se"] / peer.bse_fe).between(0.9, 1.3).all()
    assert entries.index.tolist() == ["var(Intercept)", "var(x)", "cov(Intercept, x)"]
    assert ((entries["estimate"] - peer.cov_re.to_numpy()[[0, 1, 0], [0, 1, 1]]).abs() < 0.6 * entries["se"]).all()
    effects = fit.group_effects().loc[0.5]
    gaps = effects["estimate"].to_numpy() - np.concatenate(list(peer.random_effects.values()))
    assert np.sqrt(np.mean((gaps / effects["se"]) ** 2)) < 0.3
    drawn = fit.posterior["group_effect"].sel(group="7[x]").mean().item()
    assert drawn == pytest.approx(effects.loc[(7, "x"), "estimate"])


@pytest.mark.parametrize("terms", ["(1 | a/b)", "(1 | a) + (1 | g) + (1 | c)"])
def test_nested_and_crossed_groups_have_the_errors_of_generalised_least_squares(terms):
    rng, data = np.random.default_rng(0), panel(120, 5)
    data = data.assign(a=data.g // 4, b=data.g % 4, c=rng.integers(25, size=len(data)))
    sds = {"a": 1.5, "g": 1.0, "c": 0.8 * ("c" in terms)}
    data["y"] += sds["a"] * rng.normal(size=30)[data.a] + sds["c"] * rng.normal(size=25)[data.c]
    fit = jaxqr.fit(f"y ~ x + w + {terms}", data)
    components = fit.variance_components().loc[0.5].droplevel(1).rename({"a:b": "g"})
    assert ((components["estimate"] - pd.Series(sds)).dropna().abs() < Z_LIMIT * components["se"]).all()
    shared = (sd**2 * np.equal.outer(*[data[k].to_numpy()] * 2) for k, sd in components["estimate"].items())
    X, table = fit.design.X, fit.summary()
    weighted = np.linalg.solve(sum(shared, np.eye(len(X))), X).T
    covariance = np.linalg.inv(weighted @ X)
    assert (abs(table["estimate"] - covariance @ weighted @ data.y) < table["se"]).all()
    assert (table["se"] / np.diag(covariance) ** 0.5).between(0.85, 1.7).all()
    known, inner, outer = (fit.predict(new)[0.5] for new in (data, data.assign(b=9, g=-1), data[["x", "w"]]))
    assert (data.y - known).std() < 0.8 * (data.y - inner).std() < 0.7 * (data.y - outer).std()


def test_a_slope_that_is_left_out_widens_the_interval_as_modelling_it_does():
    data = panel(40, 30, slope=0.8)
    errors = [jaxqr.fit(f"y ~ x + w + ({z} | g)", data).summary().loc[(0.5, "x"), "se"] for z in ("1", "1 + x")]
    assert errors[1] == pytest.approx(0.8 / 40**0.5, rel=0.3)
    assert 0.85 < errors[0] / errors[1] < 1.6


def test_fixed_effects_may_be_related_to_x_and_their_bias_is_corrected():
    data, rng = panel(1200, 5), np.random.default_rng(1)
    data["x"] += data.u.clip(-1, 1) / 2
    data["y"] = 1 + data.x + 2 * data.u + (data.t - 2) + (1 + 0.4 * data.x) * rng.normal(size=len(data))
    fit = jaxqr.fit("y ~ x + fe(g) + fe(t)", data, LEVELS)
    slopes, truth = fit.summary().xs("x", level=1), 1 + 0.4 * NORMAL.ppf(LEVELS)
    assert ((slopes["estimate"] - truth).abs() < Z_LIMIT * slopes["se"]).all()
    with pytest.warns(JaxqrWarning, match="5 rows for each label of g.*0.1, 0.9 are biased"):
        exact = jaxqr.rq("y ~ x + fe(g) + fe(t)", data, LEVELS)
    assert ((exact.coef.loc["x"] - truth).abs() > Z_LIMIT * slopes["se"]).tolist() == [True, False, True]
    np.testing.assert_allclose(fit.group_effects(term="t").loc[0.5, "estimate"], np.arange(-2, 3), atol=0.15)
    assert fit.coef.index.tolist() == ["Intercept", "x"]


def test_groups_of_very_different_scales_each_keep_their_quantiles():
    data, rng = panel(40, 60), np.random.default_rng(2)
    scales = np.exp(rng.normal(size=40))[data.g]
    data["y"] = data.centre + scales * rng.normal(size=len(data))
    predicted = jaxqr.fit("y ~ x + w + (1 | g)", data, 0.9).predict(data)[0.9]
    shares = pd.Series(NORMAL.cdf((predicted - data.centre) / scales)).groupby(scales > 1).mean()
    np.testing.assert_allclose(shares, 0.9, atol=0.025)


def test_censored_responses_are_imputed_with_the_effects():
    data = panel(400, 4)
    censored = jaxqr.fit("y ~ x + w + (1 | g)", data.assign(y=data.y.clip(0)), [0.5, 0.9], outcome=outcomes.Censored(0))
    ends = data.centre - data.u + np.random.default_rng(3).normal(1.5, 1, len(data))
    followed = data.assign(y=np.minimum(data.y, ends), seen=data.y < ends)
    survival = jaxqr.fit("y ~ x + w + (1 | g)", followed, [0.25, 0.5], outcome=outcomes.Survival(event="seen"))
    assert max(worst_z(censored), worst_z(survival)) < Z_LIMIT
    assert max(fit.summary()["se"].max() for fit in (censored, survival)) < 0.13


def jittered_cdf(value, law):
    return law.cdf(np.floor(value) - 1) + value % 1 * law.pmf(np.floor(value))


@pytest.mark.parametrize(("terms", "size"), [("(1 | g)", 3), ("fe(g)", 10)])
def test_counts_in_short_groups_match_the_quantiles_of_their_poisson_law(terms, size):
    """Effects that are estimated leave a fifth of the fresh rows beyond each outer level."""
    data = panel(1500 // size, size)
    law = stats.poisson(np.exp(2 + 0.4 * data.x + 0.7 * data.u))
    fit = jaxqr.fit(f"y ~ x + {terms}", data.assign(y=law.rvs(random_state=0)), LEVELS, outcome=outcomes.Count())
    X = np.column_stack([np.ones(len(data)), data.x, data.u])
    for tau in LEVELS:
        truth = optimize.root(lambda b, tau=tau: (jittered_cdf(tau + np.exp(X @ b), law) - tau) @ X, [2, 0.4, 0.7]).x
        table = fit.summary().loc[tau]
        assert ((table["estimate"] - truth[:2]).abs() < Z_LIMIT * table["se"]).all()
        assert table.loc["x", "se"] < 0.05
        predicted = fit.predict(data)[tau]
        assert law.cdf(predicted - 1).mean() < tau < law.cdf(predicted).mean()


def test_counts_that_are_all_zero_in_a_subgroup_or_a_label_are_named():
    data = panel(60, 5).assign(closed=lambda d: d.g < 10)
    data["y"] = stats.poisson(np.exp(1 + data.u / 2)).rvs(random_state=0) * ~data.closed
    with pytest.warns(JaxqrWarning, match="not identified for closed"):
        fit = jaxqr.fit("y ~ x + closed + (1 | g)", data, LEVELS, outcome=outcomes.Count())
    assert not fit.predict(data[data.closed]).any(axis=None)
    with pytest.raises(ValueError, match="every response is 0 in 10 of the labels of g"):
        jaxqr.fit("y ~ x + fe(g)", data, outcome=outcomes.Count())


def test_a_prior_meets_the_groups_own_uncertainty():
    data = panel(30, 20)
    alone = jaxqr.fit("y ~ x + w + (1 | g)", data).summary().loc[(0.5, "w")]
    prior = priors.Normal({"w": (alone["estimate"] + 2 * alone["se"], alone["se"])})
    both = jaxqr.fit("y ~ x + w + (1 | g)", data, prior=prior).summary().loc[(0.5, "w")]
    assert (both["estimate"] - alone["estimate"]) / alone["se"] == pytest.approx(1, abs=0.35)
    assert both["se"] / alone["se"] == pytest.approx(0.5**0.5, rel=0.2)


def test_weights_and_clusters_above_the_groups():
    data, rng = panel(300, 3), np.random.default_rng(4)
    data = data.assign(state=data.g // 10, far=data.g % 2, weight=np.where(data.g % 2, 1.0, 9.0))
    data["w"], shocks = rng.normal(size=(2, 30))[:, data.state]
    data["y"] = data.x + data.u + shocks + 4 * data.far + rng.normal(size=len(data))
    plain, robust = (jaxqr.fit("y ~ x + w + (1 | g)", data[data.far == 0], cluster=c) for c in (None, "state"))
    assert robust.summary().loc[(0.5, "w"), "se"] == pytest.approx((1.27 / 30) ** 0.5 / data.w.std(), rel=0.35)
    assert robust.summary().loc[(0.5, "w"), "se"] > 1.3 * plain.summary().loc[(0.5, "w"), "se"]
    weighted = jaxqr.fit("y ~ x + (1 | g)", data.assign(y=data.y - shocks), weights="weight")
    assert weighted.coef.loc["Intercept", 0.5] == pytest.approx(0.4, abs=0.3)


def test_a_smooth_beside_groups():
    data = panel(150, 4).assign(y=lambda d: d.y + np.sin(3 * d.x))
    fit = jaxqr.fit("y ~ s(x) + w + (1 | g)", data, [0.5, 0.9])
    grid = pd.DataFrame({"x": np.linspace(-1.4, 1.4, 30), "w": 0.0})
    band, truth = fit.predict_interval(grid), 1 + grid.x + np.sin(3 * grid.x)
    for tau in fit.levels:
        wanted = truth + 2**0.5 * NORMAL.ppf(tau)
        assert (band["estimate", tau] - wanted).abs().mean() < 0.25
        assert wanted.between(band["lower", tau], band["upper", tau]).mean() > 0.7


def test_group_means_the_formulas_term_and_units_do_not_matter():
    data = panel(20)
    pd.testing.assert_frame_equal(jaxqr.fit("y ~ x", data, group="g").coef, jaxqr.fit("y ~ x + (1 | g)", data).coef)
    odd = data.assign(y=1e9 + 1e4 * data.y, x=2000 + data.x / 100)
    first, second = (jaxqr.fit("y ~ x + (x | g)", d, 0.8).predict(d) for d in (data, odd))
    np.testing.assert_allclose((second - 1e9) / 1e4, first, atol=0.1)


@pytest.mark.parametrize("most", [draws.MOST_VALUES, 1], ids=["every draw", "some draws"])
def test_a_saved_fit_is_the_same_fit(most, tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "MOST_VALUES", most)
    data = panel(30).assign(x=lambda d: d.x + 2, a=lambda d: "s" + (d.g // 3).astype(str))
    fit = jaxqr.fit("y ~ x + (1 + log(x) || a) + (1 | a:g) + fe(t)", data, [0.3, 0.6])
    fit.save(tmp_path / "fit.nc")
    loaded, new = jaxqr.load(tmp_path / "fit.nc"), data.assign(g=data.g + 15)
    assert repr(loaded) == repr(fit)
    assert ("group_a_effect" in loaded.posterior) == (most > 1)
    for table in (lambda f: f.predict_interval(new), lambda f: f.group_effects(term="a"), lambda f: f.kfold(2)):
        pd.testing.assert_frame_equal(table(loaded), table(fit))


def test_the_command_line_keeps_labels_as_written(tmp_path, capsys):
    data = panel(20).assign(g=lambda d: [f"1.{k}" for k in d.g])
    data.to_csv(tmp_path / "data.csv", index=False)
    main(["fit", str(tmp_path / "data.csv"), "y ~ x + (x | g)", "--out", str(tmp_path / "out")])
    assert "groups: g (20)" in (printed := capsys.readouterr().out)
    assert "cor(Intercept, x)" in printed


@pytest.mark.parametrize("terms", ["(1 + x1 | group)", "fe(group)"])
def test_a_study_batches_what_fit_does(terms, tmp_path):
    design = {"n": 120, "beta": [1, -1], "intercept": 0.5, "groups": {"count": 20, "slopes": [0.5]}}
    methods, errors = {"m": {"fit": {"terms": terms}}}, {"normal": {"dist": "Normal"}}
    study = jaxqr.Study(design=design, errors=errors, methods=methods, tau=0.8, replications=3)
    stored = jaxqr.run_study(study, tmp_path, width=3).estimates("m").query("replication == 2")
    again = jaxqr.replay(study, "m", 2).summary()
    np.testing.assert_allclose(stored["estimate"], again["estimate"], atol=again["mcse"].min() / 10)
    np.testing.assert_allclose(stored["se"], again["se"], rtol=0.08)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + w + fe(g)", {}, "w is fixed by the labels, so"),
        ("y ~ x + I(t + w) + fe(g) + fe(t)", {}, r"I\(t \+ w\) is fixed by the labels"),
        ("y ~ x + I(x + w) + fe(g)", {}, "and the earlier terms together"),
        ("y ~ x + (1 | g:t)", {}, "every row has its own label in g:t"),
        ("y ~ x + (1 | g) + fe(g)", {}, "two terms give each label of g its own Intercept"),
        ("y ~ x + (x | g)", {"group": "g"}, "two terms give each label of g its own Intercept"),
        ("y ~ x + fe(g)", {"scale": 1.0}, "textbook posterior is biased"),
        ("I(y > 1) ~ x + fe(g)", {"outcome": outcomes.Binary()}, "no finite effect"),
        ("I(y * (g > 0) * (y > 0)) ~ x + fe(g)", {"outcome": outcomes.Censored(0)}, "every response is censored in"),
    ],
)
def test_what_the_data_cannot_support_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jaxqr.fit(formula, panel(10), **options)


@pytest.mark.parametrize(("terms", "message"), [("fe(g)", "fewer than 3 rows"), ("(x | g)", "more rows than its 2")])
def test_groups_too_short_to_show_the_errors_law_are_named(terms, message):
    with pytest.warns(JaxqrWarning, match=message):
        jaxqr.fit(f"y ~ x + {terms}", panel(40, 2))


def grouped_counts(rng, tau):
    x, u, effects = *rng.random((2, 240)), np.tile(rng.normal(0, 0.6, 60), 4)
    y = np.floor(u + np.exp(2 + x + effects + stats.norm.ppf(u) / 2))
    return {"X": np.c_[np.ones(240), x], "y": y, "beta": np.array([2 + stats.norm.ppf(tau) / 2, 1])}


@pytest.mark.slow
def test_a_study_of_counts_in_short_groups_covers(tmp_path):
    generator = {"generate": grouped_counts, "intercept": True, "outcome": outcomes.Count(), "groups": 60}
    study = jaxqr.Study(generator=generator, methods=["default"], tau=[0.1, 0.9], replications=64)
    coverage = jaxqr.run_study(study, tmp_path, workers=1).summary.query("metric == 'coverage'")["value"]
    assert coverage.mean() > 0.91


@pytest.mark.slow
def test_binary_and_textbook_fits_sample_a_covariance_matrix():
    data = panel(80, 20, slope=1.0)
    textbook = jaxqr.fit("y ~ x + w + (x | g)", data, scale=priors.InverseGamma())
    components = textbook.variance_components()
    assert ((components["estimate"] - [1, 1, 0.6]).abs() < Z_LIMIT * components["se"]).all()
    binary = jaxqr.fit("I(y > 1) ~ x + w + (x | g)", data, outcome=outcomes.Binary())
    for new in data, data[["x", "w"]]:
        chances = binary.predict_proba(new)[0.5]
        assert (data.y > 1)[chances > 0.7].mean() == pytest.approx(chances[chances > 0.7].mean(), abs=0.04)
