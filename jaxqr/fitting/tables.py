"""`table`: fits side by side, as for a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr import checks, files
from jaxqr.fitting import naming, typeset
from jaxqr.fitting.effects import as_list
from jaxqr.fitting.fitted import Fact, Fitted
from jaxqr.fitting.typeset import Layout, Row

STARS = 0.05, 0.01, 0.001
MOST_DECIMALS, LARGEST_PLAIN = 7, 1e9  # beyond either, a row is written with powers of ten
NEEDED = {"estimate", "se", "lower", "upper", "p_value"}


class Table(str):
    """The table's source. A notebook shows it set."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


class _Model(NamedTuple):
    """A fit or a table of effects. A row's key is its term, and then its values of any further columns."""

    levels: list[float]
    rows: dict[tuple[float, tuple], Any]
    terms: Mapping[str, list[str]]  # the rows of each formula term
    facts: Mapping[Fact, Mapping[float, str]]
    response: str
    interval: str
    doubtful: set[tuple[float, tuple]]


def table(
    fits: Any,
    format: str | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    tau: float | Sequence[float] | None = None,
    labels: Mapping[str, str] | None = None,
    intervals: bool = False,
    stars: bool = False,
    digits: int | None = None,
    level: float = 0.95,
    caption: str = "",
    path: str | Path | None = None,
) -> Table:
    """Estimates with a column for each level of each fit, above the sample size and the intervals' method.

    Args:
        fits: A result of `fit` or `rq`, or a table from its `effects` or `summary`; or a list or a dict of them.
        format: "text", "markdown", "latex" or "html". The default is the one that `path` suggests, or text.
        terms: The terms to show, in order. The default shows all.
        tau: The levels to show. The default shows all.
        labels: Text to print in place of names. That of a column also shows in the terms that read it.
        intervals: Whether to print intervals, and not standard errors, beneath the estimates.
        stars: Whether to mark p-values below 0.05, 0.01 and 0.001.
        digits: Decimals. The default gives each row enough to show two digits of its standard errors.
        level: Of a fit's intervals.
        caption: A title. In LaTeX it makes the table a float.
        path: A file to write the table to.
    """
    if format is None:
        format = "text" if path is None else typeset.SUFFIXES.get(Path(path).suffix.lower(), "text")
    checks.choice("format", format, typeset.FORMATS)
    digits = None if digits is None else checks.count("digits", digits, least=0)
    labels = naming.checked(labels)
    several = fits if isinstance(fits, list | tuple) else [fits]
    named = dict(fits) if isinstance(fits, Mapping) else {f"({k})": fit for k, fit in enumerate(several, 1)}
    if not named:
        raise ValueError("table needs at least one fit")
    models = [_model(fit, level, tau) for fit in named.values()]
    columns = [(model, at) for model in models for at in model.levels]
    if absent := set(() if tau is None else checks.levels(tau)) - {at for _, at in columns}:
        raise ValueError(f"no fit has tau = {checks.listed(sorted(absent))}")

    body = []
    for key in _keys(models, terms):
        found = [model.rows.get((at, key)) for model, at in columns]
        number = _formatter([row for row in found if row], digits)
        above, below = [], []
        for (model, at), row in zip(columns, found, strict=True):
            marks = row and "*" * sum(stars and row.p_value < p for p in STARS) + "†" * ((at, key) in model.doubtful)
            above.append(number(row.estimate) + marks if row else "")
            spread = row and (f"[{number(row.lower)}, {number(row.upper)}]" if intervals else f"({number(row.se)})")
            below.append(spread or "")
        parts = [naming.term(key[0], labels), *(naming.setting(name, value, labels) for name, value in key[1:])]
        body += [Row(", ".join(parts), above), Row("", below)]
    facts = [
        Row(_fact_label(fact, labels), [model.facts.get(fact, {}).get(at, "") for model, at in columns])
        for fact in sorted(dict.fromkeys(fact for model in models for fact in model.facts), key=lambda fact: fact.rank)
    ]
    responses = [naming.term(model.response, labels) for model in models]
    notes = _for_each([f"Response: {response}" * bool(response) for response in responses], named)
    notes += ["Intervals in brackets." if intervals else "Standard errors in parentheses."]
    notes += _for_each([model.interval for model in models], named)
    notes += [", ".join(f"{'*' * k} p < {p}" for k, p in enumerate(STARS, 1)) + "."] * stars
    notes += ["† Not identified by the data."] * any("†" in cell for row in body for cell in row.cells)
    spans = [(str(name), len(model.levels)) for name, model in zip(named, models, strict=True) if model.levels]
    spans = spans if len(named) > 1 or isinstance(fits, Mapping) else []
    layout = Layout(str(caption), spans, [f"τ = {at:g}" for _, at in columns], body, facts, notes)
    made = Table(typeset.FORMATS[format](layout))
    made.html = typeset.as_html(layout)
    if path is not None:
        files.write_text(path, made)
    return made


def _model(fit: Any, level: float, tau: Any) -> _Model:
    if isinstance(fit, Fitted):
        names, found = fit.design.terms, fit.summary(level=level)
        terms = {term: [names[j] for j in columns] for term, columns in fit.design.positions.items()}
        facts = fit._facts()
    elif isinstance(fit, pd.DataFrame) and fit.index.names[:2] == ["tau", "term"] and set(fit) >= NEEDED:
        found, terms = fit, {}
        for name in fit.index.unique(1):
            terms.setdefault(name.partition("[")[0], []).append(name)
        count = fit.attrs.get("rows")
        facts = {Fact("Observations"): [str(count)] * len(fit.index.unique(0))} if count else {}
    else:
        raise TypeError(f"table needs results of fit or rq, or their effects or summary, not {type(fit).__name__}")

    def key(at: float, term: str, *values: Any) -> tuple[float, tuple]:
        return at, (term, *zip(found.index.names[2:], values, strict=False))

    rows = {key(*entry): row for entry, row in zip(found.index, found.itertuples(index=False), strict=True)}
    doubtful = {key(*entry) for entry in found.attrs.get("unidentified", ())}
    every = found.index.unique(0).tolist()
    levels = every if tau is None else [at for at in every if at in checks.levels(tau)]
    by_level = {name: dict(zip(every, values, strict=True)) for name, values in facts.items()}
    response, interval = (found.attrs.get(name, "") for name in ("response", "interval"))
    return _Model(levels, rows, terms, by_level, response, interval, doubtful)


def _fact_label(fact: Fact, labels: Mapping[str, str]) -> str:
    return labels.get(str(fact), fact.text.format(*(naming.term(name, labels) for name in fact.names)))


def _keys(models: Sequence[_Model], terms: Any) -> list[tuple]:
    """The rows to show. A term's name stands for all of its coefficients or contrasts."""
    keys = list(dict.fromkeys(key for model in models if model.levels for _, key in model.rows))
    if terms is None:
        return keys
    chosen, groups = [], {key[0]: {key[0]} for key in keys}
    for model in models:
        for term, members in model.terms.items():
            groups.setdefault(term, set()).update(members)
    for term in as_list(terms):
        names = groups[checks.term("terms", term, groups)]
        chosen += [key for key in keys if key[0] in names]
    if not chosen:
        raise ValueError("terms must name at least one term")
    return list(dict.fromkeys(chosen))


def _formatter(rows: Sequence[Any], digits: int | None) -> Any:
    """For one row of the table: two digits of its least standard error, and at least four in all."""
    largest = max(abs(row.estimate) for row in rows)
    least = min((row.se for row in rows if 1e-9 * largest < row.se < np.inf), default=largest or 1.0)
    if digits is None:
        digits = int(max(1 - np.floor(np.log10(least)), 3 - np.floor(np.log10(max(largest, 1))), 0))
        if digits > MOST_DECIMALS or largest > LARGEST_PLAIN:
            return "{:.2e}".format
    return f"{{:z.{digits}f}}".format


def _for_each(texts: Sequence[str], names: Mapping[Any, Any]) -> list[str]:
    """One sentence if all models agree, and otherwise one for each text, with the models that it is about."""
    distinct = [text for text in dict.fromkeys(texts) if text]
    if len(set(texts)) == 1:
        return [f"{text}." for text in distinct]
    owners = [", ".join(str(name) for name, own in zip(names, texts, strict=True) if own == text) for text in distinct]
    return [f"{text}, for {owner}." for text, owner in zip(distinct, owners, strict=True)]
