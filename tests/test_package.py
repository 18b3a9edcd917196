"""The package as it is installed, and its layers."""

import ast
import graphlib
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


def imports():
    """For each module, the package's modules that it imports anywhere in its text."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "jaxqr").rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = {}
    for name, path in paths.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        named = [(f"{node.module}.{alias.name}", node.module) for node in nodes for alias in node.names]
        found[name] = {whole if whole in paths else parent for whole, parent in named if parent in paths}
    return found


def test_imports_run_down_the_architecture_pages_layers():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", page, re.MULTILINE)
    layer = {name: int(number) for number, names in rows for name in re.findall(r"`(\w+)", names)}
    graph = imports()
    list(graphlib.TopologicalSorter(graph).static_order())  # raises on a cycle
    parts = {name: name.split(".")[1] for name in graph if name not in ("jaxqr", "jaxqr.__main__")}
    assert set(layer) == set(parts.values())
    upward = [(a, b) for a in parts for b in graph[a] if parts[a] != parts[b] and layer[parts[b]] <= layer[parts[a]]]
    assert not upward


def test_importing_is_lazy():
    code = "import sys, jaxqr; assert 'jax' not in sys.modules; jaxqr.fit; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"arviz", "numpyro", "optax", "matplotlib", "xarray", "sklearn"} & set(loaded)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_a_bundled_study(tmp_path, source):
    """The new environment borrows this one's libraries, but not its jaxqr."""
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
        (target,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", target], check=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    arguments = ["run", "sparse", "--out", "out", "--replications", "2", "--methods", "qr"]
    subprocess.run([python.with_name("jaxqr"), *arguments], cwd=tmp_path, check=True)
    assert len(pd.read_csv(tmp_path / "out" / "summary.csv").query("metric == 'mmad'")) == 12
    assert (tmp_path / "out" / "report.html").stat().st_size > 1000
