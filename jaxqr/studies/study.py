"""A study's definition, checked before any work starts. A file gives values only, so it cannot run code."""

import functools
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field, model_validator

from jaxqr import checks, files
from jaxqr.studies import content
from jaxqr.studies import methods as estimators
from jaxqr.studies.bayesian import Bayesian, chains
from jaxqr.studies.custom import Custom
from jaxqr.studies.laws import Law, Number, Strict
from jaxqr.studies.linear import Grid, Linear
from jaxqr.studies.measures import TITLES
from jaxqr.studies.scenario import Scenario
from jaxqr.studies.splits import Splits

MOST_FITS = 100_000_000


def _methods(value: object) -> dict[str, estimators.Method]:
    if isinstance(value, list | tuple):
        if not all(isinstance(name, str) for name in value) or len(set(value)) < len(value):
            raise ValueError("a list must hold distinct names; to name your own methods, use a table")
        value = {name: name for name in value}
    if not isinstance(value, dict):
        raise ValueError("must be a list of names, or a table")
    resolved = {}
    for name, method in value.items():
        try:
            resolved[name] = estimators.resolve(method)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from None
    return resolved


class Study(Strict):
    """Which data sets to make, and which methods to fit to them. The keys are those of a study file."""

    title: str = "Study"
    seed: int = Field(0, ge=0, lt=2**32)
    replications: int = Field(100, ge=2, le=1_000_000)
    tau: Grid[Annotated[Number, Field(gt=0, lt=1)]] = [0.5]
    methods: Annotated[dict[str, Any], BeforeValidator(_methods), Field(min_length=1, max_length=200)]
    draws: int = Field(4000, ge=40, le=10_000_000)
    warmup: int = Field(1000, ge=0, le=10_000_000)
    precision: Literal["float64", "float32"] = "float64"
    design: Linear | None = None
    generator: Annotated[Custom | None, BeforeValidator(lambda v: {"generate": v} if callable(v) else v)] = None
    data: Splits | None = None
    errors: dict[str, Law] = {}
    tables: list[str] = []

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**{k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in keys.items()})
        except pydantic.ValidationError as error:
            raise ValueError(_one_line(error)) from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(source is not None for source in (self.design, self.generator, self.data)) != 1:
            raise ValueError("design: give one of design, data and (from Python) generator")
        if bool(self.errors) != (self.design is not None):
            raise ValueError("errors: a design needs at least one error law, and other studies take none")
        self.tau = checks.levels(self.tau).tolist()
        for name in self.tables:
            checks.choice("tables: each", name, TITLES)
        fits = self.replications * len(self.cells) * len(self.methods)
        if fits * len(self.scenarios) > MOST_FITS:
            raise ValueError(f"replications: {fits * len(self.scenarios):,} fits exceed the limit of {MOST_FITS:,}")
        checks.memory(fits * sum(60 + 8 * len(s.terms) for s in self.scenarios), "replications: the results")
        for scenario in self.scenarios:
            for name, method in self.methods.items():
                if method in (estimators.NAMED["qr"], estimators.NAMED["rq"]) and len(scenario.terms) > scenario.rows:
                    raise ValueError(f"methods: {name} needs n ≥ p, and one scenario has {scenario.name}")
                if isinstance(method, Bayesian):
                    _check_method(name, method, scenario)
        return self

    @classmethod
    def read(cls, source: "Study | str | os.PathLike[str]") -> "Study":
        """A study from a TOML file, or a bundled one by its name."""
        if isinstance(source, Study):
            return source
        path = Path(source) if Path(source).is_file() else bundled().get(str(source))
        if path is None:
            raise FileNotFoundError(f"there is no study file {source}; the bundled studies are {', '.join(bundled())}")
        try:
            keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if isinstance(keys.get("data"), dict) and isinstance(keys["data"].get("file"), str):
                keys["data"]["file"] = str(path.resolve().parent / files.system_name(keys["data"]["file"]))
            return cls(**{"title": files.readable(path.stem)} | keys)
        except UnicodeError:
            raise ValueError(f"{path.name}: is not UTF-8 text") from None
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from None

    def replace(self, **changes: Any) -> "Study":
        """A checked copy with some keys changed. A list of methods may name this study's own."""
        if isinstance(names := changes.get("methods"), list):
            changes["methods"] = {name: self.methods.get(name, name) for name in names}
        return Study(**{key: getattr(self, key) for key in Study.model_fields} | changes) if changes else self

    def afresh(self) -> "Study":
        """A copy that reads its table and traces its user's code again, in case they were edited since."""
        methods = dict(self.methods)
        for name, method in methods.items():
            if isinstance(method, estimators.Estimator):
                methods[name] = estimators.Estimator(method.function)
            elif isinstance(method, Bayesian):
                spec = method.spec(self.scenarios[0])
                if any(map(content.is_own, (spec.prior, spec.outcome, *spec.terms))):
                    chains.forget()
        return self.replace(methods=methods)

    @functools.cached_property
    def scenarios(self) -> list[Scenario]:
        """The points of the design's grid."""
        source: Any = self.design or self.generator or self.data
        return list(source.scenarios(self.errors))

    @property
    def cells(self) -> list[tuple[str, float]]:
        """Each scenario's (error law, level) pairs."""
        return [(error, tau) for error in self.errors or [""] for tau in self.tau]


def _check_method(name: str, method: Bayesian, scenario: Scenario) -> None:
    try:
        spec = method.spec(scenario)
        for term in spec.unshrunk:
            checks.choice("unshrunk", term, scenario.terms)
        if spec.prior is None and len(scenario.terms) > scenario.rows:
            raise ValueError(f"it needs n ≥ p or a shrinkage prior, and one scenario has {scenario.name}")
    except (TypeError, ValueError) as error:
        raise ValueError(f"methods: {name}: {error}") from None


def bundled() -> dict[str, Path]:
    """The study files that come with the package, or with a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "experiments" if (package / "experiments").is_dir() else package.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _one_line(error: pydantic.ValidationError) -> str:
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in problem["loc"] if part != "" and not isinstance(part, int))
    if problem["type"] == "value_error":
        return ": ".join(filter(None, [key, str(problem["ctx"]["error"])]))
    given = f"{problem['msg'].removeprefix('Input ')}, not {str(problem['input'])[:40]!r}"
    return f"{key}: " + {"extra_forbidden": "is not a known key", "missing": "is required"}.get(problem["type"], given)
