"""One replication of a study, as a full fit."""

import os
from typing import Any

import numpy as np

from jaxqr import checks
from jaxqr.fitting.bayes import fit
from jaxqr.fitting.classical import RqFit, rq
from jaxqr.fitting.result import Fit
from jaxqr.studies.bayesian import Bayesian
from jaxqr.studies.methods import NAMED
from jaxqr.studies.study import Study
from jaxqr.studies.tiles import Worker


def replay(
    study: Study | str | os.PathLike[str],
    method: str,
    replication: int,
    error: str | None = None,
    tau: float | None = None,
    scenario: int = 0,
    **options: Any,
) -> Fit | RqFit | dict[str, object]:
    """Fit that replication's data again with `fit` or `rq`, which take `options`. The data are in `.design.frame`."""
    study = Study.read(study)
    checks.choice("method", method, study.methods)
    checks.choice("scenario", scenario, range(len(study.scenarios)))
    cell = study.cells[0][0] if error is None else error, study.tau[0] if tau is None else tau
    checks.choice("(error, tau)", cell, study.cells)
    lane = checks.count("replication", replication, least=0) * len(study.cells) + study.cells.index(cell)
    tile, chosen = Worker(study).tile(scenario, np.array([lane])), study.methods[method]

    table, first = tile.table(0), int(tile.scenario.intercept)
    data = {name: values for name, values in table.items() if name.startswith("x")}
    formula = f"y ~ {' + '.join([str(first), *data])}"
    data["y"] = tile.data.y[0]
    columns = table | data | ({"weights": tile.data.weights[0]} if tile.scenario.weighted else {})
    if chosen == NAMED["qr"]:
        return rq(formula, data, cell[1], **options)
    if chosen == NAMED["rq"]:
        return rq(formula, columns, cell[1], **tile.scenario.roles | options)
    if not isinstance(chosen, Bayesian):  # cross-validated or a user's own: there is no fuller fit than the study's
        found = chosen.fit(Worker(study).tile(scenario, np.array([lane]), method))
        return {name: values[0] for name, values in found.items()} | {"data": data}
    given = chosen.options(tile.scenario)
    names = dict(zip(tile.scenario.terms[first:], data, strict=False))  # a real table's terms have names of their own
    given["unshrunk"] = [names.get(term, term) for term in given["unshrunk"]]
    return fit(formula, columns, cell[1], **given | options)
