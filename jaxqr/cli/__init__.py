"""The command line."""

import argparse
import contextlib
import csv
import errno
import re
import sys
from collections.abc import Sequence
from typing import Any

import jaxqr
from jaxqr.cli import console


def parser() -> argparse.ArgumentParser:
    """Every command and option. Building it imports nothing heavy, so that --help is instant."""
    top = argparse.ArgumentParser(prog="jaxqr", description="Fast Bayesian quantile regression.")
    top.add_argument("--version", action="version", version=jaxqr.__version__)
    commands = top.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="run or resume a study", allow_abbrev=False)
    run.add_argument("study", help="a TOML file, or a bundled study such as sparse")
    run.add_argument("--out", required=True, metavar="DIR", help="the folder for checkpoints and reports")
    run.add_argument("--methods", type=_names, metavar="A,B", help="only these methods")
    for name in "replications", "draws", "warmup", "seed":
        run.add_argument(f"--{name}", type=int, metavar="N", help="instead of the file's value")
    run.add_argument("--workers", type=int, metavar="N", help="threads (default: every core or GPU)")
    run.add_argument("--width", type=int, metavar="N", help="lanes in a tile, for a new folder")
    run.add_argument(
        "--slurm", type=_settings, metavar="jobs=4,KEY=VALUE", help="run on Slurm with these submitit parameters"
    )

    report = commands.add_parser("report", help="rebuild a study's reports without sampling")
    report.add_argument("folder")

    commands.add_parser("check", help="check the samplers on this device, and print a report for a bug")

    fit = commands.add_parser("fit", help="fit a formula to a data file", allow_abbrev=False)
    fit.add_argument("file", help="CSV, Excel, Stata, Parquet or Arrow")
    fit.add_argument("formula", help='such as "y ~ x + C(g)"')
    fit.add_argument("--tau", type=_numbers, default=[0.5], metavar="0.1,0.5", help="quantile levels (default: 0.5)")
    fit.add_argument("--prior", help="the Bayesian lasso, horseshoe, spike_and_slab, ... (default: weak)")
    fit.add_argument(
        "--normal", type=_normal, action="append", metavar="TERM=MEAN,SD", help="a normal prior; repeat for more terms"
    )
    fit.add_argument("--unshrunk", type=_names, metavar="A,B", help="terms that the prior leaves alone")
    fit.add_argument("--out", metavar="DIR", help="write summary.csv, fit.nc and plots there")
    fit.add_argument("--overwrite", action="store_true", help="replace a fit that is already in DIR")
    fit.add_argument("--cluster", type=_names, metavar="A[,B]", help="one or two columns that mark dependent rows")
    for name, meaning in ("weights", "row weights"), ("serial", "times, if nearby rows depend"), ("group", "groups"):
        fit.add_argument(f"--{name}", metavar="COLUMN", help=f"the column of {meaning}")
    for side in "lower", "upper":
        meaning = f"the response is censored at this {side} limit, a number or a column"
        fit.add_argument(f"--{side}", type=_limit, metavar="LIMIT", help=meaning)
    fit.add_argument("--event", metavar="COLUMN", help="the response is a survival time, seen where this column is 1")
    fit.add_argument("--count", action="store_true", help="the response is a count")
    fit.add_argument("--binary", action="store_true", help="the response is 0 or 1")
    for name in "chains", "draws", "warmup", "thin", "seed":
        fit.add_argument(f"--{name}", type=int, metavar="N", help="as in jaxqr.fit")
    _add_spelling(fit)
    _add_questions(commands)
    return top


def _add_spelling(command: argparse.ArgumentParser) -> None:
    command.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the file's decimal mark, . or ,")
    command.add_argument("--missing", type=_names, metavar="NA,-99", help="all that stands for a missing value")
    command.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    command.add_argument("--encoding", default="utf-8-sig", help="the file's encoding (default: UTF-8)")


def _add_questions(commands: Any) -> None:
    """The commands that read a saved fit. Each option is declared once, with the commands that take it."""
    purposes = {
        "table": "set saved fits side by side",
        "test": "test a saved fit's terms jointly",
        "effects": "average marginal effects of a saved fit",
        "predict": "quantiles, centiles or simulated responses for a file's rows",
        "plot": "draw a saved fit",
    }
    made = {name: commands.add_parser(name, help=text, allow_abbrev=False) for name, text in purposes.items()}

    def add(owners: str, name: str, meaning: str, **options: Any) -> None:
        for owner in owners.split():
            made[owner].add_argument(name, help=meaning, **options)

    every, flag = " ".join(made), {"action": "store_true"}
    add("table", "fits", "folders from fit --out, or saved fits", nargs="+", metavar="FIT")
    add("test effects predict plot", "fit", "a folder from fit --out, or a saved fit")
    add("predict", "data", "a file of new rows")
    add("plot", "kind", "what to draw", choices=["coefficients", "quantiles", "effects", "calibration", "smooths"])
    add("table test effects predict", "--out", "write there; the suffix gives the format", metavar="FILE")
    add("plot", "--out", "a .png, .pdf or .svg file", metavar="FILE", required=True)
    add(every, "--overwrite", "replace that file", **flag)
    add(every, "--trust", "open a fit whose formula runs code", **flag)
    add("table", "--names", "a heading for each fit", type=_names, metavar="A,B")
    add("table test plot", "--terms", "only these terms", type=_names, metavar="A,B")
    add("test", "--null", "at every level (default: zero)", choices=["zero", "constant"])
    add("effects plot", "--x", "the columns whose effects are wanted, or the one to draw against", type=_names)
    add("effects plot", "--by", "columns of subgroups", type=_names, metavar="A[,B]")
    add("effects plot", "--at", "values for every row; repeatable", type=_pair, action="append", metavar="COLUMN=1,2")
    add("effects plot", "--between", "two values of x to compare", type=_names, metavar="A,B")
    add("effects plot", "--data", "rows to use in place of the fitted ones", metavar="FILE")
    add("effects predict plot", "--back-transform", "on the scale of y, where the response is log(y)", **flag)
    add("effects predict plot", "--simultaneous", "intervals that hold all at once", **flag)
    add("table effects predict plot", "--level", "of the intervals (default: 0.95)", type=float)
    add("table effects plot", "--label", "repeatable", type=_pair, action="append", metavar="NAME=TEXT")
    add("table effects", "--format", "of the table", choices=["text", "markdown", "latex", "html"])
    add("table effects", "--tau", "only these levels", type=_numbers, metavar="0.1,0.5")
    add("table effects predict", "--intervals", "show intervals", **flag)
    add("table effects", "--stars", "mark small p-values", **flag)
    add("table effects", "--digits", "decimals", type=int, metavar="N")
    add("table effects", "--caption", "a title", metavar="TEXT")
    add("predict", "--cdf", "give the centile of each row's response", **flag)
    add("predict", "--simulate", "give so many predictive draws", type=int, metavar="N")
    add("predict", "--seed", "for those draws", type=int, metavar="N")
    add("predict", "--keep", "columns to copy, such as an identifier", type=_names, metavar="A,B")
    for name in "effects", "predict", "plot":
        _add_spelling(made[name])


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one line and status 2."""
    console.print_any_text()
    arguments = parser().parse_args(argv)
    try:
        from jaxqr.cli import commands, questions

        with console.plain_warnings():
            print(getattr(questions if "trust" in arguments else commands, arguments.command)(arguments))
    except KeyboardInterrupt:
        print("\nstopped" + "; the same command resumes" * (arguments.command == "run"), file=sys.stderr)
        return 130
    except (ValueError, TypeError, OSError, ImportError, ArithmeticError, MemoryError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        message = "the disk is full; finished work is kept, so free some space and run this again" if full else error
        print(f"jaxqr: error: {' '.join(str(message).split())}", file=sys.stderr)
        return 2
    return 0


def _names(text: str) -> list[str]:
    """As in a CSV file, double quotes keep a comma within a name."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) or [""]]


def _limit(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _pair(text: str) -> tuple[str, str]:
    """The first = that has no space before it parts them, so that "sex = F=Girls" names a value."""
    if not (found := re.fullmatch(r"(.*?\S)=(.+)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"give a name, = and its value, such as age=40, not {text!r}")
    return found[1], found[2]


def _normal(text: str) -> tuple[str, list[float]]:
    term, _, numbers = text.rpartition("=")
    with contextlib.suppress(argparse.ArgumentTypeError):
        if term and len(pair := _numbers(numbers)) == 2:
            return term.strip(), pair
    raise argparse.ArgumentTypeError(f"give a term, its mean and its sd, such as income=0.5,0.02, not {text!r}")


def _numbers(text: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers such as 0.1,0.5,0.9, not {text!r}") from None


def _settings(text: str) -> dict[str, Any]:
    pairs = [item.partition("=") for item in _names(text)]
    if not all(value for _, _, value in pairs):
        raise argparse.ArgumentTypeError(f"give settings such as jobs=4,timeout_min=60, not {text!r}")
    return {key: int(value) if value.isdecimal() else value for key, _, value in pairs}
