"""What each command does. Each returns the text to print."""

import codecs
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

import jaxqr
from jaxqr import checks, files, outcomes, priors
from jaxqr.data import csvfile, formulas


def keep_compiled_programs() -> None:
    """Use JAX's persistent cache, so that a second run starts sooner. JAX's own settings come first."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxqr"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def run(arguments: Namespace) -> str:
    """Run or resume a study."""
    changes = _given(arguments, "replications", "methods", "draws", "warmup", "seed")
    study = jaxqr.Study.read(arguments.study).replace(**changes)
    results = jaxqr.run_study(study, arguments.out, **_given(arguments, "workers", "width", "slurm"))
    return f"{results}\nReports are in {arguments.out}"


def report(arguments: Namespace) -> str:
    """Rebuild a study's reports."""
    results = jaxqr.Results(arguments.folder)
    results.write()
    return f"{results}\nReports are in {arguments.folder}"


def fit(arguments: Namespace) -> str:
    """Fit a CSV file."""
    roles = _given(arguments, "weights", "cluster", "group")
    options = roles | _given(arguments, "unshrunk", "chains", "draws", "warmup", "thin", "seed")
    if arguments.prior:
        checks.choice("--prior", name := arguments.prior.replace("-", "_"), priors.BY_NAME)
        options["prior"] = priors.BY_NAME[name]()
    if limits := _given(arguments, "lower", "upper"):
        options["outcome"] = outcomes.Censored(**limits)
    if arguments.binary:
        if limits:
            raise ValueError("--binary cannot be combined with --lower or --upper")
        options["outcome"] = outcomes.Binary()
    try:
        codecs.lookup(arguments.encoding)
    except LookupError:
        raise ValueError(f"--encoding {arguments.encoding!r} is not known; try cp1252 or utf-16") from None
    out = arguments.out and Path(arguments.out)
    if out and not arguments.overwrite:
        for name in "fit.nc", "summary.csv", "coefficients.png":
            if (out / name).exists():
                raise ValueError(f"{out / name} exists: choose another folder, or add --overwrite")

    wanted = [*formulas.names_in(arguments.formula), *roles.values()]
    table = csvfile.read(arguments.file, wanted, arguments.decimal, arguments.encoding)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    result = jaxqr.fit(arguments.formula, table, arguments.tau, **options)
    if out:
        result.save(out / "fit.nc")
        files.write_csv(out / "summary.csv", result.summary().reset_index())
        with files.atomic(out / "coefficients.png") as temporary:
            result.plot().savefig(temporary, format="png", dpi=130)
    return repr(result)


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
