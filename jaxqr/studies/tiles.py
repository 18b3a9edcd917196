"""A study's unit of work: one method on one tile of data sets, reduced to a record for each.

Lane k of a scenario is replication k // cells of cell k % cells. A data set depends only on the
seed, the scenario, the error law's name and the replication, so all methods see the same data.
"""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.kernels.summary import KEPT
from jaxqr.outcomes import check_loss
from jaxqr.studies.measures import FAILED, OK, UNCONVERGED
from jaxqr.studies.processes import InThisProcess, Processes
from jaxqr.studies.scenario import Data, Fits, Scenario, Tile
from jaxqr.studies.study import Study

MOST_R_HAT = 1.1
TRACED_TERMS = 12
TILE_WORK = 1.5e11  # sweeps × rows × columns × (columns + 20) × lanes: roughly 15 seconds on a core


class Worker:
    """Holds the study's compiled generators."""

    def __init__(self, study: Study, processes: Processes | None = None) -> None:
        self.study, self.processes, levels = study, processes or InThisProcess(), np.array(study.tau)
        self._generators = [runner.program(jax.vmap(functools.partial(_draw, study.seed, s))) for s in study.scenarios]
        quantiles = jax.jit(lambda tau: jnp.concatenate([law.quantile(tau) for law in study.errors.values()]))
        self._quantiles = runner.call(quantiles, levels) if study.errors else 0 * levels
        self._recent = functools.lru_cache(2)(self._generate)  # the methods take each tile in turn

    def tile(self, scenario: int, lanes: np.ndarray, method: str = "") -> Tile:
        """The data sets of some lanes. Their arrays are read-only."""
        study, (data, tau, seed, messages) = self.study, self._recent(scenario, tuple(lanes.tolist()))
        seed = seed ^ np.uint32(_number(method))
        settings = study.warmup, study.draws, study.precision
        return Tile(study.scenarios[scenario], data, tau.copy(), seed, *settings, self.processes, messages)

    def _generate(self, scenario: int, lanes: tuple[int, ...]) -> tuple[Data, Numeric, Numeric, Numeric]:
        """With their levels, the seeds for their fits, and a plain generator's messages."""
        study = self.study
        replication, cell = np.divmod(lanes, len(study.cells))
        names, tau = (
            np.array([_number(error) for error, _ in study.cells])[cell],
            np.array(study.tau)[cell % len(study.tau)],
        )
        lane = replication, names, tau, cell // len(study.tau), self._quantiles[cell]
        data, seed = runner.call(self._generators[scenario], *lane)
        from_seeds = study.scenarios[scenario].from_seeds
        data, messages = from_seeds(data, tau, self.processes) if from_seeds else (data, "")
        return data, tau, seed, messages

    def compute(self, scenario: int, method: str, number: int, width: int) -> dict[str, np.ndarray]:
        """Always a whole tile, so that more replications never change the lanes that exist."""
        lanes = np.arange(number * width, (number + 1) * width)
        tile = self.tile(scenario, lanes, method)
        with np.errstate(all="ignore"):  # a failed fit is a row with a reason
            fits = self.study.methods[method].fit(tile)
            record = scored(tile, fits)
        if "trace" in fits:
            record["trace"] = fits["trace"][lanes < len(self.study.cells), :, :TRACED_TERMS].astype(np.float32)
        return record


def width(study: Study, scenario: Scenario) -> int:
    """Lanes in a tile: on a GPU all that fit; on a CPU few enough for its cache and for frequent checkpoints."""
    rows, columns = scenario.rows, len(scenario.terms)
    doubles = (
        12 * rows * columns
        + 20 * min(rows, columns) ** 2
        + 2 * (KEPT + (study.design.test if study.design else rows)) * columns
    )
    lanes = runner.tile_width(study.replications * len(study.cells), doubles)
    work = (study.warmup + study.draws) * rows * columns * (min(rows, columns) + 20)
    return min(lanes, 2 ** max(0, int(np.log2(TILE_WORK / work)))) if runner.on_cpu() else lanes


def _number(name: str) -> int:
    return zlib.crc32(name.encode())


def _draw(
    seed: int, scenario: Scenario, replication: Array, error: Array, tau: Array, *law: Array
) -> tuple[Data, Array]:
    key = jax.random.key(seed, impl="threefry2x32")
    for part in _number(scenario.name), error, replication:
        key = jax.random.fold_in(key, part)
    key, chain = jax.random.split(key)
    return scenario.generate(key, tau, *law), jax.random.key_data(jax.random.fold_in(chain, (tau * 1e9).astype(int)))


def scored(tile: Tile, fits: Fits) -> dict[str, np.ndarray]:
    """The fits with their losses and status."""
    data, estimate = tile.data, fits["estimate"]
    mu = (data.X_test @ estimate[..., None])[..., 0]
    mad = np.abs(mu - (data.X_test @ data.beta[..., None])[..., 0]).mean(1)
    mu += fits.get("effects", 0)
    pinball = check_loss(data.y_test - tile.scenario.outcome.quantile(mu), tile.tau[:, None]).mean(1) * data.unit

    status = np.where(fits.get("r_hat", 0 * mad) > MOST_R_HAT, UNCONVERGED, OK)
    sound = fits["sound"] & (fits.get("message", "") == "")
    for reason, passed in zip(FAILED, (sound, np.isfinite(estimate).all(1), tile.usable), strict=True):
        status = np.where(passed, status, reason)
    record = {name: values for name, values in fits.items() if name not in ("sound", "effects", "trace")}
    record["message"] = np.where(tile.usable, fits.get("message", ""), tile.messages)
    if "lower" in fits:
        record.setdefault("selected", (fits["lower"] > 0) | (fits["upper"] < 0))
    return record | {"truth": data.beta, "mad": mad, "pinball": pinball, "status": status.astype(np.int8)}
