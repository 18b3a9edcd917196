"""What a fit reports of its smooths: their flexibility, their curves, and doubts about them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxqr import checks
from jaxqr.core.axes import Draws
from jaxqr.data.design import Design
from jaxqr.fitting import inputs, intervals
from jaxqr.fitting.settings import Chosen, Settings
from jaxqr.plan.build import Plan
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.smooths import filling
from jaxqr.terms import Smooth, Term, margins

POINTS = {1: 200, 2: 40}  # along each side of a curve's or a surface's grid
FINER, FEWEST_BEYOND = 3, 3  # bins for each of k values, if they then hold so many rows beyond the quantile
DOUBTFUL, SURE = 1e-2, 1e-5  # chances of a pattern in the residuals, with and without most of the freedom in use
PERFECT = 1e-6  # residuals, in working units, whose signs are rounding error
MOST_IN_USE = 0.8  # of a smooth's columns


def among(terms: Sequence[Term]) -> list[Smooth]:
    """The terms that are smooths."""
    return [term for term in terms if isinstance(term, Smooth)]


def named(settings: Settings, names: str | Sequence[str] | None) -> list[Smooth]:
    """Those with these names, or all. `s(x):g` stands for the curve of each category."""
    if not (smooths := among(settings.terms)):
        raise ValueError("this fit has no smooths: write s(x) in the formula")
    positions = {smooth.name: [number] for number, smooth in enumerate(smooths)}
    for number, smooth in enumerate(smooths):
        if smooth.times and smooth.times.endswith("]"):
            positions.setdefault(smooth.name.rpartition("[")[0], []).append(number)
    return smooths if names is None else [smooths[k] for k in checks.columns("smooth", names, positions)]


def table(settings: Settings, draws: Draws, chosen: Sequence[Chosen] | None) -> pd.DataFrame:
    """Each smooth's effective degrees of freedom at each level, and the most that its k allows."""
    rows = {}
    for t, tau in enumerate(settings.levels):
        for number, smooth in enumerate(named(settings, None)):
            effects = draws[f"{smooth.name}_effect"][:, :, t]
            if (sd := draws.get(f"{smooth.name}_sd")) is None:
                assert chosen is not None
                freedom = chosen[t].freedom[number]
            else:  # the share of each effect's prior variance that the data have removed
                freedom = (1 - ((effects - effects.mean((0, 1))) / sd[:, :, t, None]) ** 2).mean((0, 1)).sum().clip(0)
            rows[tau, smooth.name] = freedom, effects.shape[-1]
    index = pd.MultiIndex.from_tuples(rows, names=["tau", "smooth"])
    return pd.DataFrame(list(rows.values()), index, ["edf", "most"])


def places(design: Design, smooth: Smooth) -> list[np.ndarray]:
    """Each variable's values, in the rows that the smooth applies to."""
    fitted = inputs.table(design, smooth)
    return [fitted[name][smooth.counted(fitted)] for name in smooth.of]


def curve(
    design: Design, levels: np.ndarray, draws: Draws, smooth: Smooth, level: float, simultaneous: bool
) -> pd.DataFrame:
    """A smooth alone on a grid over its rows, as if whatever multiplies it were one."""
    fitted, sides = inputs.table(design, smooth), places(design, smooth)
    axes = [np.linspace(side.min(), side.max(), POINTS[len(sides)]) for side in sides]
    grid = dict(zip(smooth.of, (values.ravel() for values in np.meshgrid(*axes, indexing="ij")), strict=True))
    ones = {smooth.times: np.ones(len(grid[smooth.of[0]]))} if smooth.times else {}
    columns, effects, parts = smooth.columns(ones | grid, fitted), draws[f"{smooth.name}_effect"], []
    for t in range(len(levels)):
        values = (columns.values @ effects[:, :, t].reshape(-1, effects.shape[-1]).T).T  # each point's draws together
        found = intervals.described(values, checks.share("level", level))
        if simultaneous:
            reach = np.quantile((np.abs(values - found.estimate) / found.se).max(1), level) * found.se
            found = found._replace(lower=found.estimate - reach, upper=found.estimate + reach)
        parts.append(pd.DataFrame(found._asdict(), pd.MultiIndex.from_arrays(list(grid.values()), names=list(grid))))
    return pd.concat(parts, keys=levels, names=["tau"])


def doubt_sizes(design: Design, dataset: Dataset, settings: Settings, means: Draws, plans: Sequence[Plan]) -> None:
    """Warn of a smooth whose residuals, at the level nearest the median, follow a pattern finer than its k allows."""
    t = int(np.abs(settings.levels - 0.5).argmin())
    if (learnt := plans[t].smooths) is None:
        return
    tau, outcome, mu = settings.levels[t], dataset.outcome, dataset.fitted(means)[t]
    if filling.lumps(dataset.problem).any() or np.abs(dataset.y - mu).max() < PERFECT * dataset.units.size:
        return
    y = dataset.y + (0 if dataset.problem.jitter is None else dataset.units.size * dataset.problem.jitter)
    plain = learnt.plain and not dataset.dependence  # otherwise a pattern may have other causes
    for smooth, freedom, columns in zip(among(settings.terms), learnt.freedom, learnt.terms, strict=True):
        fitted, busy = inputs.table(design, smooth), freedom > MOST_IN_USE * columns.values.shape[1]
        rows = smooth.counted(fitted) & outcome.informative(mu)
        sides = [fitted[name][rows] % smooth.period if smooth.period else fitted[name][rows] for name in smooth.of]
        if all(len(margins.distinct_values(x, smooth.period)) <= k for x, k in zip(sides, smooth.sizes, strict=True)):
            continue
        most = (rows.sum() * min(tau, 1 - tau) / FEWEST_BEYOND) ** (1 / len(sides))
        counts = [max(int(min(FINER * k, most)), 1) for k in smooth.sizes]
        if _chance(sides, counts, (y < mu)[rows], freedom) < (DOUBTFUL if busy else SURE * plain):
            checks.warn(
                f"k may be too small for {smooth.name}: it uses {freedom:.1f} of its {columns.values.shape[1]} degrees "
                f"of freedom, and the residuals still follow {' and '.join(smooth.of)}. Try k={2 * max(smooth.sizes)}"
                f"{' or no monotone' * bool(smooth.monotone)}, or give cluster= or serial= if nearby rows are dependent"
            )


def _chance(sides: list[np.ndarray], counts: list[int], below: np.ndarray, freedom: float) -> float:
    """That the shares of rows below the fit differ so much between bins."""
    edges = [np.quantile(x, np.arange(1, count) / count) for x, count in zip(sides, counts, strict=True)]
    bins = np.ravel_multi_index(tuple(map(np.searchsorted, edges, sides)), counts)
    sizes, share = np.bincount(bins), below.mean()
    spare = np.count_nonzero(sizes) - 1 - freedom / 2  # the fit draws the bins' shares together, but not fully
    if spare < 1 or not 0 < share < 1:
        return 1.0
    return float(chdtrc(spare, (np.bincount(bins, below - share) ** 2 / sizes.clip(1)).sum() / (share * (1 - share))))
