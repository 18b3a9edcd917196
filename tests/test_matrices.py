"""The short cuts for plain numeric columns give what formulaic and the full cleaning give."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from jaxqr.data import matrices
from jaxqr.data.design import build

NAMES = ["y", "x", "b", "a b", "a:b", "größe", "1", "log", "Intercept"]
DATA = pd.DataFrame(np.random.default_rng(0).integers(9, size=(12, len(NAMES))), np.arange(12)[::-1], NAMES)


@pytest.mark.parametrize(
    ("terms", "plain"),
    [(terms, True) for terms in ("x + b", "b + x - 1", "1", "x + 1 + x", "`a b` + größe", "log", "0 + Intercept")]
    + [(terms, False) for terms in ("x*b", "`a:b`", "x + I(b)", "2:x")],
)
def test_designs_match_formulaics(terms, plain):
    design, wanted = build(f"y ~ {terms}", DATA), model_matrix(terms, DATA.astype(float))
    assert isinstance(design.spec, matrices.Plain) == plain
    assert design.terms == list(wanted.columns)
    assert design.spec.term_indices == wanted.model_spec.term_indices
    np.testing.assert_array_equal(design.X, wanted)
    np.testing.assert_array_equal(design.matrix(DATA[::-1]), wanted[::-1])


def test_arrays_and_lists_give_the_same_frame():
    pd.testing.assert_frame_equal(build("y ~ b + x", DATA).frame, build("y ~ b + x", DATA.to_dict("list")).frame)


def test_a_formula_does_not_remember_other_data():
    kinds = [DATA.x % 2, (DATA.x % 2).astype("category"), DATA.x % 2]
    assert [build("y ~ x", DATA.assign(x=x)).terms[1] for x in kinds] == ["x", "x[T.1]", "x"]


def test_a_design_keeps_its_own_copy():
    data = {"x": np.arange(5.0), "y": np.arange(5.0)}
    design = build("y ~ x", data)
    data["x"][:] = data["y"][:] = 0
    assert design.X[4, 1] == design.y[4] == design.frame["x"][4] == 4
