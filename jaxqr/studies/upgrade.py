"""Taking over a folder of format 1, which recorded too little of a user's code and data to be sure of them.

Its stored fits stand in for the missing record: they must follow from the code and data that are given now.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import checks, runner
from jaxqr.outcomes import check_loss
from jaxqr.studies import tiles
from jaxqr.studies.folder import Folder, Json
from jaxqr.studies.methods import Classical
from jaxqr.studies.scenario import Scenario
from jaxqr.studies.tiles import Worker

ROUNDING = 1e-6  # the relative difference that another processor may make
CHAIN_NOISE = 1.5  # two sound chains differ by a median of 0.7 standard errors; short ones understate their errors


def from_format_1(folder: Folder, manifest: Json, worker: Worker, asked: Json) -> str | None:
    """Bring the manifest to format 2 in place, or say how the data differ. `asked` is the study's own record."""
    study, stored, scenario = worker.study, manifest["study"], worker.study.scenarios[0]
    manifest |= {"format": 2, "code": {}}
    for method in manifest["methods"].values():
        settings = method["settings"]
        # The stored losses vouch for a table, but not for a generator's training rows
        users = settings.pop("values", None) is not None or "generator" in stored
        method["unchecked"] = users and folder.has_fits(method["token"])  # until a run that includes it
        if "censored" in stored.get("design", {}) and settings.get("moves") == "gibbs":
            settings["moves"] = "auto"  # which is what ran

    source = "generator" if study.generator else "data"
    if source not in stored or source not in asked:
        return None
    sums = stored[source].pop("values")
    stored[source] = asked[source] | stored[source]
    if stored != asked:
        return None  # the comparison of the records names the difference
    if scenario.from_seeds or not np.allclose(sums, _sums(scenario.as_given or scenario, study.tau), ROUNDING, 0):
        return f"{source} gives other values than before"
    if scenario.as_given:
        checks.warn(f"the fits in {folder.path} were standardised by wild values, so they are computed again")
        manifest["methods"] = {}
    for method in manifest["methods"].values():
        if record := folder.read_tile(method["token"], 0, 0):
            again = tiles.scored(worker.tile(0, np.arange(len(record["status"]))), record | {"sound": np.array(True)})
            if not all(_close(record[name], again[name]).all() for name in ("truth", "mad", "pinball")):
                return f"{source} gives other values than before"
    return None


def reproduces(worker: Worker, name: str, record: dict[str, np.ndarray]) -> bool:
    """Whether the method gives its first tile's estimates again: exactly, or for chains within Monte Carlo error."""
    [again] = worker.compute(0, name, [0], len(record["status"]))
    if "chain_mcse" in record:
        noise = np.hypot(record["chain_mcse"], again["chain_mcse"])
        return bool(np.nanmedian((abs(record["estimate"] - again["estimate"]) / noise)[noise > 0]) < CHAIN_NOISE)
    if isinstance(worker.study.methods[name], Classical):  # a solver may pick another of equally good solutions
        tile = worker.tile(0, np.arange(len(record["status"])))
        residuals = (tile.data.y - np.einsum("lnp,lp->ln", tile.data.X, fits["estimate"]) for fits in (record, again))
        return bool(_close(*(np.asarray(check_loss(r, tile.tau[:, None])).sum(1) for r in residuals)).all())
    return all(_close(record.get(key, np.nan), again.get(key, np.nan)).all() for key in ("estimate", "se"))


def _close(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    size = np.abs(np.nan_to_num(first, posinf=0, neginf=0)).mean()
    return np.isclose(first, second, rtol=ROUNDING, atol=ROUNDING * size, equal_nan=True)


def _sums(scenario: Scenario, levels: list[float]) -> np.ndarray:
    """What format 1 recorded of a generator or a table."""

    def sums(tau: Array) -> Array:
        data = scenario.generate(jax.random.key(0), tau, jnp.asarray(0), jnp.asarray(0.0))
        return jnp.array([jnp.nansum(jnp.abs(v).ravel() * jnp.sqrt(1 + jnp.arange(jnp.size(v)))) for v in data[:6]])

    return np.ravel(runner.call(jax.jit(jax.vmap(sums)), np.array(levels)))
