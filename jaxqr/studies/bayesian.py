"""A study's Bayesian methods. Each runs one chain for each data set of a tile, all in one compiled scan."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from jaxqr import checks, priors, runner
from jaxqr.core.axes import ColumnLanes, Numeric, Seeds
from jaxqr.core.products import times
from jaxqr.core.pytree import one_lane
from jaxqr.inference import calibration
from jaxqr.inference.calibration import Calibration
from jaxqr.kernels.model import Model
from jaxqr.kernels.summary import Summary, summarise
from jaxqr.plan import lanes, screen
from jaxqr.plan.build import Restore, as_given, build
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.route import routed
from jaxqr.priors import InverseGamma, Prior
from jaxqr.spec import Spec
from jaxqr.studies.scenario import LEVEL, Fits, Options, Scenario, Tile
from jaxqr.terms import RandomIntercept, Term

MOST_SKIPPED = 0.5  # of a chain's sweeps, beyond which it has failed


@functools.partial(runner.program, one_core=True, static_argnames=("warmup", "draws", "moves"))
def chains(
    model: Model, seed: Seeds, start: ColumnLanes, restore: Restore | None, *, warmup: int, draws: int, moves: str
) -> Summary:
    """A method's whole table, or a tile of it. A model that has no pilot yet gets one if `moves` needs it."""

    def view(beta: ColumnLanes) -> ColumnLanes:
        return beta if restore is None else restore.origin + times(restore.matrix, beta)

    return summarise(routed(model, moves), seed, warmup, draws, start, view)


class Bayesian:
    """What the methods share: their options are those of `fit`, and their results have one form."""

    prior: Prior | None

    def options(self, scenario: Scenario) -> Options:
        """The arguments with which `fit` samples the same posterior."""
        raise NotImplementedError

    def spec(self, scenario: Scenario) -> Spec:
        """The checked model."""
        fields = {field.name for field in dataclasses.fields(Spec)}
        options = self.options(scenario)
        return Spec(**{name: options[name] for name in fields & set(options)}).checked("weights" in options)

    def fit(self, tile: Tile) -> Fits:
        """Estimates, intervals and diagnostics."""
        spec, datasets = self.spec(tile.scenario), tile.datasets(self.options(tile.scenario))
        found, size, sound = self._sample(tile, spec, datasets)
        mean, sd, mcse, kept, r_hat, skipped, others = jax.tree.map(
            lambda a: np.moveaxis(a, -1, 0).astype(float), found
        )
        means = {name: (values.T * size).T for name, values in others.items()}
        raw = np.moveaxis(calibration.credible(found.kept, LEVEL), -1, 1).astype(float)
        se, limits = sd, raw
        if spec.stated_scale is not None:
            se, freedom, identity = np.empty_like(mean), np.empty((len(mean), 1)), np.eye(mean.shape[1])
            for i, (dataset, tau) in enumerate(zip(datasets, tile.tau, strict=True)):
                own = {name: values[i] for name, values in means.items()} | {"beta": mean[i]}
                one = Calibration(dataset, dataset.basis.X, tau, kept[i], own)
                se[i], freedom[i] = one.se(identity), one.freedom
            limits = calibration.hull(raw, calibration.interval(mean, se, freedom, LEVEL))

        moving = sd > 0  # a slope that a spike held at zero throughout has no diagnostics
        fits = {"estimate": mean, "se": se, "lower": limits[0], "upper": limits[1], "chain_mcse": mcse, "trace": kept}
        fits |= {"posterior_lower": raw[0], "posterior_upper": raw[1], "skipped": skipped / (tile.warmup + tile.draws)}
        fits |= {"r_hat": r_hat, "ess": np.where(moving, (sd / mcse) ** 2, tile.draws).min(1)}
        fits["sound"] = sound & (moving | (mean == 0)).all(1) & (fits["skipped"] < MOST_SKIPPED)
        if spec.prior is None:  # `fit` refuses such data
            fits["message"] = np.array([dataset.basis.defect or "" for dataset in datasets])
        if isinstance(self.prior, priors.SpikeAndSlab):
            fits["selected"] = (kept != 0).mean(1) > 0.5
        for term in spec.terms:  # their part of the test rows' quantiles
            tests = [term.columns(tile.table(i, test=True), tile.table(i)) for i in range(len(mean))]
            part = [one.times(effects) for one, effects in zip(tests, means[f"{term.name}_effect"], strict=True)]
            fits["effects"] = fits.get("effects", 0) + np.array(part)
        return fits

    def _sample(self, tile: Tile, spec: Spec, datasets: list[Dataset]) -> tuple[Summary, Numeric, Numeric]:
        """The chains' summary, the unit of its variables other than β, and which problems could be set up."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Default(Bayesian):
    """What `jaxqr.fit` does with these options. It is told the design's outcome, groups, clusters and weights.

    `group`, `cluster` or `weights` set to False hides those from it. With `serial`, the rows are in time order.
    """

    prior: Prior | None = None
    scale: InverseGamma | float | None = None
    standardize: bool = True
    unshrunk: Sequence[str] = ()
    terms: Sequence[Term] = ()
    moves: str = "auto"
    group: bool = True
    cluster: bool = True
    weights: bool = True
    serial: bool = False

    def __post_init__(self) -> None:
        for name in "group", "cluster", "weights", "serial":
            checks.choice(name, getattr(self, name), (True, False))
        Spec(self.prior, self.scale, terms=self.terms, standardize=self.standardize, moves=self.moves).checked()

    def options(self, scenario: Scenario) -> Options:
        groups = [RandomIntercept(by="group")] if scenario.groups and self.group else []
        columns = {role: name for role, name in scenario.roles.items() if getattr(self, role)}
        options = {name: getattr(self, name) for name in ("prior", "scale", "standardize", "unshrunk", "moves")}
        options |= {"outcome": scenario.outcome, "terms": [*groups, *self.terms]}
        return options | columns | ({"serial": "row"} if self.serial else {})

    def _sample(self, tile: Tile, spec: Spec, datasets: list[Dataset]) -> tuple[Summary, Numeric, Numeric]:
        plans = build(spec, datasets, tile.tau.tolist(), few_lanes=False)
        normals = np.array([np.random.default_rng(seed).normal(size=(tile.data.X.shape[2], 1)) for seed in tile.seed])
        [(model, start)] = lanes.batches(plans, 1, len(plans), tile.warmup, normals)
        model = screen.steered_in_float32(model)
        restore = Restore(*(np.stack(part, -1) for part in zip(*(plan.restore for plan in plans), strict=True)))
        run = functools.partial(chains, warmup=tile.warmup, draws=tile.draws, moves="gibbs")
        settled = np.array([plan.settled for plan in plans])
        return runner.call(run, model, tile.seed.T, start, restore), restore.size, settled


@dataclasses.dataclass(frozen=True)
class Bayes(Bayesian):
    """The textbook posterior under a prior, on the data as they are. `scale` and `moves` are as in `sample`."""

    prior: Prior
    scale: InverseGamma | float = dataclasses.field(default_factory=InverseGamma)
    moves: str = "auto"

    def __post_init__(self) -> None:
        Spec(self.prior, self.scale, moves=self.moves).textbook().checked()

    def options(self, scenario: Scenario) -> Options:
        spec = Spec(self.prior, self.scale if scenario.outcome.known_scale is None else None, scenario.outcome)
        terms = [RandomIntercept(by="group", scale=1.0)] if scenario.groups else []
        return vars(spec.textbook()) | {"terms": terms, "moves": self.moves}

    def _sample(self, tile: Tile, spec: Spec, datasets: list[Dataset]) -> tuple[Summary, Numeric, Numeric]:
        dtype, (X, y, tau) = tile.precision, tile.lanes_last(tile.precision)
        model = as_given(
            spec, X[..., 0], y[..., 0], tau[0], adapt=tile.warmup, flat_columns=int(tile.scenario.intercept)
        )
        terms = tuple(one_lane(term, dtype).replace(index=term.index[:, None]) for term in datasets[0].terms)
        model = one_lane(model, dtype).replace(X=X, y=spec.outcome.linearised(y), tau=tau, terms=terms)
        run = functools.partial(chains, warmup=tile.warmup, draws=tile.draws, moves=spec.moves)
        return runner.call(run, model, tile.seed.T, None, None, x64=dtype == "float64"), 1.0, True


@dataclasses.dataclass(frozen=True)
class Published(Bayes):
    """A method of the papers. It takes their Gibbs steps, unless the outcome has none."""

    moves: str = "gibbs"

    def options(self, scenario: Scenario) -> Options:
        return super().options(scenario) | ({} if scenario.outcome.has_gibbs_step else {"moves": "auto"})
