"""Compute the committed results and pictures again: `python scripts/regenerate.py [NAME ...]`.

A name is a bundled study, "pictures", "groups", "smooths", "intervals" or "benchmarks". The default is all of them.
"""

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxqr
from jaxqr.studies.study import bundled

ROOT = Path(__file__).resolve().parents[1]
FEW_TERMS, FEW_ROWS = 5, 500  # a summary beyond both loses its figures for single terms, to keep the repository small
# The papers' figures: (methods, error law, level).
TRACES = {
    "sparse": [(["BrALqr.U", "BrALqr.N"], "normal", tau) for tau in (0.1, 0.5)],
    "five_errors": [(["Bqr"], "exponential", 0.5)],
}


def study(name, work):
    results, kept = jaxqr.run_study(name, work), ROOT / "experiments" / "results" / name
    kept.mkdir(parents=True, exist_ok=True)
    shutil.copy(work / "tables.md", kept)
    summary = results.summary
    if summary["term"].nunique() > FEW_TERMS and len(summary) > FEW_ROWS:
        summary = summary[summary["term"] == ""]
    summary.to_csv(kept / "summary.csv", index=False, float_format="%.4g")
    for methods, error, tau in TRACES.get(name, []):
        results.plot_traces(methods, error, tau).savefig(kept / f"traces-{error}-{tau}.png", dpi=80)


def pictures(work):
    for name in "tutorial", "groups", "smooths":
        page = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
        with contextlib.chdir(work):
            exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    for picture in work.glob("*.png"):
        shutil.copy(picture, ROOT / "docs" / "images")


def main():
    for name in sys.argv[1:] or [*bundled(), "pictures", "groups", "smooths", "intervals", "benchmarks"]:
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as work:
            if name == "benchmarks":
                subprocess.run([sys.executable, "benchmarks", "--docs"], cwd=ROOT / "scripts", check=True)
            elif name in ("groups", "smooths", "intervals"):
                subprocess.run([sys.executable, name], cwd=ROOT / "scripts", check=True)
            elif name == "pictures":
                pictures(Path(work))
            else:
                study(name, Path(work))
        print(f"{name}: {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
