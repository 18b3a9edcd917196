"""The docs' code and the notebook run as written."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import jaxqr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::jaxqr.JaxqrWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_code_runs_without_doubts(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks(page, "python")), names)
    assert {"fit", "beta", "results"} & set(names)


def test_the_studies_page():
    page = ROOT / "docs" / "studies.md"
    assert len(jaxqr.Study(**tomllib.loads(blocks(page, "toml")[0])).scenarios) == 4
    assert len(blocks(page, "python")[0].splitlines()) < 40


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_notebook_at_a_small_size(tmp_path):
    cells = json.loads((ROOT / "experiments" / "colab.ipynb").read_text(encoding="utf-8"))["cells"]
    settings, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {"__name__": "__main__"}
    exec(settings, names)
    names |= {"FOLDER": str(tmp_path), "REPLICATIONS": 2, "METHODS": ["qr"]}
    exec("\n".join(rest), names)
    mmad = names["results"].summary.query("metric == 'mmad'").groupby("method")["value"].mean()
    assert mmad["Cauchy"] < mmad["qr"]
