"""What each command does. Each returns the text to print."""

import codecs
import functools
from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import jaxqr
from jaxqr import checks, files, outcomes, priors
from jaxqr.data import datafile, formulas

FIT_FILES = "fit.nc", "summary.csv", "coefficients.png", "smooths.png"


def run(arguments: Namespace) -> str:
    """Run or resume a study."""
    changes = given(arguments, "replications", "methods", "draws", "warmup", "seed")
    study = jaxqr.Study.read(arguments.study).replace(**changes)
    results = jaxqr.run_study(study, arguments.out, **given(arguments, "workers", "width", "slurm"))
    return f"{results}\nReports are in {arguments.out}"


def report(arguments: Namespace) -> str:
    """Rebuild a study's reports."""
    results = jaxqr.Results(arguments.folder)
    results.write()
    return f"{results}\nReports are in {arguments.folder}"


def check(_: Namespace) -> str:
    """Check this installation."""
    from jaxqr.cli.check import run

    return run()


def fit(arguments: Namespace) -> str:
    """Fit a data file."""
    numeric, labelled = given(arguments, "weights", "serial"), given(arguments, "cluster", "group")
    options = numeric | labelled | given(arguments, "unshrunk", "chains", "draws", "warmup", "thin", "seed")
    options["prior"] = _prior(arguments)
    options["outcome"] = outcome = _outcome(arguments)
    out = arguments.out and Path(arguments.out)
    if out and not arguments.overwrite:
        for name in FIT_FILES:
            if (out / name).exists():
                raise ValueError(f"{out / name} exists: choose another folder, or add --overwrite")

    formula = files.readable(arguments.formula)
    columns = dict.fromkeys(filter(None, [*labelled.get("cluster", []), labelled.get("group")]), True)
    columns |= formulas.columns_in(formula) | dict.fromkeys([*numeric.values(), *outcome.columns.values()], False)
    table = read(arguments, arguments.file, columns)
    if out:
        files.prepare(out, *FIT_FILES)
    result = jaxqr.fit(formula, table, arguments.tau, **options)
    if out:
        result.save(out / "fit.nc")
        files.write_csv(out / "summary.csv", result.summary().reset_index())
        figures = {"coefficients.png": result.plot()}
        if result.design.smooths:
            figures["smooths.png"] = result.plot_smooths()
        for name, figure in figures.items():
            with files.atomic(out / name) as temporary:
                figure.savefig(temporary, format="png", dpi=130)
    return repr(result)


def read(arguments: Namespace, path: str, columns: Mapping[str, bool]) -> pd.DataFrame:
    """A data file that holds these columns, each of which is said to be only a label, or not."""
    try:
        codecs.lookup(arguments.encoding)
    except LookupError:
        raise ValueError(f"--encoding {arguments.encoding!r} is not known; try cp1252 or utf-16") from None
    labels = [name for name, is_label in columns.items() if is_label]
    return datafile.read(path, columns, labels, **given(arguments, "decimal", "encoding", "missing", "sheet"))


def _outcome(arguments: Namespace) -> outcomes.Continuous:
    limits = given(arguments, "lower", "upper")
    kinds: dict[str, Callable[[], outcomes.Continuous]] = {}
    if arguments.binary:
        kinds["--binary"] = outcomes.Binary
    if arguments.count:
        kinds["--count"] = outcomes.Count
    if arguments.event is not None:
        kinds["--event"] = functools.partial(outcomes.Survival, **given(arguments, "event"))
    if limits:
        kinds["--lower or --upper"] = functools.partial(outcomes.Censored, **limits)
    if len(kinds) > 1:
        raise ValueError("{} cannot be combined with {}".format(*kinds))
    return next(iter(kinds.values()), outcomes.Continuous)()


def _prior(arguments: Namespace) -> priors.Prior | None:
    if arguments.normal:
        if arguments.prior not in (None, "normal"):
            raise ValueError(f"--normal cannot be combined with --prior {arguments.prior}")
        stated = {files.readable(term): pair for term, pair in arguments.normal}
        if len(stated) < len(arguments.normal):
            raise ValueError("--normal names a term twice")
        return priors.Normal(stated)
    if not arguments.prior:
        return None
    checks.choice("--prior", name := arguments.prior.replace("-", "_"), priors.BY_NAME)
    return priors.BY_NAME[name]()


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that the user gave. None of them is a path, so their text is decoded."""

    def decoded(value: object) -> object:
        if isinstance(value, list | tuple):
            return [decoded(item) for item in value]
        return files.readable(value) if isinstance(value, str) else value

    return {name: decoded(getattr(arguments, name)) for name in names if getattr(arguments, name) is not None}
