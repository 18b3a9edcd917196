"""A study's unit of work: one method on one tile of data sets, reduced to a record for each.

Lane k of a scenario is replication k // cells of cell k % cells. A data set depends only on the
seed, the scenario, the error law's name and the replication, so all methods see the same data.
"""

import zlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.kernels.summary import KEPT
from jaxqr.outcomes import check_loss
from jaxqr.studies.bayesian import Bayesian
from jaxqr.studies.measures import FAILED, OK, UNCONVERGED
from jaxqr.studies.processes import InThisProcess, Processes
from jaxqr.studies.scenario import Data, Fits, Scenario, Tile
from jaxqr.studies.study import Study

MOST_R_HAT = 1.1
TRACED_TERMS = 12
WORK_A_SECOND = 1e10  # on a core, in sweeps × rows × columns × (columns + 20) × lanes
CPU_TILE_SECONDS, GPU_TILE_SECONDS = 15, 5000  # of a core's work between checkpoints, at most
WIDEST_ON_A_CPU = 8  # times the width that suits it. A wider tile was meant for a GPU, and is computed in pieces
LEAST_NARROWING = 1.25  # each try compiles, and part of the memory does not shrink with the lanes

Record = dict[str, np.ndarray]  # lane first


class Worker:
    """Holds the study's compiled generators."""

    def __init__(self, study: Study, processes: Processes | None = None) -> None:
        self.study, self.processes, levels = study, processes or InThisProcess(), np.array(study.tau)
        self._draw = runner.program(jax.vmap(_draw, (None, None, None, 0, 0, 0, 0, 0)))
        quantiles = runner.program(lambda tau: jnp.concatenate([law.quantile(tau) for law in study.errors.values()]))
        self._quantiles = runner.call(quantiles, levels) if study.errors else 0 * levels
        self._widths = [width(study, scenario) for scenario in study.scenarios]  # that suit this device
        self._most_lanes: dict[tuple[int, str], int] = {}  # where a method's program has proved too large for it
        self._recent = runner.Recent[tuple[Data, Numeric, Numeric, Numeric]](2)  # the methods take each tile in turn

    def tile(self, scenario: int, lanes: np.ndarray, method: str = "") -> Tile:
        """The data sets of some lanes. Their arrays are read-only."""
        data, tau, seed, messages = self._recent.get(
            (scenario, lanes.tobytes()), lambda: self._generate(scenario, lanes)
        )
        study, traced = self.study, int((lanes < len(self.study.cells)).sum())
        seed = seed ^ np.uint32(_number(method))
        settings = study.warmup, study.draws, study.precision
        return Tile(study.scenarios[scenario], data, tau.copy(), seed, *settings, self.processes, messages, traced)

    def _generate(self, scenario: int, lanes: np.ndarray) -> tuple[Data, Numeric, Numeric, Numeric]:
        """With their levels, the seeds for their fits, and a plain generator's messages."""
        study = self.study
        replication, cell = np.divmod(lanes, len(study.cells))
        names, tau = (
            np.array([_number(error) for error, _ in study.cells])[cell],
            np.array(study.tau)[cell % len(study.tau)],
        )
        lane = replication, names, tau, cell // len(study.tau), self._quantiles[cell]
        generate, from_seeds = study.scenarios[scenario].generate, study.scenarios[scenario].from_seeds
        generate = generate if isinstance(generate, Partial) else Partial(generate)
        data, seed = runner.call(self._draw, study.seed, _number(study.scenarios[scenario].name), generate, *lane)
        data, messages = from_seeds(data, tau, self.processes) if from_seeds else (data, "")
        return data, tau, seed, messages

    def together(self, scenario: int, width: int) -> int:
        """How many stored tiles to compute at once. A GPU takes many of a CPU's."""
        return 1 if runner.on_cpu() else max(1, self._widths[scenario] // width)

    def compute(self, scenario: int, method: str, numbers: Sequence[int], width: int) -> list[Record]:
        """Some tiles, in rising order. Always whole ones, so that more replications never change those that exist."""
        lanes = np.add.outer(np.multiply(numbers, width), np.arange(width))
        whole = self._in_pieces(scenario, method, lanes.ravel())
        traced = np.cumsum((lanes < len(self.study.cells)).sum(1))
        parts = {k: np.split(v, traced if k == "trace" else len(numbers)) for k, v in whole.items()}
        return [{name: values[k] for name, values in parts.items()} for k in range(len(numbers))]

    def _in_pieces(self, scenario: int, method: str, lanes: np.ndarray) -> Record:
        """A piece that does not fit on the device is tried again, as much narrower as its program asks."""
        suited, pieces, done = self._widths[scenario], [], 0
        most = len(lanes) if runner.on_cpu() and len(lanes) <= WIDEST_ON_A_CPU * suited else suited
        while done < len(lanes):
            size = runner.equal_width(len(lanes), self._most_lanes.get((scenario, method), most))
            some = lanes[done : done + size]
            try:
                record = self._record(scenario, method, np.pad(some, (0, size - len(some)), "edge"))
            except runner.OutOfMemory as error:
                if size == 1:
                    raise
                self._most_lanes[scenario, method] = int(size / max(error.excess, LEAST_NARROWING))
                continue
            pieces.append({name: values[: len(some)] for name, values in record.items()})
            done += size
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _record(self, scenario: int, method: str, lanes: np.ndarray) -> Record:
        tile = self.tile(scenario, lanes, method)
        with np.errstate(all="ignore"):  # a failed fit is a row with a reason
            fits = self.study.methods[method].fit(tile)
            record = scored(tile, fits)
        if "trace" in fits:
            record["trace"] = fits["trace"][: tile.traced, :, :TRACED_TERMS].astype(np.float32)
        return record


def width(study: Study, scenario: Scenario) -> int:
    """Lanes in a tile: as many as suit the device, and few enough for frequent checkpoints."""
    rows, columns = scenario.rows, len(scenario.terms)
    doubles = (
        12 * rows * columns
        + 20 * min(rows, columns) ** 2
        + 2 * (KEPT + (study.design.test if study.design else rows)) * columns
    )
    lanes = study.replications * len(study.cells)
    seconds = CPU_TILE_SECONDS if runner.on_cpu() else GPU_TILE_SECONDS
    most = min(runner.tile_width(lanes, doubles), 2 ** max(0, int(np.log2(seconds / _chain_seconds(study, scenario)))))
    return most if runner.on_cpu() else runner.equal_width(lanes, most)


def cost(study: Study) -> runner.Cost:
    """That of its chains, beside which the rest is small."""
    methods = sum(isinstance(method, Bayesian) for method in study.methods.values())
    seconds = study.replications * len(study.cells) * sum(_chain_seconds(study, one) for one in study.scenarios)
    sweeps = len(study.scenarios) * (study.warmup + study.draws)
    return runner.Cost(methods * seconds, methods * sweeps, study.precision == "float64")


def _chain_seconds(study: Study, scenario: Scenario) -> float:
    rows, columns = scenario.rows, len(scenario.terms)
    return (study.warmup + study.draws) * rows * columns * (min(rows, columns) + 20) / WORK_A_SECOND


def _number(name: str) -> int:
    return zlib.crc32(name.encode())


def _draw(
    seed: Array, scenario: Array, generate: Partial, replication: Array, error: Array, tau: Array, *law: Array
) -> tuple[Data, Array]:
    key = jax.random.key(seed, impl="threefry2x32")
    for part in scenario, error, replication:
        key = jax.random.fold_in(key, part)
    key, chain = jax.random.split(key)
    return generate(key, tau, *law), jax.random.key_data(jax.random.fold_in(chain, (tau * 1e9).astype(int)))


def scored(tile: Tile, fits: Fits) -> Record:
    """The fits with their losses and status."""
    data, estimate = tile.data, fits["estimate"]
    mu = (data.X_test @ estimate[..., None])[..., 0]
    mad = np.abs(mu - (data.X_test @ data.beta[..., None])[..., 0]).mean(1)
    mu += fits.get("effects", 0)
    outcome, tau = tile.scenario.outcome, tile.tau[:, None]
    predicted = np.nan * mu if outcome.columns else outcome.predicted(mu, tau)  # test rows have no events or limits
    pinball = check_loss(data.y_test - predicted, tau).mean(1) * data.unit

    status = np.where(fits.get("r_hat", 0 * mad) > MOST_R_HAT, UNCONVERGED, OK)
    sound = fits["sound"] & (fits.get("message", "") == "")
    for reason, passed in zip(FAILED, (sound, np.isfinite(estimate).all(1), tile.usable), strict=True):
        status = np.where(passed, status, reason)
    record = {name: values for name, values in fits.items() if name not in ("sound", "effects", "trace")}
    record["message"] = np.where(tile.usable, fits.get("message", ""), tile.messages)
    if "lower" in fits:
        record.setdefault("selected", (fits["lower"] > 0) | (fits["upper"] < 0))
    return record | {"truth": data.beta, "mad": mad, "pinball": pinball, "status": status.astype(np.int8)}
