"""A study's Bayesian methods. Each runs one chain for each data set of a tile, all in one compiled scan."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxqr import checks, priors, runner
from jaxqr.core.axes import ColumnLanes, Numeric, PerColumn, Seeds, Squares
from jaxqr.core.products import times
from jaxqr.core.pytree import one_lane
from jaxqr.diagnostics import split_r_hat
from jaxqr.fitting import metropolis
from jaxqr.inference import calibration
from jaxqr.kernels.model import Model
from jaxqr.kernels.summary import BATCHES, KEPT, Summary, summarise
from jaxqr.plan import lanes, sparse
from jaxqr.plan.build import Plan, Restore, as_given, build, with_terms
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups import draws as of_groups
from jaxqr.plan.groups import fixed
from jaxqr.plan.points import Supply
from jaxqr.plan.problems import Problems
from jaxqr.plan.route import routed
from jaxqr.priors import InverseGamma, Prior
from jaxqr.spec import Spec
from jaxqr.studies.scenario import LEVEL, Fits, Options, Scenario, Tile
from jaxqr.terms import GroupEffects, RandomIntercept, Term

MOST_SKIPPED = 0.5  # of a chain's sweeps, beyond which it has failed
SMOOTH_DRAWS = 200  # for a smooth's mean, which needs draws only if it is monotone
LARGE = 2000  # values of X, from which independent proposals beat a CPU's batch of trajectories


@functools.partial(runner.program, one_core=True)
def chains(
    model: Model, seed: Seeds, start: ColumnLanes, restore: Restore | None, *, warmup: int, draws: int, moves: str
) -> Summary:
    """A method's whole table, or a tile of it. A model that has no pilot yet gets one if `moves` needs it."""

    def view(beta: ColumnLanes) -> ColumnLanes:
        return beta if restore is None else restore.origin + times(restore.matrix, beta)

    return summarise(routed(model, moves), seed, warmup, draws, start, view)


def _of_kept(kept: Numeric) -> tuple[Numeric, Squares, PerColumn]:
    """Each lane's limits, covariance and shares of draws that are not zero, lanes first. It needs only NumPy's API."""
    xp = kept.__array_namespace__()
    centred = kept.T.astype(float)
    centred -= centred.mean(-1, keepdims=True)
    limits = xp.moveaxis(calibration.credible(kept, LEVEL), -1, 1).astype(float)
    return limits, centred @ centred.mT / (len(kept) - 1), (kept != 0).mean(0).T


_of_kept_on_a_gpu = runner.program(_of_kept)


class Sampled(NamedTuple):
    """The chains of a tile."""

    summary: Summary  # still on the device
    size: Numeric  # the unit of its variables other than β
    sound: Numeric  # which problems could be set up
    datasets: list[Dataset]  # of every lane, or of one if the lanes differ only in X and y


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
        spec = self.spec(tile.scenario)
        found, size, sound, datasets = self._sample(tile, spec)
        kept = np.asarray(found.kept) if runner.on_cpu() else found.kept  # NumPy sorts faster than XLA does on a CPU
        raw, posterior, nonzero = _of_kept(kept) if runner.on_cpu() else runner.call(_of_kept_on_a_gpu, kept)
        mean, sd, mcse, trace, r_hat, skipped, others = jax.tree.map(
            lambda a: np.moveaxis(np.asarray(a, float), -1, 0), found._replace(kept=kept[..., : tile.traced])
        )
        means = {name: (values.T * size).T for name, values in others.items()}
        se, limits = sd, raw
        if spec.stated_scale is not None:
            problems = self._problems(tile, datasets)
            mu = problems.fitted(mean, tuple(means[f"{term.name}_effect"] for term in spec.terms))
            sandwiches = calibration.Calibrations(problems, datasets[0].dependence, posterior, mu, means)
            se = sandwiches.se(np.eye(mean.shape[1]))
            limits = calibration.hull(raw, calibration.interval(mean, se, sandwiches.freedom, LEVEL))

        moving = sd > 0  # a slope that a spike held at zero throughout has no diagnostics
        fits = {"estimate": mean, "se": se, "lower": limits[0], "upper": limits[1], "chain_mcse": mcse, "trace": trace}
        fits |= {"posterior_lower": raw[0], "posterior_upper": raw[1], "skipped": skipped / (tile.warmup + tile.draws)}
        fits |= {"r_hat": r_hat, "ess": np.where(moving, (sd / mcse) ** 2, tile.draws).min(1)}
        fits["sound"] = sound & (moving | (mean == 0)).all(1) & (fits["skipped"] < MOST_SKIPPED)
        if spec.prior is None:  # `fit` refuses such data
            fits["message"] = np.array([dataset.basis.defect or fixed.defect(dataset) or "" for dataset in datasets])
        if isinstance(self.prior, priors.SpikeAndSlab):
            fits["selected"] = nonzero > 0.5
        for term in spec.terms:  # their part of the test rows' quantiles
            tests = [term.columns(tile.table(i, test=True), tile.table(i)) for i in range(len(mean))]
            part = [one.times(effects) for one, effects in zip(tests, means[f"{term.name}_effect"], strict=True)]
            fits["effects"] = fits.get("effects", 0) + np.array(part)
        return fits

    def _sample(self, tile: Tile, spec: Spec) -> Sampled:
        raise NotImplementedError

    def _problems(self, tile: Tile, datasets: list[Dataset]) -> Problems:
        """The lanes' problems, in the data's units."""
        return calibration.as_posed(datasets, tile.tau.tolist())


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
        if any(len(term.label_columns) > 1 for term in self.terms):
            raise ValueError("a study's labels are nested or crossed as they stand: write (1 | cluster) + (1 | group)")

    def options(self, scenario: Scenario) -> Options:
        groups = [RandomIntercept(by="group")] if scenario.groups and self.group else []
        groups *= not any(isinstance(term, GroupEffects) and term.by == "group" for term in self.terms)
        columns = {role: name for role, name in scenario.roles.items() if getattr(self, role)}
        options = {name: getattr(self, name) for name in ("prior", "scale", "standardize", "unshrunk", "moves")}
        options |= {"outcome": scenario.outcome, "terms": [*groups, *self.terms]}
        return options | columns | ({"serial": "row"} if self.serial else {})

    def _sample(self, tile: Tile, spec: Spec) -> Sampled:
        datasets = tile.datasets(self.options(tile.scenario))
        plans = build(spec, datasets, tile.tau.tolist(), few_lanes=False)
        if all(plan.is_normal for plan in plans):
            summary = _independent(plans, tile)
        elif spec.moves == "auto" and runner.on_cpu() and tile.data.X[0].size >= LARGE:
            summary = _one_by_one(plans, tile)
        else:
            summary = _chained(plans, tile)
        if plans[0].smooths or plans[0].groups:
            summary = _with_terms(summary, plans, tile)
        size, settled = np.array([plan.restore.size for plan in plans]), np.array([plan.settled for plan in plans])
        return Sampled(summary, size, settled, datasets)


def _chained(plans: list[Plan], tile: Tile) -> Summary:
    normals = np.array([np.random.default_rng(seed).normal(size=(tile.data.X.shape[2], 1)) for seed in tile.seed])
    [(model, start)] = lanes.batches(plans, 1, len(plans), tile.warmup, normals)
    restore = Restore(*(np.stack(part, -1) for part in zip(*(plan.restore for plan in plans), strict=True)))
    run = functools.partial(chains, warmup=tile.warmup, draws=tile.draws, moves="gibbs")
    summary: Summary = runner.launch(run, model, tile.seed.T, start, restore)
    return summary


def _one_by_one(plans: list[Plan], tile: Tile) -> Summary:
    """Large data sets gain little from a batch, so they take independent proposals wherever `fit` would.

    The others come from the whole tile's chains, so that no lane's result depends on its neighbours.
    """
    found = [_proposed(plan, seed, tile.draws) for plan, seed in zip(plans, tile.seed, strict=True)]
    if not all(found):
        chained = jax.tree.map(np.asarray, _chained(plans, tile))
        found = [one or jax.tree.map(lambda values, k=k: values[..., k], chained) for k, one in enumerate(found)]
    summary: Summary = jax.tree.map(lambda *each: np.stack(each, -1), *found)
    return summary


def _proposed(plan: Plan, seed: np.ndarray, draws: int) -> Summary | None:
    """One lane's chain of independent proposals, unless they do not suit it."""
    rng = np.random.default_rng(seed)
    chain = metropolis.tried(plan, sparse.remembered(), Supply(plan.model.X.shape[1], rng), 1, rng)
    if chain is None:
        return None
    found = chain.run(draws, 1)
    if chain.is_stuck:
        return None
    beta, step = found["beta"][0], draws // min(draws, KEPT)
    batches = beta[: draws - draws % BATCHES].reshape(BATCHES, -1, beta.shape[1]).mean(1)
    mcse, r_hat = batches.std(0, ddof=1) / BATCHES**0.5, split_r_hat(beta[None]).max()
    others = {"sigma": found["sigma"].mean() / plan.restore.size}
    return Summary(beta.mean(0), beta.std(0, ddof=1), mcse, beta[::step][:KEPT], r_hat, 0, others)


def _independent(plans: list[Plan], tile: Tile) -> Summary:
    """As many draws as a chain would keep, where β's law is normal."""
    streams = map(np.random.default_rng, tile.seed)
    draws = np.stack([plan.normal_draws(rng, (tile.draws,)) for plan, rng in zip(plans, streams, strict=True)], -1)
    sd, ones = draws.std(0, ddof=1), np.ones(len(plans))
    return Summary(draws.mean(0), sd, sd / tile.draws**0.5, draws[:KEPT], ones, 0 * ones, {})


def _with_terms(summary: Summary, plans: list[Plan], tile: Tile) -> Summary:
    """With the means of the terms that the chains left out, in the unit of each lane's other variables."""
    kept, means = np.asarray(summary.kept, float), []
    for lane, plan in enumerate(plans):
        beta = kept[None, :: len(kept) // SMOOTH_DRAWS + 1, None, :, lane]
        draws = {"beta": beta - beta.mean(1) + np.asarray(summary.mean)[:, lane]}
        for name, values in summary.others.items():
            mean = np.asarray(values)[..., lane] * plan.restore.size
            draws[name] = np.tile(mean, (*beta.shape[:3], 1)) if mean.ndim else np.full(beta.shape[:3], mean)
        draws = with_terms([plan], draws, tile.seed[lane, 0])
        means.append({name: draws[name].mean((0, 1, 2)) / plan.restore.size for name in draws.keys() - {"beta"}})
    errors = np.transpose([of_groups.monte_carlo_error(plan.groups) for plan in plans if plan.groups] or 0.0)
    others = jax.tree.map(lambda *lanes: np.stack(lanes, -1), *means)
    return summary._replace(mcse=np.hypot(np.asarray(summary.mcse), errors), others=others)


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

    def _sample(self, tile: Tile, spec: Spec) -> Sampled:
        datasets = tile.datasets(self.options(tile.scenario), count=1)
        dtype, (X, y, tau) = tile.precision, tile.lanes_last(tile.precision)
        model = as_given(
            spec, X[..., 0], y[..., 0], tau[0], adapt=tile.warmup, flat_columns=int(tile.scenario.intercept)
        )
        terms = tuple(one_lane(term, dtype).replace(index=term.index[:, None]) for term in datasets[0].terms)
        model = one_lane(model, dtype).replace(X=X, y=spec.outcome.linearised(y), tau=tau, terms=terms)
        run = functools.partial(chains, warmup=tile.warmup, draws=tile.draws, moves=spec.moves)
        return Sampled(runner.launch(run, model, tile.seed.T, None, None, x64=dtype == "float64"), 1.0, True, datasets)

    def _problems(self, tile: Tile, datasets: list[Dataset]) -> Problems:
        usable, y = tile.usable[:, None], tile.scenario.outcome.linearised(tile.data.y)
        X, y = np.where(usable[..., None], tile.data.X, 0), np.where(usable, y, 0)
        return calibration.as_posed(datasets, [0.5])._replace(X=X, y=y, tau=tile.tau[:, None])


@dataclasses.dataclass(frozen=True)
class Published(Bayes):
    """A method of the papers. It takes their Gibbs steps, unless the outcome has none."""

    moves: str = "gibbs"

    def options(self, scenario: Scenario) -> Options:
        return super().options(scenario) | ({} if scenario.outcome.has_gibbs_step else {"moves": "auto"})
