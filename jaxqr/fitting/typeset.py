"""A table of estimates as text, Markdown, LaTeX or HTML. Whatever its labels hold, they stay text."""

import html
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    """A label and a cell for each column. Cells are numbers, with brackets or stars, or short words."""

    label: str
    cells: Sequence[str]


class Layout(NamedTuple):
    """What a table shows."""

    caption: str
    models: Sequence[tuple[str, int]]  # each name with its number of columns; empty for a lone model
    levels: Sequence[str]
    body: Sequence[Row]
    facts: Sequence[Row]
    notes: Sequence[str]


def as_text(layout: Layout) -> str:
    """Columns in a fixed-width font, aligned at the decimal point."""
    rows = [*layout.body, *layout.facts]
    columns = [_aligned([row.cells[k] for row in rows]) for k in range(len(layout.levels))]
    widths = [max(len(level), len(cells[0])) + 2 for level, cells in zip(layout.levels, columns, strict=True)]
    first, spans = 0, []
    for name, count in layout.models:
        missing = _width(_one_line(name)) + 2 - sum(widths[first : first + count])
        widths[first : first + count] = [width + max(-(-missing // count), 0) for width in widths[first:][:count]]
        spans.append(_one_line(name).center(sum(widths[first : first + count])))
        first += count
    left = max(_width(_one_line(row.label)) for row in rows) + 1

    def line(label: str, cells: Sequence[str]) -> str:
        return _one_line(label) + " " * (left - _width(_one_line(label))) + "".join(map(str.center, cells, widths))

    lines = [line(row.label, cells) for row, *cells in zip(rows, *columns, strict=True)]
    rule, head = "-" * (left + sum(widths)), [" " * left + "".join(spans)] * bool(spans) + [line("", layout.levels)]
    parts = [[_one_line(layout.caption)] * bool(layout.caption), head, lines[: len(layout.body)]]
    parts += [lines[len(layout.body) :]] * bool(layout.facts) + [list(map(_one_line, layout.notes))]
    return "\n".join(line.rstrip() for part in parts for line in [rule, *part])[len(rule) + 1 :] + "\n"


def as_markdown(layout: Layout) -> str:
    """A pipe table. It has one row of headings, so each holds its model's name."""
    names = [name for name, count in layout.models for _ in range(count)] or [""] * len(layout.levels)
    head = [f"{name}: {level}" if name else level for name, level in zip(names, layout.levels, strict=True)]

    def line(label: str, cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, [label, *cells]))} |"

    table = [line("", head), "|:--" + "|--:" * len(head) + "|", *(line(*row) for row in [*layout.body, *layout.facts])]
    caption = [f"**{_markdown(layout.caption)}**"] * bool(layout.caption)
    return "\n\n".join([*caption, "\n".join(table), _markdown(" ".join(layout.notes))]) + "\n"


def as_latex(layout: Layout) -> str:
    """A tabular, shrunk if it is wider than the line, with its notes beneath. A caption makes it a float."""
    count, ends = len(layout.levels), list(itertools.accumulate((count for _, count in layout.models), initial=1))

    def line(label: str, cells: Sequence[str]) -> str:
        return " & ".join([_latex(label), *map(_latex_cell, cells)]) + r" \\"

    marked = any(cell.endswith(("*", "†")) for row in layout.body for cell in row.cells)
    column = r"c@{\hspace{1.6em}}" if marked else "c"
    head = [
        " & ".join(["", *(rf"\multicolumn{{{k}}}{{c}}{{{_latex(name)}}}" for name, k in layout.models)]) + r" \\",
        " ".join(rf"\cmidrule(lr){{{first + 1}-{last}}}" for first, last in itertools.pairwise(ends)),
    ] * bool(layout.models)
    lines = [
        rf"\begin{{tabular}}{{l*{{{count}}}{{{column}}}}}",
        r"\toprule",
        *head,
        " & ".join(["", *(f"${level.replace('τ', chr(92) + 'tau')}$" for level in layout.levels)]) + r" \\",
        r"\midrule",
        *(line(*row) for row in layout.body),
        *[r"\midrule"] * bool(layout.facts),
        *(line(*row) for row in layout.facts),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    notes = rf"\parbox{{\wd0}}{{\footnotesize\raggedright {_latex(' '.join(layout.notes))}}}"
    lines = [r"\begingroup\setbox0=\hbox{%", *lines[:-1], lines[-1] + "}%"]
    lines += [r"\ifdim\wd0>\linewidth\setbox0=\hbox{\resizebox{\linewidth}{!}{\copy0}}\fi"]
    lines += [r"\begin{tabular}{@{}l@{}}\copy0\\\noalign{\smallskip}", notes, r"\end{tabular}\endgroup"]
    if layout.caption:
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(layout.caption)}}}\smallskip", *lines]
        lines.append(r"\end{table}")
    else:
        lines[0] = r"\noindent" + lines[0]
    return "\n".join([r"% needs \usepackage{booktabs,graphicx}", *lines]) + "\n"


def as_html(layout: Layout) -> str:
    """A table element that needs no style sheet."""
    rule, count = 'style="border-top: 1px solid"', len(layout.levels)

    def line(label: str, cells: Sequence[str]) -> str:
        numbers = "".join(f"<td>{html.escape(cell)}</td>" for cell in cells)
        return (
            f'<tr><th scope="row" style="text-align: left; font-weight: normal">{html.escape(label)}</th>{numbers}</tr>'
        )

    models = "".join(f'<th colspan="{k}" scope="colgroup">{html.escape(name)}</th>' for name, k in layout.models)
    levels = "".join(f'<th scope="col" style="padding: 0 0.8em">{level}</th>' for level in layout.levels)
    notes = f'<td colspan="{count + 1}" style="text-align: left; font-size: smaller; max-width: 0">'
    lines = [
        '<table style="border-collapse: collapse; text-align: center">',
        *[f"<caption>{html.escape(layout.caption)}</caption>"] * bool(layout.caption),
        f"<thead {rule}>" + "".join(f"<tr><td></td>{row}</tr>" for row in (models, levels) if row) + "</thead>",
        *(
            "\n".join([f"<tbody {rule}>", *(line(*row) for row in rows), "</tbody>"])
            for rows in (layout.body, layout.facts)
            if rows
        ),
        f"<tfoot {rule}><tr>{notes}{html.escape(' '.join(layout.notes))}</td></tr></tfoot>",
        "</table>",
    ]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Layout], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "html": as_html,
}
SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html"}

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`'"},  # so that none is read as an argument of \\, or joins a ligature
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "{''}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "≠": r"$\neq$", "≈": r"$\approx$", "−": "$-$", "∞": r"$\infty$"},
    "×": r"$\times$",
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # LaTeX has no commands for these
    "ς": r"$\varsigma$",
}


def _latex(label: str) -> str:
    def letter(sign: str) -> str:
        if sign in _LATEX:
            return _LATEX[sign]
        if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(sign, "")):
            name = greek[2].lower().replace("lamda", "lambda")
            return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"
        if script := re.fullmatch(r"<(sub|super)> (003\d)", unicodedata.decomposition(sign)):
            return f"${'_' if script[1] == 'sub' else '^'}{chr(int(script[2], 16))}$"
        return sign

    return re.sub("-(?=-)", "-{}", "".join(map(letter, _one_line(label))))


def _latex_cell(cell: str) -> str:
    """Stars and a minus sign hang beyond the number, so that its digits stay centred."""
    number = cell.rstrip("*†")
    marks = cell[len(number) :].replace("†", r"\dagger")
    if not re.fullmatch(r"[-+\d.,e ()\[\]]+", number):
        return _latex(cell)
    number = re.sub(r"e\+?(-?)0?(\d+)", r"\\times10^{\1\2}", number)
    balance = r"\hphantom{$-$}" * number.startswith("-")
    return f"${number}$" + (rf"\rlap{{$^{{{marks}}}$}}" if marks else "") + balance


def _markdown(label: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$#!@^])", r"\\\1", html.escape(_one_line(label), quote=False))
    return escaped.replace("://", r"\://").replace("www.", r"www\.")


def _one_line(label: str) -> str:
    """Without the control characters that would break a row or steer a terminal."""
    return "".join(" " if unicodedata.category(sign) in ("Cc", "Zl", "Zp") else sign for sign in label)


def _width(label: str) -> int:
    return sum(0 if unicodedata.combining(sign) else 1 + (unicodedata.east_asian_width(sign) in "WF") for sign in label)


def _aligned(cells: Sequence[str]) -> list[str]:
    """Padded to one width. Numbers meet at the decimal point, and intervals and words are centred."""
    found = [re.fullmatch(r"(\(?-?\d+)([^,]*)", cell) for cell in cells]
    left, right = (max((len(match[k]) for match in found if match), default=0) for k in (1, 2))
    cells = [m[1].rjust(left) + m[2].ljust(right) if m else cell for cell, m in zip(cells, found, strict=True)]
    return [cell.center(max(map(len, cells))) for cell in cells]
