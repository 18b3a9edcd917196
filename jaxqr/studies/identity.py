"""What makes two studies the same one, as JSON, and the first difference between two."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxqr import checks, priors, runner
from jaxqr.sampling import sample
from jaxqr.studies.methods import Bayes, Estimator
from jaxqr.studies.scenario import probe
from jaxqr.studies.study import Study
from jaxqr.studies.tiles import Worker

FREE = {"title", "replications", "methods", "tables"}  # these may change between runs on one folder


def of_study(study: Study) -> dict[str, Any]:
    """Everything that the stored figures depend on, apart from the methods."""
    keys = study.model_dump(exclude={*FREE, "generator", "data"}, exclude_none=True)
    keys["error_order"] = list(study.errors)
    if study.design is not None:
        keys["design"]["beta_order"] = list(study.design.beta)
    else:  # code and tables are known by what they give
        scenario = study.scenarios[0]
        facts = scenario.labels | {"intercept": scenario.intercept, "values": probe(scenario, study.tau)}
        keys["generator" if study.generator else "data"] = facts
    return dict(plain(keys))


def of_method(worker: Worker, name: str) -> dict[str, Any]:
    """A method's settings, and for a user's code the figures that it gives on a fixed input."""
    method = worker.study.methods[name]
    if isinstance(method, Estimator):
        fits = method.fit(worker.tile(0, np.arange(len(worker.study.tau))))
        return {"class": "Estimator", "values": plain(np.nan_to_num([np.abs(v).sum() for v in fits.values()]))}
    keys = plain(method)
    if isinstance(method, Bayes) and type(method.prior) not in priors.BY_NAME.values():
        X = np.random.default_rng(0).normal(size=(8, 3))
        run = jax.jit(lambda: sample(jax.random.key(0), X, X.sum(1), 0.5, method.prior, draws=1, warmup=8).beta)
        keys["values"] = plain(np.nan_to_num(runner.call(run)[0]))
    return dict(keys)


def plain(value: Any) -> Any:
    """Nested dicts, lists, numbers and text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {"class": type(value).__name__} | plain(vars(value))
    if hasattr(value, "arg_constraints"):  # a NumPyro distribution
        return {"class": type(value).__name__, "parameters": plain(jax.tree.leaves(value))}
    return value if value is None or isinstance(value, str) else np.asarray(value).tolist()


def difference(stored: Any, asked: Any, key: str = "") -> str | None:
    """Where the two first differ, in words."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        found = (difference(stored.get(k), asked.get(k), f"{key}.{k}".strip(".")) for k in stored | asked)
        return next(filter(None, found), None)
    if key.endswith(".values") and np.shape(stored) == np.shape(asked):  # computed, so rounding may differ
        same = np.allclose(stored, asked, rtol=1e-7, atol=0)
        return None if same else f"{key.removesuffix('.values')} gives other values than before"
    return None if stored == asked else f"{key} was {_short(stored)} and is now {_short(asked)}"


def _short(value: Any) -> str:
    return "absent" if value is None else f"[{checks.listed(value, 12)}]" if isinstance(value, list) else str(value)
