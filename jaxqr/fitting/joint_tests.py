"""`test`: from the names of a formula's terms to joint tests of their coefficients."""

from typing import Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.fitting.effects import as_list
from jaxqr.fitting.surface import Surface
from jaxqr.inference.hypotheses import wald


def table(fit: Surface, terms: Any, null: str) -> pd.DataFrame:
    """A row for each term, and one for all of them together."""
    checks.choice("null", null, ("zero", "constant"))
    if null == "constant" and len(fit.levels) < 2:
        raise ValueError(
            "null='constant' compares levels, and this fit has one: fit several, as in tau=[0.1, 0.5, 0.9]"
        )
    design, identity, curves = fit.design, np.eye(fit._joint.estimate.shape[1]), _curve_rows(fit)
    usual = [name for name, columns in design.spec.term_indices.items() if columns][int(design.intercept) :]
    if not (names := list(dict.fromkeys([*usual, *curves] if terms is None else as_list(terms)))):
        raise ValueError("there is no term to test: name one, such as terms='Intercept'")
    names = [checks.term("terms", name, [*design.positions, *curves]) for name in names]
    rows = [curves[name] if name in curves else identity[design.positions[name]] for name in names]
    found = [wald(fit._joint, some, null == "constant") for some in rows]
    found.append(wald(fit._joint, np.vstack(rows), null == "constant") if len(rows) > 1 else found[0])
    tests = pd.DataFrame(found, pd.Index([*names, "all"], name="term"))
    tests.attrs["null"] = "zero at every level" if null == "zero" else "the same at every level"
    return tests


def _curve_rows(fit: Surface) -> dict[str, np.ndarray]:
    """The directions in which each curve's fitted values vary most: in the others it is shrunk, and says nothing."""
    found, first = {}, len(fit.design.terms)
    columns = {term.name: term for term in fit._dataset.terms}
    for term in fit._curves:
        values = columns[term.name].dense()
        to_values = np.zeros((min(values.shape), fit._joint.estimate.shape[1]))
        to_values[:, first : first + values.shape[1]] = np.linalg.qr(values, mode="r")
        axes = np.linalg.svd(np.hstack(to_values @ fit._joint.own_roots), full_matrices=False)[0]
        rank = int(np.clip(np.round(fit._freedom_of(term)), 1, len(axes)))
        found[term.name], first = axes[:, :rank].T @ to_values, first + values.shape[1]
    return found
