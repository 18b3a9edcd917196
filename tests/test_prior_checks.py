"""Draws from a fit's prior, its log density, and ArviZ's checks of it."""

import dataclasses
import pickle
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import oracles
import pytest
import xarray
from samples import engel, line, mostly_slow
from scipy import integrate, special, stats

import jaxqr
from jaxqr import checks, machine, priors, terms
from jaxqr.priors.hyperpriors import log_integral

LAWS = {name: prior for name, prior in oracles.PRIORS.items() if getattr(prior, "sampler", "marginal") == "marginal"}
SHORT = {"draws": 200, "warmup": 100, "thin": 1}
pytestmark = pytest.mark.filterwarnings("ignore:.*converge:jaxqr.JaxqrWarning")


def in_odd_units(rows=60):
    data = line(rows)
    return data.assign(x=5e4 + 1e3 * data["x"], y=1e6 * data["y"], g=np.arange(rows) % 6)


def bounded(beta):
    """Features with finite variance, of each slope and of how their sizes go together."""
    small = 1 / (1 + np.abs(beta))
    return np.array([beta[0] > 0, beta[0] == 0, small[0], small[1] ** 4, small[0] * small[1]], float)


@pytest.mark.parametrize("name", LAWS)
def test_draws_match_the_oracles(name):
    ours = LAWS[name].simulate(np.random.default_rng(0), 40_000, 2).T
    theirs = oracles.prior_draw(LAWS[name], np.random.default_rng(1), ours.shape)[0]
    varying = bounded(theirs).std(1) > 0
    assert oracles.two_sample_z(bounded(ours)[varying], bounded(theirs)[varying]) < oracles.Z_LIMIT


@pytest.mark.parametrize("name", LAWS)
def test_densities_match_the_oracles(name):
    """The oracles' cells and nodes are good to about 1%."""
    cells = [*np.searchsorted(oracles.GRID[:-1], [-2, -0.3, 0.1, 1]), *[-1] * (name == "spike_and_slab")]
    first, second = (index.ravel() for index in np.meshgrid(cells, cells))
    mass, widths = oracles.grid_mass(LAWS[name]), np.append(oracles.WIDTH, 1)
    mass /= max(1, mass.sum())  # the spike and slab's is known up to a constant; heavy tails leave the grid
    expected = mass[first, second] / (widths[first] * widths[second])
    found = LAWS[name].log_marginal(np.column_stack([oracles.GRID[first], oracles.GRID[second]]))
    assert np.exp(found) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("name", sorted(set(priors.BY_NAME) - {"normal", "spike_and_slab"}))
def test_the_density_of_one_slope_is_that_of_its_draws(name):
    """With the default hyperparameters, which are far vaguer than the oracles'."""
    prior, sizes = priors.BY_NAME[name](), np.geomspace(0.01, 100, 81)
    mass = 2 * integrate.simpson(np.exp(prior.log_marginal(sizes[:, None])) * sizes, x=np.log(sizes))
    drawn = np.abs(prior.simulate(np.random.default_rng(0), 100_000, 1)).T
    assert oracles.worst_z((drawn > sizes[0]) & (drawn < sizes[-1]), mass) < oracles.Z_LIMIT


def test_the_quadrature_finds_wide_and_narrow_peaks_anywhere():
    shape, rate = np.meshgrid([0.6, 2, 50, 1e4], [1e-15, 1, 1e15])
    found = log_integral(lambda h: (shape - 1) * np.log(h) - rate * h, shape.shape)
    assert found == pytest.approx(special.gammaln(shape) - shape * np.log(rate), abs=1e-3)


BLIND = {
    "default": {},
    "by name": {"prior": priors.Normal({"x": (500, 20)})},
    "lasso": {"prior": priors.Lasso(20.0, 10.0)},
    "raw lasso": {"prior": priors.Lasso(20.0, 10.0), "standardize": False},
    "group": {"group": "g"},
}


@pytest.mark.parametrize("name", mostly_slow(BLIND, "default", "by name", "lasso", "raw lasso"))
def test_a_fit_that_ignores_the_data_samples_its_prior(name):
    """A huge σ flattens the likelihood, so the sampler itself shows the prior's units."""
    fit = jaxqr.fit("y ~ x", in_odd_units(), scale=1e12, moves="gibbs", chains=40, **SHORT | BLIND[name])
    for variable in set(fit.prior) - {"sigma"}:
        drawn, sampled = (part[variable].to_numpy().reshape(40, 200, -1) for part in (fit.prior, fit.posterior))
        proper = np.isfinite(drawn).all((0, 1))
        cuts = np.quantile(drawn[..., proper], [0.2, 0.5, 0.8], (0, 1))[:, None, None]
        shares = [(values[..., proper] < cuts).mean(2).swapaxes(1, 2) for values in (drawn, sampled)]
        assert oracles.two_sample_z(*shares) < oracles.Z_LIMIT


def test_the_default_priors_density_is_the_normal_one_of_its_draws():
    fit = jaxqr.fit("foodexp ~ income", engel(), [0.5, 0.9], draws=5000, thin=1)
    assert (fit.prior.sizes, list(fit.prior)) == (fit.posterior.sizes, list(fit.posterior))
    assert list(fit.log_prior) == ["beta"]
    for tau in fit.levels:
        drawn, sampled = (part["beta"].sel(tau=tau).to_numpy() for part in (fit.prior, fit.posterior))
        law = stats.multivariate_normal(drawn.mean((0, 1)), np.cov(drawn.reshape(-1, 2).T))
        error = 1 / np.sqrt(drawn[..., 0].size)  # of half the log determinant of a 2 × 2 sample covariance
        assert np.abs(fit.log_prior["beta"].sel(tau=tau) - law.logpdf(sampled)).max() < oracles.Z_LIMIT * error


def test_every_variable_has_its_textbook_law_after_saving(tmp_path):
    mean, sd, scale = np.array([-1e8, 2e3]), np.array([1e7, 50]), priors.InverseGamma(3, 1e6)
    term = terms.RandomIntercept(by="g", scale=2e5)
    fit = jaxqr.fit("y ~ x", in_odd_units(), prior=priors.Normal(mean, sd), scale=scale, terms=[term], **SHORT)
    fit.save(tmp_path / "fit.nc")
    loaded, draws = jaxqr.load(tmp_path / "fit.nc"), fit.posterior
    xarray.testing.assert_identical(loaded.to_arviz(), fit.to_arviz())
    expected = {
        "beta": stats.norm(mean, sd).logpdf(draws["beta"]).sum(-1),
        "sigma": stats.invgamma(3, scale=1e6).logpdf(draws["sigma"]),
        "group_sd": stats.halfcauchy(scale=2e5).logpdf(draws["group_sd"]),
        "group_effect": stats.norm.logpdf(draws["group_effect"], 0, draws["group_sd"].to_numpy()[..., None]).sum(-1),
    }
    for name, values in expected.items():
        assert loaded.log_prior[name].to_numpy() == pytest.approx(values)
    prior = loaded.prior
    for values, law in (
        ((prior["beta"] - mean) / sd, stats.norm()),
        (prior["sigma"], stats.invgamma(3, scale=1e6)),
        (prior["group_sd"], stats.halfcauchy(scale=2e5)),
        (prior["group_effect"] / prior["group_sd"], stats.norm()),
    ):
        assert stats.kstest(values.to_numpy().ravel(), law.cdf).pvalue > 1e-4
    assert set(loaded.to_arviz()["log_prior"]) == {"beta", "sigma", "group_sd"}


def test_flat_coefficients_have_no_draws_and_slopes_have_the_datas_units():
    data = in_odd_units().assign(k=7.0)
    with pytest.warns(jaxqr.JaxqrWarning, match="constant"):
        fit = jaxqr.fit("y ~ k + x + g", data, prior=priors.ReciprocalLasso(), unshrunk="g", **SHORT)
    beta = fit.prior["beta"]
    assert beta.sel(term=["Intercept", "g"]).isnull().all() and (beta.sel(term="k") == 0).all()
    unit = fit._chosen[0].unit / data["x"].std(ddof=0)
    size = np.abs(fit.posterior["beta"].sel(term="x").to_numpy()) / unit
    assert fit.log_prior["beta"].to_numpy() == pytest.approx(-np.log(2 * unit * (1 + size) ** 2))


def test_power_scaling_flags_a_conflicting_prior_and_not_the_default(tmp_path):
    import arviz
    from arviz_stats import psense_summary

    weak = jaxqr.fit("foodexp ~ income", engel(), [0.5, 0.9])
    assert (psense_summary(weak.to_arviz(0.9))["diagnosis"] == "✓").all()
    with pytest.raises(ValueError, match="give tau, one of 0.5, 0.9"):
        weak.to_arviz()
    with pytest.warns(jaxqr.JaxqrWarning, match="conflict"):
        fit = jaxqr.fit("foodexp ~ income", engel(), 0.9, prior=priors.Normal({"income": (0.5, 0.02)}))
    fit.save(tmp_path / "fit.nc")
    tree = jaxqr.load(tmp_path / "fit.nc").to_arviz()
    xarray.testing.assert_identical(tree, fit.to_arviz())
    assert "conflict" in psense_summary(tree).loc["beta[income]", "diagnosis"]
    assert tree["observed_data"]["y"].to_numpy() == pytest.approx(engel()["foodexp"])
    if hasattr(arviz, "plot_prior_posterior"):  # from ArviZ 1
        drawn = arviz.plot_prior_posterior(tree, var_names=["beta"]).viz
        line = drawn["dist"]["beta"].sel(term="income", group="prior").item()
    else:
        line = arviz.plot_dist_comparison(tree)[1, 0].lines[0]
    grid, density = line.get_data()
    plt.close("all")
    assert np.average(grid, weights=density) == pytest.approx(0.5, abs=0.002)


def test_the_log_likelihood_is_the_asymmetric_laplace_one_and_must_fit_in_memory(monkeypatch):
    data = line(60)
    fit = jaxqr.fit("y ~ x", data, 0.3, scale=priors.InverseGamma(), **SHORT)
    beta, sigma = fit.posterior["beta"].to_numpy()[:, :, 0], fit.posterior["sigma"].to_numpy()
    residuals = data["y"].to_numpy() - beta[..., :1] - beta[..., 1:] * data["x"].to_numpy()
    expected = stats.laplace_asymmetric.logpdf(residuals, np.sqrt(0.3 / 0.7), scale=sigma / np.sqrt(0.3 * 0.7))
    assert fit.to_arviz()["log_likelihood"]["y"].to_numpy() == pytest.approx(expected)
    monkeypatch.setattr(checks, "SMALL_JOB", 0)
    monkeypatch.setattr(machine, "memory", lambda: (1e5, "the machine"))
    tree = fit.to_arviz()  # which does not need the log likelihood yet
    with pytest.raises(ValueError, match="log likelihood of 60 rows at 800 draws"):
        tree.load()


def test_the_log_likelihood_can_be_sliced_changed_and_stored_before_it_is_read(tmp_path):
    fit = jaxqr.fit("y ~ x", line(60), 0.3, **SHORT)
    expected, some = fit.to_arviz()["log_likelihood/y"].to_numpy(), {"draw": [7, 2], "row": slice(None, None, -3)}
    np.testing.assert_array_equal(fit.to_arviz()["log_likelihood/y"].isel(some), expected[:, [7, 2], ::-3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit.to_arviz()))["log_likelihood/y"], expected)
    (tree := fit.to_arviz()).to_netcdf(tmp_path / "tree.nc")
    np.testing.assert_array_equal(xarray.load_datatree(tmp_path / "tree.nc")["log_likelihood/y"], expected)
    tree["log_likelihood/y"][..., 0] = 0
    np.testing.assert_array_equal(tree["log_likelihood/y"], expected * (np.arange(60) > 0))


def test_a_users_prior_is_checked_only_if_it_describes_itself(tmp_path):
    class Tighter(priors.Lasso):
        def precision(self, rng, hyper, beta):
            return hyper, jnp.full_like(beta, 4.0)

    class Described(Tighter):
        def simulate(self, rng, draws, slopes):
            return np.full((draws, slopes), 0.5)

    fit = jaxqr.fit("y ~ x", line(30), prior=Described(), standardize=False, **SHORT)
    assert (fit.prior["beta"].sel(term="x") == 0.5).all()
    with pytest.raises(TypeError, match="Described must define `log_marginal`"):
        fit.to_arviz()
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="not stored"):
        jaxqr.load(tmp_path / "fit.nc").to_arviz()


def test_a_fit_of_format_1_is_checked_only_if_its_priors_were_stated_in_full():
    fit = jaxqr.load(Path(__file__).parent / "stored" / "fit-1.nc")
    with pytest.raises(ValueError, match="format 1"):
        fit.to_arviz(fit.levels[0])
    fit.settings = dataclasses.replace(fit.settings, prior=priors.Normal(1, 2), scale=1.0, terms=())
    assert fit.log_prior["beta"].to_numpy() == pytest.approx(stats.norm(1, 2).logpdf(fit.posterior["beta"]).sum(-1))
