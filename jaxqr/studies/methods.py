"""The estimators that a study compares. Each fits a tile of data sets, whose first axis is the lane."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import calibration, checks, priors, runner
from jaxqr.calibration import Calibration
from jaxqr.classical import batch, errors, least_squares
from jaxqr.kernels import sweep as kernel
from jaxqr.kernels.summary import Summary, summarise
from jaxqr.outcomes import Binary, Censored
from jaxqr.priors import InverseGamma, Prior
from jaxqr.priors.reciprocal import SAMPLERS
from jaxqr.priors.scale import as_scale
from jaxqr.sampling import build_model
from jaxqr.studies.scenario import Data, Scenario

LEVEL = 0.95
Fits = dict[str, np.ndarray]  # "estimate", "sound" and whatever else the method knows, lane first


@dataclasses.dataclass
class Tile:
    """Data sets, with each one's level and seed, and the study's chain settings."""

    scenario: Scenario
    data: Data
    tau: np.ndarray
    seed: np.ndarray
    warmup: int
    draws: int
    precision: str

    def lanes_last(self, dtype: Any = float) -> list[np.ndarray]:
        """X, y and τ as the kernels take them."""
        return [np.ascontiguousarray(np.moveaxis(a, 0, -1), dtype) for a in (self.data.X, self.data.y, self.tau)]


@functools.partial(runner.program, static_argnames=("warmup", "draws", "moves", "unshrunk", "groups"))
def chains(
    X: Array, y: Array, tau: Array, seed: Array, *, warmup: int, draws: int, moves: str, **parts: Any
) -> Summary:
    """A method's whole table, or a tile of it: one chain in each lane."""
    model = build_model(X[..., 0], y[..., 0], tau[0], **parts)
    model = model.replace(X=X, y=y, tau=tau, adapt=model.adapt + warmup)
    return summarise(kernel.with_pilot(model) if kernel.uses_pilot(model, moves) else model, seed, warmup, draws)


@dataclasses.dataclass(frozen=True)
class Bayes:
    """The posterior mean under a prior, on the data as they are. `scale` and `moves` are as in `sample`."""

    prior: Prior
    scale: Any = dataclasses.field(default_factory=InverseGamma)
    moves: str = "auto"

    def __post_init__(self) -> None:
        checks.parts(self.prior, None, None, False, False)
        checks.choice("moves", self.moves, kernel.MOVES)
        as_scale(self.scale)

    @property
    def has_own_prior(self) -> bool:
        """Whether the prior is a user's class."""
        return type(self.prior) not in priors.BY_NAME.values()

    def options(self, scenario: Scenario) -> dict[str, Any]:
        """The model's parts, as `sample` and `fit` both name them."""
        scale = None if isinstance(scenario.outcome, Binary) else self.scale
        return {"prior": self.prior, "scale": scale, "outcome": scenario.outcome, "moves": self.moves}

    def fit(self, tile: Tile) -> Fits:
        """One chain for each data set, with calibrated and raw intervals."""
        scenario, (X, y, *_) = tile.scenario, tile.data
        group = np.arange(scenario.rows) % scenario.groups if scenario.groups else None
        settings = {"warmup": tile.warmup, "draws": tile.draws, "groups": scenario.groups, "group": group}
        run = functools.partial(chains, unshrunk=int(scenario.intercept), **self.options(scenario), **settings)
        found = runner.call(run, *tile.lanes_last(tile.precision), tile.seed.T, x64=tile.precision == "float64")
        raw = np.moveaxis(calibration.credible(found.kept, LEVEL), -1, 0).astype(float)
        mean, sd, mcse, r_hat, kept, skipped, others = jax.tree.map(lambda a: np.moveaxis(a, -1, 0), found)
        mean, sd, mcse = mean.astype(float), sd.astype(float), mcse.astype(float)

        effects = others.get("group_effect")
        mu = (X @ mean[..., None])[..., 0] + (0 if effects is None else effects[:, group])
        se, freedom, identity = np.empty_like(mean), np.empty((len(mean), 1)), np.eye(mean.shape[1])
        for i, tau in enumerate(tile.tau):
            one = Calibration(
                X[i], y[i], mu[i], tau, kept[i].astype(float), float(others["sigma"][i]), scenario.outcome
            )
            one.group, one.group_sd = group, 0.0 if group is None else float(others["group_sd"][i])
            se[i], freedom[i] = one.se(identity), one.freedom
        lower, upper = calibration.hull(raw.swapaxes(0, 1), calibration.interval(mean, se, freedom, LEVEL))

        moving = sd > 0  # a slope that a spike held at zero throughout has no diagnostics
        fits = {"estimate": mean, "se": se, "lower": lower, "upper": upper, "chain_mcse": mcse, "trace": kept}
        fits |= {
            "posterior_lower": raw[:, 0],
            "posterior_upper": raw[:, 1],
            "skipped": skipped / (tile.warmup + tile.draws),
        }
        fits |= {
            "r_hat": np.where(moving, r_hat, 1).max(1),
            "ess": np.where(moving, (sd / mcse) ** 2, tile.draws).min(1),
        }
        fits["sound"] = (moving | (mean == 0)).all(1) & (fits["skipped"] < 0.5)
        if isinstance(self.prior, priors.SpikeAndSlab):
            fits["selected"] = (kept != 0).mean(1) > 0.5
        return fits if effects is None else fits | {"effects": effects}


@dataclasses.dataclass(frozen=True)
class Published(Bayes):
    """A method of the papers. It takes their Gibbs steps, except for a censored outcome, which has none."""

    moves: str = "gibbs"

    def options(self, scenario: Scenario) -> dict[str, Any]:
        return super().options(scenario) | ({"moves": "auto"} if isinstance(scenario.outcome, Censored) else {})


_lasso_path = runner.program(least_squares.cross_validate, static_argnums=2)


@dataclasses.dataclass(frozen=True)
class Classical:
    """`qr`, `qrL1` or the least-squares `lasso`. They are exact, in float64, and ignore censoring and groups."""

    name: str

    def fit(self, tile: Tile) -> Fits:
        """`qr` has intervals from Powell's sandwich. The other two select by their zeros."""
        (X, y, tau), first = tile.lanes_last(), int(tile.scenario.intercept)
        rows, columns, _ = X.shape
        if self.name == "qr":
            return self._with_intervals(tile, *runner.call(batch.solve, X, y, tau))
        if self.name == "qrL1":
            shares = 1.0 * (np.arange(columns) >= first)[:, None]
            beta, sound, _ = runner.call(batch.cross_validate, X, y, tau, np.ones((rows, 1)), shares)
        else:
            beta, sound, _ = runner.call(_lasso_path, X[:, first:], y, bool(first))
            if first:  # least squares aims at the mean, so move its intercept to the quantile
                residuals = y - np.einsum("npl,pl->nl", X[:, 1:], beta)
                beta = np.vstack([[np.quantile(*pair) for pair in zip(residuals.T, tau, strict=True)], beta])
        return {"estimate": beta.T, "sound": sound, "selected": beta.T != 0}

    @staticmethod
    def _with_intervals(tile: Tile, beta: np.ndarray, sound: np.ndarray) -> Fits:
        se = np.full(beta.T.shape, np.nan)
        for i, (X, y, tau) in enumerate(zip(tile.data.X, tile.data.y, tile.tau, strict=True)):
            if sound[i]:
                covariance = errors.sandwich(X, np.ones(len(y)), errors.kernel_density(y - X @ beta[:, i], tau), tau)
                se[i] = np.nan if covariance is None else np.sqrt(np.diag(covariance))
        lower, upper = calibration.interval(beta.T, se, max(tile.scenario.rows - len(beta), 1), LEVEL)
        return {"estimate": beta.T, "sound": sound, "se": se, "lower": lower, "upper": upper}


@dataclasses.dataclass
class Estimator:
    """A user's JAX function (key, X, y, tau) -> beta, or -> (beta, se)."""

    function: Callable[..., Any]

    def fit(self, tile: Tile) -> Fits:
        """Standard errors, if given, make normal intervals."""
        result = runner.call(self._batched, tile.seed, tile.data.X, tile.data.y, tile.tau)
        beta, *se = result if isinstance(result, tuple) else (result,)
        if any(np.shape(values) != tile.data.beta.shape for values in (beta, *se)):
            raise ValueError("methods: an estimator must return beta, or (beta, se), with a value for each column of X")
        fits = {"estimate": beta, "sound": np.ones(len(beta), bool)}
        if se:
            fits |= dict(
                zip(("se", "lower", "upper"), (se[0], *calibration.interval(beta, se[0], 1e9, LEVEL)), strict=True)
            )
        return fits

    @functools.cached_property
    def _batched(self) -> Any:
        return runner.program(
            jax.vmap(
                lambda seed, *data: self.function(
                    jax.random.wrap_key_data(jnp.asarray(seed), impl="threefry2x32"), *data
                )
            )
        )


Method = Bayes | Classical | Estimator

NAMED: dict[str, Method] = {
    **{name: Bayes(kind()) for name, kind in priors.BY_NAME.items() if name != "lasso"},
    "bayesian_lasso": Bayes(priors.Lasso()),  # the papers' "lasso" is least squares
    **{f"BrALqr.{s[0].upper()}": Published(priors.ReciprocalAdaptiveLasso(1.0, 1.0, s)) for s in SAMPLERS},
    **{f"BrLqr.{s[0].upper()}": Published(priors.ReciprocalLasso(0.1, 0.1, s)) for s in SAMPLERS},
    "BLqr": Published(priors.Lasso(0.1, 0.1)),
    "BBqr": Published(priors.Bridge(0.5, 0.1, 0.1)),
    "Bqr": Published(priors.Normal(0.0, 10.0), 1.0),
    **{name: Classical(name) for name in ("lasso", "qr", "qrL1")},
}


def resolve(value: Any) -> Method:
    """A method from a name, a study file's table, a prior or a function."""
    if isinstance(value, Method):
        return value
    if isinstance(value, Prior):
        return Bayes(value)
    if callable(value) and not isinstance(value, type):
        return Estimator(value)
    if not isinstance(value, dict):
        checks.choice("the name", value, NAMED)
        return NAMED[value]
    for key in value:
        checks.choice("a method's key", key, ("prior", "scale", "moves"))
    prior: Any = dict(value["prior"]) if isinstance(value.get("prior"), dict) else {"name": value.get("prior")}
    checks.choice("prior", name := prior.pop("name", None), priors.BY_NAME)
    scale = value.get("scale", {})
    scale = _built(InverseGamma, scale) if isinstance(scale, dict) else scale
    return Bayes(_built(priors.BY_NAME[name], prior), scale, value.get("moves", "auto"))


def _built(kind: Any, values: dict[str, Any]) -> Any:
    for key, value in values.items():
        checks.choice(f"a key of {kind.__name__}", key, [f.name for f in dataclasses.fields(kind) if f.init])
        if np.ndim(value):
            raise ValueError(f"{key} must be one number")
    return kind(**values)
