"""A study's "default" is what `fit` does, and its figures agree with answers that are known otherwise."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from own_parts import Discounted, Waves
from samples import mostly_slow
from scipy import stats

import jaxqr
from jaxqr import Default, Study, priors
from jaxqr.kernels.summary import KEPT
from jaxqr.plan import trial
from jaxqr.studies import content, identity
from jaxqr.studies.measures import REASONS
from jaxqr.studies.tiles import Worker

pytestmark = pytest.mark.filterwarnings("ignore::jaxqr.JaxqrWarning")

NORMAL = {"e": {"dist": "Normal"}}
LINE = {"n": 120, "beta": [1, 0], "intercept": 2, "test": 5}
GROUPS = {"groups": {"count": 12, "shared": [2]}}


def awkward(key, tau):
    """Years and incomes, a response in millions, four wild values, and weights."""
    year, income, errors, weights = jax.random.normal(key, (4, 120))
    X, beta = jnp.c_[jnp.ones(120), 2000 + 10 * year, 1e-3 * jnp.exp(income)], jnp.array([5e8, 2e3, -1e7])
    y = (X @ beta + 3e4 * errors).at[:4].set(jnp.array([1e15, 1e12, -1e12, 0]))
    return {"X": X, "y": y, "beta": beta, "weights": jnp.exp(weights / 2)}


def linear(**design):
    return {"design": LINE | design, "errors": NORMAL}


AWKWARD = {"generator": {"generate": awkward, "intercept": True}}
CASES = {
    "awkward": (AWKWARD, Default(weights=False)),
    "weights": (AWKWARD, "default"),
    "awkward groups": ({"generator": AWKWARD["generator"] | {"groups": 12}}, Default(weights=False)),
    "groups": (linear(**GROUPS, intercept=1e6), "default"),
    "clusters": (linear(clusters={"size": 6, "shared": [2]}), "default"),
    "censored": (linear(censored={"lower": 1}), "default"),
    "binary": (linear(binary=True, intercept=0.5), "default"),
    "precise": (linear(beta=[1e8, 0]), "default"),
    "large": (linear(n=500, p=16), "default"),
    "large, with a stated scale": (linear(n=500, p=16), {"fit": {"scale": {"a": 1, "b": 1}}}),
    "serial": (linear(), {"fit": {"serial": True}}),
    "lasso": (linear(p=6, intercept=-1e4), {"fit": {"prior": "lasso", "unshrunk": ["x1"]}}),
    "wide horseshoe": (linear(n=20, p=30, beta=[5]), {"fit": {"prior": "horseshoe"}}),
    "prior by name": (linear(), Default(prior=priors.Normal({"x1": (0.5, 0.1)}))),
    "stated scale": (linear(), {"fit": {"scale": {"a": 1, "b": 1}}}),
    "textbook groups": (linear(**GROUPS), "BLqr"),
}


def gap_error(chains, feature, kept=np.inf):
    """The standard error of the gap between two chains' means of a feature, if one of them keeps only some draws."""
    values = np.array([feature(draws) for draws in chains])
    batches = values.reshape(2, 40, -1, values.shape[-1]).mean(2)
    return np.sqrt(batches.var(1, ddof=1).sum(0) / 40 + values[0].var(0) / kept)


def squares(draws):
    return (draws - draws.mean(0)) ** 2 / draws.var(0)


@pytest.mark.parametrize("case", mostly_slow(CASES, "awkward", "large"))
def test_a_study_samples_what_replay_does(case, tmp_path, monkeypatch):
    keys, method = CASES[case]
    study = Study(**keys, methods={"m": method}, tau=[0.3, 0.8], replications=2, warmup=500, draws=8000)
    results = jaxqr.run_study(study, tmp_path, width=4)
    assert set(results.replications["status"]) == {"ok"}
    for (replication, tau), stored in results.estimates("m").groupby(["replication", "tau"]):
        fit, stored = jaxqr.replay(study, "m", replication, tau=tau, draws=2000), stored.reset_index()
        again = fit.summary().reset_index()
        noise = np.hypot(again["mcse"], stored["chain_mcse"])
        assert (abs(again["estimate"] - stored["estimate"]) < 4.5 * noise).all()
        # Squares and tails mix more slowly than the draws do, so their errors come from batches of replayed chains.
        # A study's small data sets take no independent proposals, so a twin without them stands for its chain.
        with monkeypatch.context() as patch:
            if "large" not in case:
                patch.setattr(trial, "best", lambda *_: None)
            twin = jaxqr.replay(study, "m", replication, tau=tau, draws=2000)
        draws, _ = chains = [one.posterior["beta"].to_numpy().reshape(-1, len(again)) for one in (fit, twin)]
        # An sd is the root of a variance. A sandwich is linear in the variance of the kept draws.
        relative = gap_error(chains, squares, KEPT) if fit.settings.stated_scale else gap_error(chains, squares) / 2
        assert (abs(np.log(again["se"] / stored["se"])) < 4.5 * relative).all()
        for limit, share in ("posterior_lower", 0.025), ("posterior_upper", 0.975):
            error = gap_error(chains, lambda one, share=share: one < np.quantile(one, share, axis=0), KEPT)
            assert (abs((draws < stored[limit].to_numpy()).mean(0) - share) < 4.5 * error).all()


@pytest.mark.parametrize("case", mostly_slow(["clusters", "weights"], "weights"))
def test_rq_in_a_study_is_rq(case, tmp_path):
    study = Study(**CASES[case][0], methods=["rq"], tau=0.3, replications=2)
    stored = jaxqr.run_study(study, tmp_path, width=2).estimates("rq").query("replication == 1")
    again, columns = jaxqr.replay(study, "rq", 1).summary(), ["estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(stored[columns], again[columns], rtol=1e-6)


def test_a_studys_figures_follow_from_theory(tmp_path):
    """Least squares has a known law, and a median's variance is π/2 times a mean's under normal errors."""

    def least_squares(key, X, y, tau):
        inverse = jnp.linalg.inv(X.T @ X)
        return inverse @ X.T @ y, jnp.sqrt(jnp.diag(inverse))

    methods, n = {"default": "default", "ls": least_squares}, LINE["n"]
    study = Study(**linear(), methods=methods, replications=256, warmup=50, draws=400)
    summary = jaxqr.run_study(study, tmp_path).summary.set_index(["method", "metric", "term"]).sort_index()
    value, mcse, sd = summary["value"], summary["mcse"], (n - 4) ** -0.5
    for method in methods:
        assert (value[method, "bias"].abs() < 3.5 * mcse[method, "bias"]).all()
        assert abs(value[method, "coverage", ""].item() - 0.95) < 3.5 * mcse[method, "coverage", ""].item()
    assert (abs(value["ls", "rmse"] - sd) < 3.5 * mcse["ls", "rmse"]).all()
    np.testing.assert_allclose(value["ls", "width"], 2 * stats.norm.ppf(0.975) * sd, rtol=0.02)
    assert value["default", "se"].between(sd, 1.1 * sd * np.sqrt(np.pi / 2)).all()
    assert summary.loc[("ls", "mmad"), "best"].item()


def test_clusters_share_their_predictor_and_keep_their_law():
    design = LINE | {"n": 40_000, "x": ["uniform"], "clusters": {"size": 2, "correlation": 0.6, "shared": [2]}}
    study = Study(design=design, errors={"e": {"dist": "Exponential", "centre": False}}, methods=["rq"])
    data = Worker(study).tile(0, np.arange(1)).data
    X, errors = data.X[0], data.y[0] - data.X[0] @ [2, 1, 0]
    assert (X[:20_000, 2] == X[20_000:, 2]).all() and np.abs(X[:, 1]).max() < 3**0.5 < X[:, 2].max()
    assert stats.kstest(errors[:20_000], "expon").pvalue > 1e-4
    assert np.corrcoef(stats.norm.isf(np.exp(-errors)).reshape(2, -1))[0, 1] == pytest.approx(0.6, abs=0.02)


def with_own_parts(power=2, pull=1.0, lift=0.0, count=3):
    class Cauchy(priors.Marginal):
        def log_density(self, beta, hyper):
            return -pull * jnp.log1p(beta**2)

        def draw(self, rng, shape, hyper):
            return rng.normal(shape) / rng.normal(shape)

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Powers(Waves):
        def basis(self, rows, fitted):
            return super().basis(rows, fitted) ** power

    class Lifted(Discounted):
        def quantile(self, mu):
            return mu + lift

    def generate(key, tau):
        X = jax.random.normal(key, (30, 3))
        return {"X": X[:, :2], "y": X.sum(1), "beta": jnp.ones(2)}

    method = Default(prior=Cauchy(), terms=[Powers(x="x1", count=count)])
    generator = {"generate": generate, "outcome": Lifted(threshold=9.0)}
    return Study(generator=generator, methods={"m": method}, replications=2, warmup=20, draws=40)


def test_own_parts_are_known_by_their_content():
    before = identity.of_code(with_own_parts())
    edits = {"methods.m": {"pull": 2.0}, "methods.m.terms": {"power": 3}, "generator.outcome": {"lift": 1.0}, "": {}}
    for key, edit in edits.items():
        after = identity.of_code(with_own_parts(**edit))
        changes = {name: change for name in before if (change := content.change(before[name], after[name]))}
        assert list(changes) == [key] * bool(edit)
        assert all(changes[key].startswith(name) for name in edit)


@pytest.mark.slow
def test_own_parts_resume_unless_edited(tmp_path):
    jaxqr.run_study(with_own_parts(), tmp_path, width=2)
    assert len(jaxqr.run_study(with_own_parts(), tmp_path).manifest["runs"]) == 1
    for edit, message in ({"power": 3}, "methods.m.terms: power"), ({"count": 4}, "methods.m.terms was"):
        with pytest.raises(ValueError, match=message):
            jaxqr.run_study(with_own_parts(**edit), tmp_path)


@pytest.mark.slow
def test_data_that_fit_refuses_are_failed_rows(tmp_path):
    def generate(key, tau):
        x, dummy, errors = jax.random.normal(key, (3, 30))
        X = jnp.c_[jnp.ones(30), x, dummy > 2]
        return {"X": X, "y": jnp.where(x[0] > 1, jnp.nan, x + errors), "beta": jnp.array([0.0, 1.0, 0.0])}

    study = Study(generator={"generate": generate, "intercept": True}, methods=["default", "rq"], replications=32)
    rows = jaxqr.run_study(study, tmp_path, width=32).replications
    data = Worker(study).tile(0, np.arange(32)).data
    wanted = np.select([np.isnan(data.y[:, 0]), ~data.X[..., 2].any(1)], [REASONS[-1], "x2 is always zero"], "")
    assert len(set(wanted)) == 3
    assert rows["reason"].tolist() == 2 * wanted.tolist()
    assert ((rows["status"] == "failed") == (rows["reason"] != "")).all()


def test_a_large_data_set_that_proposals_do_not_suit_leaves_its_neighbours_alone(tmp_path, monkeypatch):
    study = Study(**linear(n=500, p=16), methods=["default"], tau=[0.3, 0.5], replications=2, warmup=100, draws=1000)
    proposed = jaxqr.run_study(study, tmp_path / "proposed", width=4).estimates("default")
    monkeypatch.setattr(trial, "is_worth_trying", lambda plan: plan.model.tau == 0.5)
    mixed = jaxqr.run_study(study, tmp_path / "mixed", width=4).estimates("default")
    gaps = abs(mixed["estimate"] - proposed["estimate"]) / np.hypot(mixed["chain_mcse"], proposed["chain_mcse"])
    assert (gaps[mixed["tau"] == 0.5] == 0).all()
    assert gaps[mixed["tau"] == 0.3].between(0, 4.5, "neither").all()
