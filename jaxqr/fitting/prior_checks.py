"""A fit's prior in the data's units: draws from it, its density at the posterior's draws, and both for ArviZ."""

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxqr.core.axes import Draws
from jaxqr.fitting import loo
from jaxqr.fitting.settings import Chosen, Settings
from jaxqr.plan import coordinates
from jaxqr.plan.dataset import Dataset
from jaxqr.priors import InverseGamma, Normal, Prior
from jaxqr.priors.hyperpriors import log_gamma_density
from jaxqr.terms import Term

if TYPE_CHECKING:
    import xarray

LevelDraws = dict[str, np.ndarray]  # each is (chains, draws, ...)
STREAM = 2  # of the fit's seed: the chains take the ones before it
LOG_SDS = np.linspace(-25, 25, 10_001)  # of a term's sd over its scale; a half-Cauchy law has 1e-11 beyond each end


class Coefficients(NamedTuple):
    """inverse·(β[columns] - origin) follows `prior`. Other columns are flat, or are constant and held at zero."""

    prior: Prior
    columns: np.ndarray
    origin: np.ndarray | float
    inverse: np.ndarray


@dataclasses.dataclass
class LevelPrior:
    """The prior that one level was fitted with."""

    dataset: Dataset
    settings: Settings
    level: int
    recorded: Chosen | None
    posterior: LevelDraws

    @property
    def chosen(self) -> Chosen:
        """What the prior took from the data."""
        if self.recorded is None:
            raise ValueError("this fit was saved in format 1, which lacks the widths of its priors: fit it again")
        return self.recorded

    @property
    def sampled_terms(self) -> list[Term]:
        """The prior of a calibrated smooth is centred on the data's own middle, so there is none to check.

        Nor are those of fixed effects, which are flat, and of covariance matrices.
        """
        terms = (term for term in self.settings.terms if term.law == "shared")
        return [term for term in terms if {f"{term.name}_sd", f"{term.name}_effect"} <= self.posterior.keys()]

    @np.errstate(divide="ignore", over="ignore")  # a very vague prior has draws beyond the largest float
    def simulate(self) -> LevelDraws:
        """As many independent draws as the posterior has."""
        rng, scale = np.random.default_rng([self.settings.seed, STREAM, self.level]), self._scale()
        (prior, columns, origin, inverse), sigma = self._coefficients("simulate"), self.posterior["sigma"]
        beta = np.tile(np.where(self.dataset.basis.constant, 0, np.nan), (sigma.size, 1))
        beta[:, columns] = origin + prior.simulate(rng, sigma.size, len(columns)) @ np.linalg.inv(inverse).T
        draws = {"beta": beta, "sigma": sigma if scale is None else scale.b / rng.gamma(scale.a, size=sigma.size)}
        for term in self.sampled_terms:
            sds, masses, _ = self._sd_law(term)
            sd = np.interp(rng.uniform(size=sigma.size), masses.cumsum() - masses / 2, sds)
            effects = sd[:, None] * rng.normal(size=(len(sd), self.posterior[f"{term.name}_effect"].shape[-1]))
            draws |= {f"{term.name}_sd": sd, f"{term.name}_effect": effects}
        return {name: draws.get(name, np.nan * like).reshape(like.shape) for name, like in self.posterior.items()}

    def log_densities(self) -> LevelDraws:
        """One value at each draw, for each variable that has a prior."""
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in self.posterior.items()}
        prior, columns, origin, inverse = self._coefficients("log_marginal")
        found = {"beta": prior.log_marginal((flat["beta"][:, columns] - origin) @ inverse.T)}
        found["beta"] += np.linalg.slogdet(inverse).logabsdet
        if scale := self._scale():
            found["sigma"] = log_gamma_density(1 / flat["sigma"], scale.a, scale.b) - 2 * np.log(flat["sigma"])
        for term in self.sampled_terms:
            sd, effects = flat[f"{term.name}_sd"], flat[f"{term.name}_effect"]
            found[f"{term.name}_sd"] = self._log_sd_factor(term, sd) - self._sd_law(term)[2]
            found[f"{term.name}_effect"] = Normal().replace(sd=sd[:, None]).log_marginal(effects)
        return {name: values.reshape(self.posterior["sigma"].shape) for name, values in found.items()}

    def _coefficients(self, method: str) -> Coefficients:
        dataset, prior = self.dataset, self.settings.prior
        basis, units, every = dataset.basis, dataset.units, np.arange(dataset.basis.X.shape[1])
        if prior is None:
            origin = units.coefficients(np.zeros(len(every)), basis.white.matrix)
            return Coefficients(Normal(0.0, self.chosen.weak_sd), every, origin, basis.white.inverse / units.size)
        if isinstance(prior, Normal):
            mean, sd = coordinates.stated_normal(dataset, prior, self.chosen.weak_sd if prior.by_name else np.nan)
            return Coefficients(Normal(0.0, 1.0), every, mean, np.diag(1 / sd))
        if prior is NotImplemented:
            raise ValueError("a prior of your own is not stored with a saved fit: check it before saving")
        if method not in vars(type(prior)):  # one that it inherits may describe another law
            raise TypeError(
                f"to be checked, the prior {type(prior).__name__} must define `{method}`: see Prior.{method}"
            )
        standard, flat_columns = coordinates.for_shrinkage(dataset, self.settings)
        spreads = standard.inverse[flat_columns:].sum(0)
        slopes = np.flatnonzero(spreads * ~basis.constant)
        unit = self.chosen.unit if self.settings.standardize else 1.0
        return Coefficients(prior, slopes, 0.0, np.diag(spreads[slopes] / unit))

    def _scale(self) -> InverseGamma | None:
        """σ's prior, unless it is fixed."""
        scale = self.settings.stated_scale or self.chosen.rate
        return scale if isinstance(scale, InverseGamma) else None

    def _term_scale(self, term: Term) -> float:
        return self.chosen.term_scales[list(self.settings.terms).index(term)]

    def _log_sd_factor(self, term: Term, sd: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(term.log_prior(sd / self.chosen.unit, self._term_scale(term) / self.chosen.unit))

    def _sd_law(self, term: Term) -> tuple[np.ndarray, np.ndarray, float]:
        """A grid of sds, the prior's mass at each, and the log of the constant that `Term.log_prior` leaves out."""
        sds = self._term_scale(term) * np.exp(LOG_SDS)
        masses = np.exp(self._log_sd_factor(term, sds)) * sds * (LOG_SDS[1] - LOG_SDS[0])
        return sds, masses / masses.sum(), np.log(masses.sum())


def by_level(levels: list[LevelDraws]) -> Draws:
    """The levels' arrays, along the axis of levels."""
    return {name: np.stack([level[name] for level in levels], 2) for name in levels[0]}


def tree(prior: LevelPrior, posterior: "xarray.Dataset") -> "xarray.DataTree":
    """The groups that ArviZ's checks read, at one level.

    A fixed σ is left out, as it has no density to plot. So is the log prior of terms' effects: power scaling
    tests only the priors at the top of a hierarchy (Kallioinen et al. 2024), and ArviZ scales all that it finds.
    The log likelihood has a value for each row at each draw, so it waits until it is read.
    """
    import xarray

    from jaxqr.fitting import lazy

    dataset, draws, tau = prior.dataset, prior.posterior, prior.settings.levels[prior.level]
    shape, axes = (*draws["sigma"].shape, len(dataset.y)), ("chain", "draw")
    densities, effects = prior.log_densities(), [f"{term.name}_effect" for term in prior.sampled_terms]
    rate = prior.recorded and prior.recorded.rate
    pointwise = lazy.array(functools.partial(loo.log_likelihood, dataset, tau, draws, rate), shape)
    fixed, samples = [] if "sigma" in densities else ["sigma"], {axis: posterior[axis] for axis in axes}
    groups = {
        "/": xarray.Dataset(attrs={"tau": tau}),
        "posterior": posterior.drop_vars(fixed),
        "prior": posterior.copy(data=prior.simulate()).drop_vars(fixed),
        "log_prior": xarray.Dataset({name: (axes, v) for name, v in densities.items()}, samples).drop_vars(effects),
        "log_likelihood": xarray.Dataset({"y": ((*axes, "row"), pointwise)}, samples),
        "observed_data": xarray.Dataset({"y": ("row", dataset.y.copy())}),
    }
    return xarray.DataTree.from_dict(groups)
