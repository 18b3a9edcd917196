"""The screened path samples the same posterior as the plain sampler, even when its pilot is poor."""

import numpy as np
import oracles
import pytest
from samples import frame, mostly_slow

import jaxqr
from jaxqr import priors, runner
from jaxqr.kernels.loss import loss
from jaxqr.plan import build, lanes

pytestmark = pytest.mark.filterwarnings("ignore::jaxqr.JaxqrWarning")


def tall(kind, rows=1200):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(rows, 2))
    X[:, 1] = np.arange(rows) < 5 if kind == "rare dummy" else X[:, 1]
    errors = rng.standard_cauchy(rows) if kind == "heavy tails" else rng.normal(size=rows)
    data = frame(X, X[:, 0] + errors).assign(w=rng.exponential(size=rows) if kind == "weights" else 1.0)
    return data.round() if kind == "ties" else data


def moments(fit):
    beta = fit.posterior["beta"].to_numpy()
    centred = beta - jaxqr.rq("y ~ x0 + x1", fit.design.frame, fit.levels).beta
    return np.vstack([values.mean(1).reshape(len(beta), -1).T for values in (centred, np.abs(centred))])


@pytest.mark.parametrize(
    "kind", mostly_slow(["bad pilot", "heavy tails", "ties", "rare dummy", "weights", "lasso"], "bad pilot", "ties")
)
def test_screened_matches_gibbs(kind, monkeypatch):
    options = {"tau": [0.2, 0.5], "scale": priors.InverseGamma(), "weights": "w", "chains": 24, "draws": 300}
    options["prior"] = priors.Lasso() if kind == "lasso" else priors.Normal()
    plain = jaxqr.fit("y ~ x0 + x1", tall(kind), moves="gibbs", thin=6, warmup=1500, **options)
    if kind == "bad pilot":  # off by about 6 standard deviations, which is the edge of the screen, and too wide

        def spoiled(*arguments, real=build.locate):
            good = real(*arguments)
            return good._replace(centre=good.centre + good.root @ [4, -4, 3], root=1.5 * good.root)

        monkeypatch.setattr(build, "locate", spoiled)
    screened = jaxqr.fit("y ~ x0 + x1", tall(kind), moves="marginal", thin=1, **options)
    assert screened.summary().r_hat.max() < 1.05  # stuck chains would widen the errors, and so pass
    assert oracles.two_sample_z(moments(screened), moments(plain)) < oracles.Z_LIMIT


@pytest.mark.parametrize("outcome", [None, jaxqr.outcomes.Censored(-1, 1)])
def test_the_screened_loss_is_exact_near_and_far(outcome):
    data = tall("weights", 5000).clip(-1, 1) if outcome else tall("weights")
    fit = jaxqr.fit("y ~ x0 + x1", data, [0.4, 0.6], outcome=outcome, weights="w", draws=10, thin=1)
    plans = build.build(fit.settings, [fit._dataset] * 2, [0.4, 0.6])
    [(model, _)] = lanes.batches(plans, 4, 2, 0, np.zeros((2, 3, 4)))  # both levels in one batch
    assert model.screen.near.y.shape[-1] < len(data) * 0.65
    run = runner.program(loss)
    for distance in 0.5, 3, 5, 8, 100:
        beta = model.pilot.centre + distance * model.pilot.root.sum(1) / 3**0.5
        screened, whole = runner.call(run, model, beta), runner.call(run, model.replace(screen=None), beta)
        np.testing.assert_allclose(screened, whole, rtol=1e-10)
