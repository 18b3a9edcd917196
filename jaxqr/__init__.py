"""Bayesian quantile regression in JAX. Each name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxqr import outcomes, priors, terms
    from jaxqr.checks import JaxqrWarning
    from jaxqr.classical.batch import rq_many
    from jaxqr.fitting.bayes import fit
    from jaxqr.fitting.classical import RqFit, rq
    from jaxqr.fitting.comparison import compare
    from jaxqr.fitting.result import Fit, load
    from jaxqr.fitting.tables import table
    from jaxqr.sampling import gibbs, sample
    from jaxqr.studies.bayesian import Bayes, Default
    from jaxqr.studies.replay import replay
    from jaxqr.studies.results import Results
    from jaxqr.studies.run import run_study
    from jaxqr.studies.study import Study

__version__ = "0.2.0"
__all__ = [
    "Bayes",
    "Default",
    "Fit",
    "JaxqrWarning",
    "Results",
    "RqFit",
    "Study",
    "compare",
    "fit",
    "gibbs",
    "load",
    "outcomes",
    "priors",
    "replay",
    "rq",
    "rq_many",
    "run_study",
    "sample",
    "table",
    "terms",
]

_HOMES = {
    "Bayes": "studies.bayesian",
    "Default": "studies.bayesian",
    "Fit": "fitting.result",
    "JaxqrWarning": "checks",
    "Results": "studies.results",
    "RqFit": "fitting.classical",
    "Study": "studies.study",
    "compare": "fitting.comparison",
    "fit": "fitting.bayes",
    "gibbs": "sampling",
    "load": "fitting.result",
    "replay": "studies.replay",
    "rq": "fitting.classical",
    "rq_many": "classical.batch",
    "run_study": "studies.run",
    "sample": "sampling",
    "table": "fitting.tables",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxqr.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxqr.{name}")
    raise AttributeError(f"module 'jaxqr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
