"""The estimators that a study compares. Each fits a tile of data sets, whose first axis is the lane."""

import dataclasses
import functools

import numpy as np

from jaxqr import checks, priors, runner
from jaxqr.classical import batch, errors, least_squares, wild
from jaxqr.data import formulas
from jaxqr.fitting.classical import sandwich_errors
from jaxqr.inference import calibration
from jaxqr.plan.algebra import times
from jaxqr.priors import InverseGamma, Prior
from jaxqr.priors.reciprocal import SAMPLERS
from jaxqr.studies.bayesian import Bayes, Bayesian, Default, Published
from jaxqr.studies.estimator import Estimator
from jaxqr.studies.folder import Json
from jaxqr.studies.scenario import LEVEL, Fits, Options, Tile

_lasso_path = runner.program(least_squares.cross_validate)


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
            beta, sound, _ = runner.call(functools.partial(_lasso_path, intercept=bool(first)), X[:, first:], y)
            if first:  # least squares aims at the mean, so move its intercept to the quantile
                residuals = y - np.einsum("npl,pl->nl", X[:, 1:], beta)
                levels, which = np.unique(tau, return_inverse=True)
                beta = np.vstack([np.quantile(residuals, levels, 0)[which, np.arange(len(tau))], beta])
        return {"estimate": beta.T, "sound": sound, "selected": beta.T != 0}

    @staticmethod
    def _with_intervals(tile: Tile, beta: np.ndarray, sound: np.ndarray) -> Fits:
        se = np.full(beta.T.shape, np.nan)
        for tau in np.unique(tile.tau[sound]):
            some = sound & (tile.tau == tau)
            X, y = tile.data.X[some], tile.data.y[some]
            density = errors.kernel_density(wild.ordinary_range(y).cut(y - times(X, beta.T[some])), tau)
            se[some] = errors.sandwich(X, np.ones_like(y), density, tau)
        lower, upper = calibration.interval(beta.T, se, max(tile.scenario.rows - len(beta), 1), LEVEL)
        return {"estimate": beta.T, "sound": sound, "se": se, "lower": lower, "upper": upper}


@dataclasses.dataclass(frozen=True)
class Rq:
    """What `jaxqr.rq` and its `summary` do by default. It is told the design's clusters and weights."""

    def fit(self, tile: Tile) -> Fits:
        """Exact estimates, with the errors of the adaptive sandwich."""
        (X, y, tau), datasets = tile.lanes_last(), tile.datasets(tile.scenario.roles)
        weights = tile.data.weights.T if tile.scenario.weighted else np.ones_like(y)
        beta, sound = runner.call(batch.solve, X * weights[:, None], y * weights, tau)
        se, freedom = sandwich_errors(datasets, tile.tau.tolist())
        lower, upper = calibration.interval(beta.T, se, freedom, LEVEL)
        message = np.array([dataset.basis.defect or "" for dataset in datasets])
        return {"estimate": beta.T, "sound": sound, "se": se, "lower": lower, "upper": upper, "message": message}


Method = Bayesian | Classical | Rq | Estimator

NAMED: dict[str, Method] = {
    "default": Default(),
    "rq": Rq(),
    **{name: Bayes(kind()) for name, kind in priors.BY_NAME.items() if name != "lasso"},
    "bayesian_lasso": Bayes(priors.Lasso()),  # the papers' "lasso" is least squares
    **{f"BrALqr.{s[0].upper()}": Published(priors.ReciprocalAdaptiveLasso(1.0, 1.0, s)) for s in SAMPLERS},
    **{f"BrLqr.{s[0].upper()}": Published(priors.ReciprocalLasso(0.1, 0.1, s)) for s in SAMPLERS},
    "BLqr": Published(priors.Lasso(0.1, 0.1)),
    "BBqr": Published(priors.Bridge(0.5, 0.1, 0.1)),
    "Bqr": Published(priors.Normal(0.0, 10.0), 1.0),
    **{name: Classical(name) for name in ("lasso", "qr", "qrL1")},
}


def resolve(value: object) -> Method:
    """A method from a name, a study file's table, a prior or a function."""
    if isinstance(value, Method):
        return value
    if isinstance(value, Prior):
        return Bayes(value)
    if callable(value) and not isinstance(value, type):
        return Estimator(value)
    if not isinstance(value, dict):
        checks.choice("the name", value, NAMED)
        return NAMED[str(value)]
    if isinstance(value.get("fit"), dict) and len(value) == 1:
        for key in value["fit"]:
            checks.choice("a key of fit", key, [f.name for f in dataclasses.fields(Default)])
        return Default(**value["fit"] | _parts(value["fit"]))
    for key in value:
        checks.choice("a method's key", key, ("prior", "scale", "moves"))
    return Bayes(**value | _parts({"prior": None} | value))


def _parts(keys: Json) -> Options:
    """The prior, the scale and terms, where a table gives them by name or as tables."""
    found: Options = {}
    if "prior" in keys:
        prior = dict(keys["prior"]) if isinstance(keys["prior"], dict) else {"name": keys["prior"]}
        checks.choice("prior", name := prior.pop("name", None), priors.BY_NAME)
        found["prior"] = _built(priors.BY_NAME[name], prior)
    if "terms" in keys:
        found["terms"] = formulas.terms_in(keys["terms"])
    if isinstance(keys.get("scale"), dict):
        found["scale"] = _built(InverseGamma, keys["scale"])
    return found


def _built(kind: type, values: Json) -> object:
    for key, value in values.items():
        checks.choice(f"a key of {kind.__name__}", key, [f.name for f in dataclasses.fields(kind) if f.init])
        if np.ndim(value):
            raise ValueError(f"{key} must be one number")
    return kind(**values)
