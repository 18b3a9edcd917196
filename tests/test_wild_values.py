"""Missing-value codes act as mild outliers would, or a warning names them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from samples import line

import jaxqr
from jaxqr import JaxqrWarning, outcomes, priors

FORMULA, ROWS = "y ~ x + z + rare", 240
MODELS = [{}, {"group": "g"}, *({"prior": kind()} for kind in priors.BY_NAME.values())]
MODELS[2] = {"prior": priors.Normal({"x": (3, 1)})}


def coded(seed):
    """The same data with codes and with mild outliers, the code, and a level."""
    rng = np.random.default_rng([10, seed])
    data = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.normal(size=ROWS), "g": np.arange(ROWS) % 20})
    data["rare"] = 1 * (rng.permutation(ROWS) < rng.integers(4, 30))
    y = 20 + 3 * data.x - data.z + 2 * data.rare + 2 * rng.normal(size=20)[data.g] + 4 * rng.normal(size=ROWS)
    side, code = rng.choice([-1, 1]), rng.choice([999, 9999, 99999, 99999999, 1e12, 1e15])
    wild = rng.permutation(ROWS) < round(np.exp(rng.uniform(0, np.log(ROWS / 5))))
    mild = data.assign(y=y.mask(wild, 20 + side * 80))
    return data.assign(y=y.mask(wild, side * code)), mild, side * code, rng.choice([0.1, 0.25, 0.5, 0.75, 0.9])


def fitted(function, data, tau, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(FORMULA, data, tau, **options), " ".join(str(warning.message) for warning in caught)


def miss(seed, options):
    """What is wrong with the fit of one data set, if anything."""
    wild, mild, code, tau = coded(seed)
    (classical, named), (reference, _) = (fitted(jaxqr.rq, data, tau) for data in (wild, mild))
    if not np.isclose(classical.score(mild)[tau], reference.score()[tau]):  # by loss, as there may be several minima
        named = [named, fitted(jaxqr.fit, wild, tau, thin=1, **options)[1]]
        return None if all(f"y holds {code:.15g}" in text for text in named) else "no warning"
    first, second = (fitted(jaxqr.fit, data, tau, **options)[0].summary() for data in (wild, mild))
    gaps = (first.estimate - second.estimate).abs() / np.hypot(first.mcse, second.mcse)
    if gaps.max() > 4.5 or not np.allclose(first.se, second.se, rtol=0.25):
        return f"estimates {gaps.max():.1f} errors apart, and errors in the ratio {(first.se / second.se).max():.2f}"
    return None


def misses(seeds, models):
    found = {seed: miss(seed, models[seed % len(models)]) for seed in seeds}
    return {seed: text for seed, text in found.items() if text}


def test_codes_act_as_mild_outliers_or_are_named():
    assert misses(range(2000, 2048), MODELS[:4]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_two_thousand_data_sets_under_every_prior(part):
    assert misses(range(500 * part, 500 * part + 500), MODELS) == {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [300, 30_000])
def test_many_different_wild_values(rows):
    data = line(rows).assign(y=lambda d: d.y.mask(d.index % 7 == 0, np.linspace(1e7, 1e8, rows)))
    row, classical = jaxqr.fit("y ~ x", data).summary().iloc[1], jaxqr.rq("y ~ x", data).beta[0, 1]
    assert 1 < row.se * rows**0.5 < 2.2
    assert abs(row.estimate - classical) < row.se


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shift", [1e2, 1e5, 1e9])
@pytest.mark.parametrize("options", [{}, {"prior": priors.Horseshoe()}], ids=["weak", "horseshoe"])
def test_a_real_subgroup_far_away_is_fitted_without_a_word(shift, options):
    data = line().assign(far=lambda d: 1.0 * (d.index < 12), y=lambda d: d.y + shift * (d.index < 12))
    coef = jaxqr.fit("y ~ x + far", data, **options).coef[0.5]
    assert coef["x"] == pytest.approx(2, abs=0.25)
    assert coef["far"] == pytest.approx(shift, abs=1.5)


@pytest.mark.filterwarnings("ignore:.*heavy ties")
@pytest.mark.parametrize("fit", [jaxqr.fit, jaxqr.rq])
def test_codes_that_carry_a_level_give_that_value_and_a_warning(fit):
    data = line().assign(y=lambda d: d.y.mask(d.index % 5 == 0, 99999))
    with pytest.warns(JaxqrWarning, match=r"y holds 99999.*tau = 0.9:"):
        coef = fit("y ~ x", data, [0.5, 0.9]).coef
    assert coef.loc["Intercept", 0.9] == pytest.approx(99999, abs=5)
    assert coef.loc["x", 0.5] == pytest.approx(2, abs=0.3)


@pytest.mark.filterwarnings("ignore::jaxqr.JaxqrWarning")
def test_a_whole_group_of_codes_leaves_the_others_alone():
    data = line().assign(g=lambda d: d.index // 10, y=lambda d: d.y.mask(d.index < 10, 1e15))
    with pytest.warns(JaxqrWarning, match=r"y holds 1e\+15"):
        coef = jaxqr.fit("y ~ x", data, group="g").coef[0.5]
    np.testing.assert_allclose(coef, [1, 2], atol=0.6)


@pytest.mark.filterwarnings("ignore:the chains")
@pytest.mark.parametrize("fit", [jaxqr.fit, jaxqr.rq])
@pytest.mark.parametrize("rows", [["r5"], ["r5", "r9", "r77"]])
def test_a_wild_predictor_is_named_with_its_row(fit, rows):
    data = line().assign(z=line(seed=1).x).rename(index=lambda k: f"r{k}")
    data.loc[rows, "z"] = -9999
    with pytest.warns(JaxqrWarning, match=f"coefficient of z is decided by rows? {', '.join(rows)}, where z is -9999"):
        fit("y ~ x + z", data)


@pytest.mark.parametrize(
    ("formula", "limits", "message"),
    [
        ("log(y) ~ x", {"upper": 12}, "upper limit 12.*pile up at 2.48"),
        ("I(y / 10) ~ x", {"upper": 12}, "pile up at 1.2"),
        ("y ~ x", {"lower": 0}, "lower limit 0.*pile up at 12.0"),
    ],
)
def test_a_limit_on_the_wrong_scale_or_side_is_refused(formula, limits, message):
    with pytest.raises(ValueError, match=message):
        jaxqr.fit(formula, line().assign(y=lambda d: (d.y + 9).clip(upper=12)), outcome=outcomes.Censored(**limits))


def test_a_limit_that_no_row_needs_is_accepted():
    assert jaxqr.fit("y ~ x", line(), outcome=outcomes.Censored(-50)).beta[0, 1] == pytest.approx(2, abs=0.25)
