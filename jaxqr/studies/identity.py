"""What makes two studies the same one, as JSON, and the first difference between two."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxqr import checks
from jaxqr.sampling import sample
from jaxqr.studies import content, own
from jaxqr.studies.bayesian import Bayes, Bayesian
from jaxqr.studies.estimator import Estimator
from jaxqr.studies.folder import Json
from jaxqr.studies.laws import Law
from jaxqr.studies.study import Study

FREE = {"title", "replications", "methods", "tables"}  # these may change between runs on one folder


def of_study(study: Study) -> Json:
    """Everything that the stored figures depend on, apart from the methods."""
    keys = study.model_dump(exclude={*FREE, "generator", "data"}, exclude_none=True)
    keys["error_order"] = list(study.errors)
    if study.design is not None:
        keys["design"]["beta_order"] = list(study.design.beta)
    else:
        scenario = study.scenarios[0]
        facts = scenario.labels | {"intercept": scenario.intercept} | dict(scenario.content)
        keys["generator" if study.generator else "data"] = facts
    return dict(plain(keys))


def of_method(study: Study, name: str) -> Json:
    """A method's settings."""
    method = study.methods[name]
    if isinstance(method, Bayes):
        return dict(plain(method)) | {"class": "Bayes", "moves": method.options(study.scenarios[0])["moves"]}
    return {"class": "Estimator"} if isinstance(method, Estimator) else dict(plain(method))


def of_code(study: Study) -> dict[str, content.Code]:
    """A record of each piece of the user's own code, under its key in the study."""

    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float64)

    key, found = jax.random.key(0, impl="threefry2x32"), {}
    if study.generator:
        scenario = study.scenarios[0]
        programs = [] if scenario.from_seeds else [content.traced(scenario.generate, (key, floats()))]
        found["generator"] = content.of_code(study.generator.generate, programs)
        if content.is_own(scenario.outcome):
            found["generator.outcome"] = content.of_code(scenario.outcome)
    for name, law in study.errors.items():
        if objects := [part.dist for part in (law, *law.mixture) if not isinstance(part.dist, str | None)]:
            found[f"errors.{name}"] = content.of_code(
                objects, [content.traced(functools.partial(_use_law, law), (key, floats()))]
            )
    sizes = sorted({(scenario.rows, len(scenario.terms)) for scenario in study.scenarios})
    calls: list[tuple[object, ...]] = [(key, floats(rows, columns), floats(rows), floats()) for rows, columns in sizes]
    for name, method in study.methods.items():
        if isinstance(method, Estimator):
            traceable = all(map(method.is_traceable, study.scenarios))
            programs = [content.traced(own.keyed(method.function, 3), call) for call in calls if traceable]
            found[f"methods.{name}"] = content.of_code(method.function, programs)
        elif isinstance(method, Bayesian):
            if content.is_own(method.prior):
                chain = functools.partial(sample, prior=method.prior, unshrunk=int(study.scenarios[0].intercept))
                found[f"methods.{name}"] = content.of_code(method.prior, [content.traced(chain, c) for c in calls])
            if terms := [term for term in method.spec(study.scenarios[0]).terms if content.is_own(term)]:
                found[f"methods.{name}.terms"] = content.of_code(terms)
    return found


def _use_law(law: Law, key: jax.Array, tau: jax.Array) -> tuple[jax.Array, jax.Array]:
    return law.draw(key, 2), law.quantile(tau)


def plain(value: object) -> Any:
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


def difference(stored: object, asked: object, key: str = "") -> str | None:
    """Where the two first differ, in words."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        found = (difference(stored.get(k), asked.get(k), f"{key}.{k}".strip(".")) for k in stored | asked)
        return next(filter(None, found), None)
    if key.startswith("data.columns.") and stored and asked:
        return None if stored == asked else f"data gives other values in column {key.split('.', 2)[2]!r}"
    return None if stored == asked else f"{key} was {_short(stored)} and is now {_short(asked)}"


def _short(value: object) -> str:
    return "absent" if value is None else f"[{checks.listed(value, 12)}]" if isinstance(value, list) else str(value)
