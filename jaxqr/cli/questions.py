"""The commands that read a saved fit. Each returns the text to print."""

import csv
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import jaxqr
from jaxqr import checks, files
from jaxqr.cli.commands import given, read
from jaxqr.data import frames

PICTURES = ".png", ".pdf", ".svg"
PLOT_OPTIONS = {
    "coefficients": {"terms", "simultaneous"},
    "quantiles": {"x", "by", "at", "back_transform", "simultaneous"},
    "effects": {"x", "by", "at", "between", "data", "back_transform", "simultaneous"},
    "calibration": {"by", "data"},
    "smooths": {"terms", "simultaneous"},
}


def table(arguments: Namespace) -> str:
    """Set fits side by side."""
    _check_out(arguments)
    fits: Any = [_load(path, arguments) for path in arguments.fits]
    if names := given(arguments, "names").get("names"):
        if len(set(names)) != len(fits) or len(names) != len(fits):
            raise ValueError(f"--names must give a different name to each of the {len(fits)} fits")
        fits = dict(zip(names, fits, strict=True))
    if _suffix(arguments) == ".csv":
        raise ValueError("a table is text, Markdown, LaTeX or HTML: each fit's folder has its summary.csv")
    return _typeset(fits, arguments, **given(arguments, "terms", "level"))


def test(arguments: Namespace) -> str:
    """Test terms jointly."""
    _check_out(arguments, ".csv")
    found = _load(arguments.fit, arguments).test(**given(arguments, "terms", "null"))
    text = found.to_string(formatters={"statistic": "{:.2f}".format, "p_value": "{:.2g}".format})
    return _written(found.reset_index(), arguments, f"Null: {found.attrs['null']}\n{text}")


def effects(arguments: Namespace) -> str:
    """Average marginal effects."""
    _check_out(arguments)
    fit = _load(arguments.fit, arguments)
    found = fit.effects(**_options(fit, arguments, PLOT_OPTIONS["effects"]))
    return _written(found.reset_index(), arguments, "") if _suffix(arguments) == ".csv" else _typeset(found, arguments)


def predict(arguments: Namespace) -> str:
    """Quantiles, centiles or draws for new rows, as CSV."""
    _check_out(arguments, ".csv")
    banded, simulated = arguments.intervals or arguments.simultaneous, arguments.simulate is not None
    if banded + simulated + arguments.cdf > 1:
        raise ValueError("give only one of --intervals, --cdf and --simulate")
    fit, keep = _load(arguments.fit, arguments), given(arguments, "keep").get("keep", [])
    new, scale = _rows(fit, arguments, keep, response=arguments.cdf), given(arguments, "back_transform")
    if arguments.cdf:
        found = fit.cdf(new).to_frame()
    elif simulated:
        found = fit.simulate(new, arguments.simulate, **scale, **given(arguments, "seed")).add_prefix("draw_")
    elif banded:
        found = fit.predict_interval(new, **scale, **given(arguments, "level", "simultaneous"))
        found.columns = [f"{part}_{tau:g}" for part, tau in found.columns]
    else:
        found = fit.predict(new, **scale).rename(columns="estimate_{:g}".format)
    found = pd.concat([new[keep], found], axis=1)
    return _written(found, arguments, "" if arguments.out else files.as_csv(found).removesuffix("\n"))


def plot(arguments: Namespace) -> str:
    """Draw a figure."""
    _check_out(arguments, *PICTURES)
    kind, allowed = arguments.kind, PLOT_OPTIONS[arguments.kind]
    if extra := sorted(name for name in set().union(*PLOT_OPTIONS.values()) - allowed if getattr(arguments, name)):
        raise ValueError(f"a plot of {kind} takes no --{extra[0].replace('_', '-')}")
    fit = _load(arguments.fit, arguments)
    options = _options(fit, arguments, allowed) | _labels(arguments)
    if kind in ("quantiles", "calibration"):
        options |= {name: _only(f"--{name}", options[name]) for name in ("x", "by") if name in options}
        if "at" in options:
            options["at"] = {name: _only(f"--at {name}", values) for name, values in options["at"].items()}
    figure = getattr(fit, "plot" if kind == "coefficients" else f"plot_{kind}")(**options)
    with files.atomic(arguments.out) as temporary:
        figure.savefig(temporary, format=_suffix(arguments)[1:], dpi=300)
    return f"Wrote {files.readable(arguments.out)}"


def _load(path: str, arguments: Namespace) -> jaxqr.Fit:
    return jaxqr.load(Path(path) / "fit.nc" if Path(path).is_dir() else path, arguments.trust)


def _suffix(arguments: Namespace) -> str:
    return Path(arguments.out or "").suffix.lower()


def _check_out(arguments: Namespace, *suffixes: str) -> None:
    if arguments.out and suffixes:
        checks.choice("the suffix of --out", _suffix(arguments), suffixes)
    if arguments.out and Path(arguments.out).exists() and not arguments.overwrite:
        raise ValueError(f"{arguments.out} exists: choose another file, or add --overwrite")


def _written(found: pd.DataFrame, arguments: Namespace, text: str) -> str:
    if arguments.out:
        files.write_csv(arguments.out, found)
    return text or f"Wrote {files.readable(arguments.out)}"


def _typeset(found: Any, arguments: Namespace, **options: Any) -> str:
    options |= given(arguments, "format", "tau", "intervals", "stars", "digits", "caption") | _labels(arguments)
    made = jaxqr.table(found, path=arguments.out, **options)
    return f"Wrote {files.readable(arguments.out)}" if arguments.out else made.removesuffix("\n")


def _labels(arguments: Namespace) -> dict[str, Any]:
    return {"labels": dict(given(arguments, "label")["label"])} if arguments.label else {}


def _options(fit: jaxqr.Fit, arguments: Namespace, names: set[str]) -> dict[str, Any]:
    """The keywords of a method, with values of the kind that their columns hold."""
    options = given(arguments, "level", *(names - {"data"}))
    if "at" in options:
        lists = {name: next(csv.reader([text], skipinitialspace=True)) for name, text in options["at"]}
        options["at"] = {name: _values(fit, name, texts) for name, texts in lists.items()}
    if "between" in options:
        options["between"] = _values(fit, _only("--x", options.get("x", [])), options["between"])
    if arguments.data:
        options["new"] = _rows(fit, arguments, options.get("by", []), response="x" not in names, as_written=False)
    return options


def _only(option: str, values: list[Any]) -> Any:
    if len(values) != 1:
        raise ValueError(f"{option} needs one value here, not {len(values)}")
    return values[0]


def _values(fit: jaxqr.Fit, name: str, texts: list[str]) -> list[Any]:
    checks.choice("the column", name, fit.design.frame)
    if (column := fit.design.frame[name]).dtype in ("category", bool):
        known = {str(value): value for value in frames.as_categories(column).cat.categories.tolist()}
        return [known.get(text, text) for text in texts]
    try:
        return [int(text) if text.removeprefix("-").isdecimal() else float(text) for text in texts]
    except ValueError:
        raise ValueError(f"{name} holds numbers, so it cannot be {checks.listed(texts)}") from None


def _rows(fit: jaxqr.Fit, arguments: Namespace, more: list[str], response: bool, as_written: bool = True) -> Any:
    """The data file, with the columns that the fit reads and `more`. Those that name groups or limits may be absent."""
    design, columns = fit.design, dict.fromkeys(more, as_written)
    needed = [*fit._predictors, *(design.response_spec.uses if response else ())]

    def is_label(name: str) -> bool:
        return design.frame[name].dtype == "category" or design.frame[name].dtype.kind == "i"

    columns |= {name: is_label(name) for name in needed}
    found = read(arguments, arguments.data, columns)
    optional = {name: is_label(name) for name in design.roles.values() if name in found and name not in columns}
    return read(arguments, arguments.data, columns | optional) if optional else found
