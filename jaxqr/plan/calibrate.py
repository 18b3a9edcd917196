"""What the data alone say about each problem: its pilot, its learning rate and its sandwich."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.outcomes import Count, Survival
from jaxqr.plan import counts, rate, subset, survival
from jaxqr.plan.algebra import compare, times, total
from jaxqr.plan.completion import Completion
from jaxqr.plan.convex import Powell
from jaxqr.plan.dataset import Dataset, stacked
from jaxqr.plan.fence import fenced_pilot, within_reach
from jaxqr.plan.locate import locate
from jaxqr.plan.offload import on_device
from jaxqr.plan.pilot import Guess
from jaxqr.plan.problems import Problems
from jaxqr.plan.sandwich import sandwich
from jaxqr.priors import Normal

THREADED = 2**16  # values of X, from which NumPy spends most of its time where other threads can run
SPARE_ROWS, SPARE_SHARE = 5, 0.5  # beyond the columns, and as a share of them, for the full fit to show the noise
CAUTION = 1.5  # over the spare rows, is added to one rate: σ* is noisy, and a low one makes a prior keep zero slopes
LEAST_LEFT = 0.25  # of a variance, by an `extra` that is negative
TILE = 2**15  # values of X at once: small problems share the cost of NumPy's calls, and stay in cache


class Calibrated(NamedTuple):
    """One problem, in its working units and orthonormal coordinates. The matrices are as in `Sandwich`."""

    y: np.ndarray  # with wild values brought nearer
    weights: np.ndarray | None  # if the outcome has given way to a plain one, with these weights
    centre: np.ndarray
    hessian: np.ndarray
    root: np.ndarray
    shift: np.ndarray
    stretch: np.ndarray
    covariance: np.ndarray
    independent: np.ndarray
    sigma: float  # of the pilot
    rate: float  # the one σ that serves best without a stretch
    crowding: float  # by the columns alone
    efficiency: float
    near_rows: float  # those from which the density is estimated
    weak_sd: float
    spread: float  # what the standard deviation of y would be without its tails
    settled: bool
    slopes: np.ndarray | None = None  # each row's part in the gradient, if responses were filled in
    unseen: np.ndarray | None = None  # then, or if censored, the directions (columns) in which the data set no limit
    correction: Numeric = 0.0  # of a censored problem's centre, by `Powell.correction`
    hidden: np.ndarray | None = None  # and the rows that it did not use
    contradicts: Callable[[np.ndarray], bool] | None = None  # whether they rule out some coefficients

    @property
    def estimate(self) -> np.ndarray:
        """Where the calibration moves the pilot's centre."""
        return np.asarray(self.centre + self.shift + self.correction)

    def errors(self, dataset: Dataset) -> np.ndarray:
        """The standard errors of the coefficients without their prior, in the data's units."""
        matrix = dataset.basis.white.matrix
        return np.asarray(dataset.units.size * np.sqrt(np.einsum("ip,ip->i", matrix @ self.covariance, matrix)))


def too_wide(dataset: Dataset) -> bool:
    """Whether a fit of all the columns leaves too few rows to measure the noise by."""
    rows, columns = dataset.basis.X.shape
    return rows - columns < max(SPARE_ROWS, SPARE_SHARE * columns)


def calibrate(datasets: Sequence[Dataset], levels: Sequence[float], select: bool = False) -> list[Calibrated]:
    """With `select`, the pilot has only the likely columns: its Hessian, root and stretch are then not for use."""
    histories: dict[Dataset, survival.History] = {}
    if isinstance(datasets[0].outcome, Survival):  # one first stage serves all of a data set's levels
        distinct = list(dict.fromkeys(datasets))
        for part in (distinct[some] for some in tiles(distinct)):
            histories.update(zip(part, survival.histories(_posed(part, [0.5] * len(part), select)[0]), strict=True))
    found = in_tiles(lambda some: _calibrate(datasets[some], levels[some], select, histories), datasets)
    return [
        one if dataset.extra is None else _widened(one, dataset) for one, dataset in zip(found, datasets, strict=True)
    ]


def _widened(found: Calibrated, dataset: Dataset) -> Calibrated:
    """With the data set's `extra` covariance."""
    inverse = dataset.basis.white.inverse / dataset.units.size
    versus = compare((found.covariance + inverse @ dataset.extra @ inverse.T)[None], found.covariance[None])
    widen = ((versus.axes * np.sqrt(versus.ratios.clip(LEAST_LEFT))[:, None]) @ versus.duals.mT)[0]
    return found._replace(stretch=widen @ found.stretch, covariance=widen @ found.covariance @ widen.T)


def in_tiles[T](function: Callable[[slice], list[T]], datasets: Sequence[Dataset]) -> list[T]:
    """The function's results for each of the `tiles`, joined. A large data set's levels each take a core."""
    if datasets[0].basis.X.size < THREADED or datasets[0] is not datasets[-1]:
        return [one for some in tiles(datasets) for one in function(some)]
    with on_device(datasets[0].problem.X):
        return [one for part in runner.each_in_numpy(function, tiles(datasets)) for one in part]


def tiles(datasets: Sequence[Dataset]) -> list[slice]:
    """The problems that a pilot takes together."""
    width = runner.equal_width(len(datasets), TILE // datasets[0].basis.X.size)
    return [slice(first, first + width) for first in range(0, len(datasets), width)]


def _posed(datasets: Sequence[Dataset], levels: Sequence[float], select: bool) -> tuple[Problems, np.ndarray]:
    """The problems, and with `select` the matrices that picked their columns."""
    picks = _picks(datasets) if select else np.empty(0)
    problems = stacked([one.problem._replace(tau=tau) for one, tau in zip(datasets, levels, strict=True)])
    if (sd := problems.outcome.weak_sd(problems.tau)) is not None:
        problems = problems._replace(prior=Normal().replace(mean=0.0, sd=sd))
    if select:
        problems = problems._replace(
            X=problems.X @ picks, blank_columns=total(~picks.any(1)).clip(max=picks.shape[2] - 1)
        )
    return problems, picks


def _calibrate(
    datasets: Sequence[Dataset], levels: Sequence[float], select: bool, histories: Mapping[Dataset, survival.History]
) -> list[Calibrated]:
    problems, picks = _posed(datasets, levels, select)
    completion: Completion | None = None
    powell = None
    if histories:
        problems, completion = survival.completed(problems, [histories[one] for one in datasets])
    elif isinstance(problems.outcome, Count):
        problems, completion = counts.completed(problems, [one.units for one in datasets])
    elif not problems.outcome.convex:
        problems = (powell := Powell(problems)).made_convex()
    if select and not problems.terms:
        pilot = locate(problems)
    else:
        problems, pilot = fenced_pilot(problems, _guess(datasets, levels))
    found, mu = sandwich(problems, pilot, datasets[0].dependence, completion), pilot.fitted(problems)
    sigma = pilot.sigma / rate.temperature(problems)
    explained, weights = mu - problems.offset, problems.weights / total(problems.weights)
    if datasets[0].basis.intercept:
        explained = explained - total(weights * explained)
    arrays = {name: getattr(pilot, name) for name in ("centre", "hessian", "root")}
    arrays |= {name: getattr(found, name) for name in ("shift", "stretch", "covariance", "independent")}
    arrays["y"] = within_reach(problems, pilot)
    arrays["weights"] = [None] * len(levels)
    if completion or not datasets[0].outcome.convex:
        arrays["weights"] = np.broadcast_to(problems.weights, mu.shape)
    if powell:
        arrays |= {"hidden": powell.hidden, "unseen": powell.unseen()}
    if powell and not select:
        arrays["correction"] = powell.correction(pilot.centre + found.shift)
        arrays["contradicts"] = [lambda at, k=k: powell.contradicts(at)[k, 0] for k in range(len(levels))]
    if completion:
        arrays |= {"slopes": found.slopes, "unseen": completion.unseen(problems)}
    share = 1 + CAUTION / np.maximum(total(problems.weights > 0) - problems.columns, SPARE_ROWS)
    if select:
        share = subset.cooling(problems, picks.shape[1], found.inflation)
        variance = sigma**2 / (problems.tau * (1 - problems.tau) * total(problems.weights))
        covariance = variance[..., None] * np.eye(picks.shape[1])
        arrays |= {"centre": times(picks, pilot.centre), "shift": times(picks, found.shift), "independent": covariance}
        arrays["covariance"] = covariance * found.inflation[..., None]
    numbers = {
        "sigma": pilot.sigma,
        "rate": sigma * found.inflation * share,
        "crowding": rate.crowding(problems._replace(terms=())),
        "efficiency": found.efficiency,
        "near_rows": rate.near_rows(problems),
        "weak_sd": pilot.weak_sd if problems.prior is None else problems.prior.sd,
        "spread": np.sqrt(
            total(weights * explained**2) + rate.noise_sd(sigma / problems.mean_weight, problems.tau) ** 2
        ),
        "settled": pilot.settled,
    }
    fields = arrays | {name: values[:, 0] for name, values in numbers.items()}
    return [Calibrated(**{name: values[k] for name, values in fields.items()}) for k in range(len(levels))]


def _guess(datasets: Sequence[Dataset], levels: Sequence[float]) -> Guess | None:
    """The data sets' own, as a batch."""
    each = [one.guesses[tau] for one, tau in zip(datasets, levels, strict=True) if one.guesses]
    return Guess(*map(np.array, zip(*(one[:3] for one in each), strict=True))) if each else None


def _picks(datasets: Sequence[Dataset]) -> np.ndarray:
    """Matrices that pick each data set's likely columns, and then columns of zeros."""
    chosen = {
        one: subset.likely_columns(
            one.basis.standard.X, one.units.into(one.net), one.problem.weights, one.basis.intercept
        )
        for one in set(datasets)
    }
    picks = np.zeros((len(datasets), datasets[0].basis.X.shape[1], max(1, *map(len, chosen.values()))))
    for pick, one in zip(picks, datasets, strict=True):
        pick[chosen[one], np.arange(len(chosen[one]))] = 1
        if not one.basis.defect:  # slopes are sparse in the columns as given, not in orthogonal ones
            pick[:] = one.basis.triangle @ pick
    return picks
