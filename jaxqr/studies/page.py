"""A study's report as one self-contained HTML page. Its plots are inline SVG, drawn by `page.html`."""

import json
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from jaxqr.studies import tables
from jaxqr.studies.folder import Json
from jaxqr.studies.measures import TITLES

MOST_PANELS = 120


def render(manifest: Json, summary: pd.DataFrame, made: list[tables.Table], traces: dict[str, pd.DataFrame]) -> str:
    """The page. Everything that comes from the study is escaped."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    headline = tables.headline(summary)
    plots = {TITLES[headline]: _panels(summary, headline, None), TITLES["coverage"]: _panels(summary, "coverage", 0.95)}
    settings = {"study": manifest["study"], "methods": {k: v["settings"] for k, v in manifest["methods"].items()}}
    return template.render(
        manifest=manifest,
        tables=made,
        note=tables.NOTE,
        plots=plots,
        traces={method: {term: _trace(v.to_numpy()) for term, v in chain.items()} for method, chain in traces.items()},
        settings=json.dumps(settings, indent=1, ensure_ascii=False),
    )


def _panels(summary: pd.DataFrame, metric: str, target: float | None) -> list[dict[str, object]]:
    """For each cell, each method's figure ± 2 standard errors, as positions from 0 to 1."""
    rows = summary[(summary["metric"] == metric) & (summary["term"] == "") & np.isfinite(summary["value"])]
    panels = []
    for (scenario, error, tau), cell in list(rows.groupby(["scenario", "error", "tau"], sort=False))[:MOST_PANELS]:
        spans = cell["value"].to_numpy()[:, None] + np.outer(cell["mcse"], [-2, 0, 2])
        low, high = spans.min(), spans.max()
        if target:
            low, high, spans = min(rows["value"].min() - 0.05, 0.8), 1.0, spans.clip(0, 1)
        places = ((spans - low) / (high - low or 1)).clip(0, 1).round(3).tolist()
        title = ", ".join(filter(None, [scenario if summary["scenario"].nunique() > 1 else "", error, f"τ = {tau}"]))
        marks = list(zip(cell["method"], places, cell["best"], strict=True))
        panels.append(
            {
                "title": title,
                "marks": marks,
                "low": low,
                "high": high,
                "target": target and (target - low) / (high - low),
            }
        )
    return panels


def _trace(draws: np.ndarray) -> dict[str, object]:
    draws = np.nan_to_num(draws.astype(float))
    low, high = draws.min(), draws.max()
    heights = (100 * (high - draws) / (high - low or 1)).round().astype(int)
    counts = np.histogram(heights, 20, (0, 100))[0]
    points = " ".join(f"{k},{height}" for k, height in enumerate(heights[:: max(1, len(heights) // 500)].tolist()))
    return {
        "points": points,
        "length": points.count(","),
        "bars": (counts / counts.max()).round(2),
        "low": low,
        "high": high,
    }
