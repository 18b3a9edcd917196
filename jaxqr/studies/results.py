"""A study's results, read from its folder without sampling."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxqr import checks, files
from jaxqr.data.threads import one_at_a_time
from jaxqr.studies import measures, page, tables
from jaxqr.studies.folder import Folder
from jaxqr.studies.measures import REASONS, UNCONVERGED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Records = dict[str, np.ndarray]  # each (replications, cells, ...), but for "trace"
_COLUMNS = "scenario error tau method term metric versus value mcse best replications failed unconverged"


class Results:
    """Every method in the folder, over the replications that are finished."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Folder(os.fspath(folder))
        manifest = self.folder.read_manifest()
        if manifest is None:
            raise FileNotFoundError(f"{folder} holds no study")
        self.manifest = manifest
        found = {(s, m): self._read(s, m) for s in range(len(manifest["scenarios"])) for m in manifest["methods"]}
        self._records = {key: records for key, records in found.items() if records}
        if not self._records:
            raise ValueError(f"{folder} holds no finished replications yet")

    @functools.cached_property
    @one_at_a_time
    def summary(self) -> pd.DataFrame:
        """One row for each figure, with its Monte Carlo standard error. Failed fits are counted and left out."""
        scenarios, cells = range(len(self.manifest["scenarios"])), range(len(self.manifest["cells"]))
        rows = [row for scenario in scenarios for cell in cells for row in self._figures(scenario, cell)]
        table = pd.DataFrame(rows, columns=_COLUMNS.split())
        labels = pd.DataFrame.from_dict({s["name"]: s["labels"] for s in self.manifest["scenarios"]}, orient="index")
        return table.join(labels, on="scenario")

    @functools.cached_property
    @one_at_a_time
    def replications(self) -> pd.DataFrame:
        """One row for each fit, with its status and the reason for it."""
        parts = []
        for key, records in self._records.items():
            status = records["status"].ravel()
            message = np.ravel(records.get("message", ""))
            columns = {
                "status": np.array(["ok", "unconverged", "failed"])[status.clip(max=2)],
                "reason": np.where(message == "", np.array(REASONS)[status], message),
            }
            columns |= {name: records[name].ravel() for name in ("mad", "pinball", "r_hat", "ess") if name in records}
            parts.append(self._labels(*key).assign(**columns))
        return pd.concat(parts, ignore_index=True)

    def raised(self, method: str) -> list[str]:
        """The messages of the errors in a method's replications."""
        found = (np.ravel(records.get("message", "")) for key, records in self._records.items() if key[1] == method)
        return [str(message) for messages in found for message in messages[messages != ""]]

    @one_at_a_time
    def estimates(self, method: str, scenario: int = 0) -> pd.DataFrame:
        """One row for each coefficient of each of a method's fits."""
        records, terms = self._of(method, scenario), self.manifest["scenarios"][scenario]["terms"]
        columns = {name: values.ravel() for name, values in records.items() if values.ndim == 3 and name != "trace"}
        return self._labels(scenario, method).merge(pd.DataFrame({"term": terms}), how="cross").assign(**columns)

    def traces(
        self, method: str, error: str | None = None, tau: float | None = None, scenario: int = 0
    ) -> pd.DataFrame:
        """Up to 1,000 evenly spaced draws of the first replication's chain, in the first cell that matches."""
        records, cells = self._of(method, scenario), self.manifest["cells"]
        matches = [k for k, cell in enumerate(cells) if error in (None, cell[0]) and tau in (None, cell[1])]
        if "trace" not in records or not matches:
            raise ValueError(f"there is no chain for {method} with error {error!r} and tau {tau}")
        draws = records["trace"][matches[0]]
        return pd.DataFrame(draws, columns=self.manifest["scenarios"][scenario]["terms"][: draws.shape[1]])

    def plot_traces(
        self, methods: list[str], error: str | None = None, tau: float | None = None, scenario: int = 0
    ) -> "Figure":
        """A matplotlib figure of those draws with their histograms, a column for each method."""
        from jaxqr.fitting import plots

        chains = {method: self.traces(method, error, tau, scenario) for method in methods}
        return plots.traces({m: {term: v.to_numpy()[None] for term, v in chain.items()} for m, chain in chains.items()})

    @one_at_a_time
    def write(self) -> None:
        """Write the CSV files, the Markdown and LaTeX tables and the HTML page."""
        path, title, made = self.folder.path, self.manifest["title"], self._tables
        files.write_csv(path / "summary.csv", self.summary)
        files.write_csv(path / "replications.csv", self.replications)
        files.write_text(path / "tables.md", tables.markdown(title, made))
        files.write_text(path / "tables.tex", tables.latex(made))
        first = {m: self.traces(m) for (s, m), records in self._records.items() if s == 0 and "trace" in records}
        files.write_text(path / "report.html", page.render(self.manifest, self._labelled, made, first))

    def __repr__(self) -> str:
        return tables.text(self.manifest["title"], self._tables)

    def _repr_markdown_(self) -> str:
        return tables.markdown(self.manifest["title"], self._tables)

    @functools.cached_property
    @one_at_a_time
    def _tables(self) -> list[tables.Table]:
        return tables.build(self._labelled, self.manifest["tables"])

    @functools.cached_property
    def _labelled(self) -> pd.DataFrame:
        """The summary for readers, to whom a bare "lasso" would suggest the prior of that name."""
        least_squares = self.manifest["methods"].get("lasso", {}).get("settings", {}).get("class") == "Classical"
        return self.summary.replace({"method": {"lasso": "lasso (least squares)"}}) if least_squares else self.summary

    def _of(self, method: str, scenario: int) -> Records:
        checks.choice("method", method, [m for s, m in self._records if s == scenario])
        return self._records[scenario, method]

    def _read(self, scenario: int, method: str) -> Records:
        cells, width = len(self.manifest["cells"]), self.manifest["scenarios"][scenario]["width"]
        token, lanes = self.manifest["methods"][method]["token"], self.manifest["replications"] * cells
        stored = (self.folder.read_tile(token, scenario, number) for number in range(-(-lanes // width)))
        tiles = [tile for tile in itertools.takewhile(bool, stored) if tile]
        count = min(lanes, len(tiles) * width) // cells
        if count < 2:
            return {}
        joined = {
            name: np.concatenate([tile[name] for tile in tiles]) for name in tiles[0] if all(name in t for t in tiles)
        }
        if np.isnan(joined.get("se", 0)).all():  # an estimator that gives none has no intervals
            joined = {k: v for k, v in joined.items() if k not in ("se", "lower", "upper", "selected")}
        return {
            k: v if k == "trace" else v[: count * cells].reshape(count, cells, *v.shape[1:]) for k, v in joined.items()
        }

    def _labels(self, scenario: int, method: str) -> pd.DataFrame:
        replication, cell = np.indices(self._records[scenario, method]["status"].shape).reshape(2, -1)
        error, tau = (np.array(values)[cell] for values in zip(*self.manifest["cells"], strict=True))
        name = self.manifest["scenarios"][scenario]["name"]
        return pd.DataFrame(
            {"scenario": name, "error": error, "tau": tau, "method": method, "replication": replication}
        )

    def _figures(self, scenario: int, cell: int) -> Iterator[tuple[object, ...]]:
        about = self.manifest["scenarios"][scenario]
        fits = {
            m: {k: v[:, cell] for k, v in r.items() if k != "trace"}
            for (s, m), r in self._records.items()
            if s == scenario
        }
        losses = {
            m: {k: np.where(f["status"] <= UNCONVERGED, f[k], np.nan) for k in ("mad", "pinball")}
            for m, f in fits.items()
        }
        figures: dict[str, list[tuple[str, measures.Figure]]] = {}
        for method, records in fits.items():
            kept = records["status"] <= UNCONVERGED
            usable = {name: values[kept] for name, values in records.items()}
            nothing = [(name, (np.nan, np.nan)) for name in ("mmad", "pinball")]
            figures[method] = list(measures.of_cell(usable, about["intercept"])) if kept.sum() > 1 else nothing
        for method, records in fits.items():
            status, where = records["status"], (about["name"], *self.manifest["cells"][cell], method)
            counts = len(status), int((status > UNCONVERGED).sum()), int((status == UNCONVERGED).sum())
            wins = {}
            for metric, loss in ("mmad", "mad"), ("pinball", "pinball"):
                rivals = {m: measures.paired(losses[method][loss], losses[m][loss]) for m in fits if m != method}
                rivals = {m: found for m, found in rivals.items() if found[1] > 1}
                yield from ((*where, "", f"{loss}_difference", m, *f[0], False, *counts) for m, f in rivals.items())
                own = dict(figures[method]).get(metric, [np.nan])[0]
                wins[metric] = bool(rivals) and all(
                    gap < -stdtrit(count - 1, 0.975) * error and own < dict(figures[m])[metric][0]
                    for m, ((gap, error), count) in rivals.items()
                )
            for metric, (value, error) in figures[method]:
                for row in zip(about["terms"], value, error, strict=True) if np.ndim(value) else [("", value, error)]:
                    yield *where, row[0], metric, "", *row[1:], wins.get(metric, False), *counts
