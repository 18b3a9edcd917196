"""The docs' code runs as written and prints what they show, their links resolve, and they leave out no public name."""

import inspect
import itertools
import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import jaxqr
from jaxqr import cli

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
NUMBER = re.compile(r"-?\d*\.?\d+(e[-+]?\d+)?")
# How far another seed or processor may move a printed number.
IN_STANDARD_ERRORS = dict.fromkeys(["estimate", "se", "lower", "upper"], 0.25)
ABSOLUTE, RELATIVE = {"r_hat": 0.01, "p_value": 0.05}, dict.fromkeys(["ess_bulk", "ess_tail", "mcse"], 0.5)
ANY_OTHER = 0.05


def blocks(page, language):
    return [code for kind, code in FENCED.findall(PAGES[page]) if kind == language]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def same_line(shown, printed, header):
    """Whether the words agree, and the numbers nearly do. The last ones are the columns that `header` names."""
    if len(shown) != len(printed):
        return False
    names = [*[""] * len(shown), *header][-len(shown) :]
    se = dict(zip(names, printed, strict=True)).get("se", "")
    for name, a, b in zip(names, shown, printed, strict=True):
        a, b = a.strip("(),"), b.strip("(),")
        if a == b:
            continue
        if not (NUMBER.fullmatch(a) and NUMBER.fullmatch(b)):
            return False
        slack = ABSOLUTE.get(name, RELATIVE.get(name, ANY_OTHER) * abs(float(b)))
        if name in IN_STANDARD_ERRORS and NUMBER.fullmatch(se):
            slack = IN_STANDARD_ERRORS[name] * float(se)
        if abs(float(a) - float(b)) > slack:
            return False
    return True


def not_printed(shown, printed):
    """The first line that a page shows and the code did not print, in order. A line of dots stands for others."""
    remaining, header = (line.split() for line in printed.splitlines()), []
    for line in shown.splitlines():
        if (words := line.split()) in ([], ["..."]):
            continue
        if not any(same_line(words, other, header) for other in remaining):
            return line
        header = words if "estimate" in words else header
    return None


def test_output_may_differ_by_chance_alone():
    shown = "9 rows\n  estimate  se  ess_bulk\nx 0.01 0.2 4000\n...\nz 5.00 0.2 4000"
    assert not not_printed(shown, "9 rows\nestimate se ess_bulk\nx -0.02 0.21 3100\ny 1 1 1\nz 5.03 0.2 4000")
    for old, new in ("5.00", "5.10"), ("0.01 0.2", "0.01 0.3"), ("9 rows", "8 rows"), ("ess_bulk", "ess"):
        assert old in not_printed(shown, shown.replace(old, new))


@pytest.mark.filterwarnings("error::jaxqr.JaxqrWarning")
@each([page for page in PAGES if blocks(page, "python")])
def test_a_pages_code_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for parts in jaxqr.priors, jaxqr.terms, jaxqr.outcomes:  # a page may register its own
        monkeypatch.setattr(parts, "BY_NAME", dict(parts.BY_NAME))
    names = {"__name__": "__main__"}
    for (kind, code), (next_kind, shown) in itertools.pairwise([*FENCED.findall(PAGES[page]), ("", "")]):
        if kind == "python":
            exec(code, names)
            printed = capsys.readouterr().out
            assert next_kind != "text" or not not_printed(shown, printed), printed


def test_commands_parse():
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(("jaxqr ", "scripts/run f"))]
    assert {cli.parser().parse_args(words).command for words in commands} >= {"fit", "run", "report", "table"}


def test_the_studies_page():
    page = ROOT / "docs" / "studies.md"
    assert len(jaxqr.Study(**tomllib.loads(blocks(page, "toml")[0])).scenarios) == 4
    assert len(blocks(page, "python")[0].splitlines()) < 40


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", PAGES[page])):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for path in re.findall(r"(?<![\w/])((?:scripts|tests|experiments|jaxqr)/[\w./]*\w)", PAGES[page]):
        assert any(ROOT.glob(f"{path}*")), path


def test_the_readme_lists_every_page():
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in PAGES[ROOT / "README.md"]]


PUBLIC = {
    "jaxqr": jaxqr.__all__,
    **{part.__name__: part.__all__ for part in (jaxqr.priors, jaxqr.outcomes, jaxqr.terms)},
    **{call.__name__: list(inspect.signature(call).parameters) for call in (jaxqr.fit, jaxqr.rq, jaxqr.Default)},
    **{kind.__name__: dir(kind) for kind in (jaxqr.Fit, jaxqr.RqFit)},
}


@pytest.mark.parametrize("owner", PUBLIC)
def test_every_public_name_is_in_the_docs(owner):
    code = " ".join(span for text in PAGES.values() for span in re.findall(r"`([^`]+)`", text.replace("```", "`")))
    words = set(re.findall(r"\w+", code))
    assert not [name for name in PUBLIC[owner] if name not in words and not name.startswith("_")]


def test_the_notebook_at_a_small_size(tmp_path):
    cells = json.loads((ROOT / "experiments" / "colab.ipynb").read_text(encoding="utf-8"))["cells"]
    settings, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {"__name__": "__main__"}
    exec(settings, names)
    names |= {"FOLDER": str(tmp_path), "REPLICATIONS": 2, "METHODS": ["qr"], "CHECK": False}
    exec("\n".join(rest), names)
    mmad = names["results"].summary.query("metric == 'mmad'").groupby("method")["value"].mean()
    assert mmad["Cauchy"] < mmad["qr"]
