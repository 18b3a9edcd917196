"""Small problems with exact answers, against which `jaxqr check` holds the samplers and the solver."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.optimize import linprog

import jaxqr
from jaxqr import priors, runner
from jaxqr.core.pytree import one_lane
from jaxqr.outcomes import check_loss
from jaxqr.plan.build import as_given
from jaxqr.spec import Spec
from jaxqr.studies.bayesian import chains

TAU, SIGMA = 0.3, 0.4
CHAINS, WARMUP, DRAWS = 256, 500, 1000
GRID, REACH = 500, 12  # points along each axis, over so many least-squares errors to either side
MOST_ERRORS = 4.5  # Monte Carlo standard errors: all of a sound device's figures are within them 999 times in 1,000
SOLVER_ERROR = 1e-9  # relative, in the minimum

SAMPLERS: dict[str, tuple[priors.Prior, str, str]] = {  # with their moves and precision
    "normal prior": (priors.Normal(0.0, 2.0), "gibbs", "float64"),
    "normal prior, marginal moves": (priors.Normal(0.0, 2.0), "marginal", "float64"),
    "lasso": (priors.Lasso(2.0, 2.0), "gibbs", "float32"),
    "elastic net": (priors.ElasticNet(), "gibbs", "float32"),
    "reciprocal lasso": (priors.ReciprocalLasso(3.0, 3.0, "normal"), "gibbs", "float32"),
    "reciprocal adaptive lasso": (priors.ReciprocalAdaptiveLasso(3.0, 2.0, "uniform"), "gibbs", "float32"),
}

Verdict = tuple[bool, str]


def checks() -> dict[str, Callable[[], Verdict]]:
    """Each check, by its name."""
    samplers = {f"{name}, {how[2]}": functools.partial(_sampler, *how) for name, how in SAMPLERS.items()}
    fits = {f"fit on 3,000 rows, {moves} moves": functools.partial(_fit, moves) for moves in ("auto", "marginal")}
    return samplers | fits | {"rq": _solver}


def _problem(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, 2)) @ np.array([[1, 0.5], [0, 1]])
    return X, X @ [1.0, -0.3] + rng.normal(size=rows)


def _quadrature(X: np.ndarray, y: np.ndarray, prior: priors.Prior, points: int) -> np.ndarray:
    """The posterior means of both coefficients and of their squares, by the midpoint rule."""
    centre, errors = np.linalg.lstsq(X, y)[0], np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    axes = centre + np.outer(np.linspace(-REACH, REACH, points), errors)
    grid = np.stack(np.meshgrid(*axes.T), -1)
    loss = np.concatenate([check_loss(y - line @ X.T, TAU).sum(1) for line in grid])
    beta = grid.reshape(-1, 2)
    log_density = prior.log_marginal(beta) - loss / SIGMA
    return np.asarray(np.average(np.hstack([beta, beta**2]), 0, np.exp(log_density - log_density.max())))


def _verdict(of_chains: np.ndarray, exact: np.ndarray) -> Verdict:
    errors = np.abs(of_chains.mean(0) - exact) / of_chains.std(0, ddof=1) * len(of_chains) ** 0.5
    return bool(errors.max() < MOST_ERRORS), f"{errors.max():.1f} standard errors from quadrature"


def _sampler(prior: priors.Prior, moves: str, precision: str) -> Verdict:
    """As a study runs it."""
    X, y = _problem(12)
    model = one_lane(as_given(Spec(prior, SIGMA).textbook(), X, y, TAU, adapt=WARMUP, flat_columns=0), precision)
    seed = np.random.default_rng(0).integers(2**32, size=(2, CHAINS), dtype=np.uint32)
    run = functools.partial(chains, warmup=WARMUP, draws=DRAWS, moves=moves)
    found = runner.call(run, model, seed, None, None, x64=precision == "float64")
    squares = found.mean**2 + found.sd**2 * (1 - 1 / DRAWS)
    return _verdict(np.vstack([found.mean, squares]).T.astype(float), _quadrature(X, y, prior, GRID))


def _fit(moves: str) -> Verdict:
    """With rows enough to be screened, and a posterior so smooth that a coarse grid serves."""
    (X, y), prior = _problem(3000), priors.Normal(0.0, 2.0)
    data = {"y": y, "a": X[:, 0], "b": X[:, 1]}
    found = jaxqr.fit(
        "y ~ 0 + a + b", data, TAU, prior=prior, scale=SIGMA, chains=CHAINS // 4, thin=1, moves=moves, progress=False
    )
    beta = found.posterior["beta"].to_numpy()[:, :, 0]
    return _verdict(np.hstack([beta.mean(1), (beta**2).mean(1)]), _quadrature(X, y, prior, GRID // 4))


def _solver() -> Verdict:
    X, y = _problem(200)
    loss = check_loss(y - X @ jaxqr.rq_many(X, y, TAU), TAU).sum()
    gap = abs(1 + linprog(-y, A_eq=X.T, b_eq=[0, 0], bounds=(TAU - 1, TAU)).fun / loss)
    return bool(gap < SOLVER_ERROR), f"{gap:.0e} from the linear programme's minimum"
