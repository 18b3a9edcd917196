"""Designs have formulaic's columns and names, with or without the short cuts for plain numbers and categories."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from jaxqr.data.design import build

NAMES = ["y", "x", "b", "a b", "a:b", "größe", "1", "log", "Intercept"]
DATA = pd.DataFrame(np.random.default_rng(0).integers(9, size=(12, len(NAMES))), np.arange(12)[::-1], NAMES)


@pytest.mark.parametrize(
    ("terms", "plain"),
    [(terms, True) for terms in ("x + b", "b + x - 1", "1", "x + 1 + x", "`a b` + größe", "log", "0 + Intercept")]
    + [(terms, True) for terms in ("x*b", "`a:b`", "x + I(b)", "{x + 1}", "(x + b + log)**2", "exp(`a b`/9)", "x - 0")]
    + [(terms, True) for terms in ("g", "x + h + g + x:b", "C(h) + x", "C(b) + I(g)", "C(x > 3)", "C(x / 2)")]
    + [("(g + h + x)^3 - g:h", True)]
    + [(terms, True) for terms in ("g*x", "x + x:h", "(g + x):(g + x)", "(h + x + C(b) + g)^3", "0 + x + h:x")]
    + [(terms, False) for terms in ("2:x", "0 + g:h", "g/x", "x %in% g", "(g + h + x)^3 - g:x", "-1 + g + h")]
    + [(terms, False) for terms in ("C(g, Treatment('v'))", "C(h, contr.sum):x", "bs(x, df=4):g", "poly(x, 2) + I(g)")]
    + [(terms, False) for terms in ("C(g, levels=['v', 'u'])", "0 + cr(x, df=3)", "g + g:h")],
)
def test_designs_match_formulaics(terms, plain):
    data = DATA.astype(float).assign(g=list("uv" * 6), h=list("pqr" * 4))
    design, wanted = build(f"y ~ {terms}", data), model_matrix(terms, data)
    assert (design.spec.coding is None) == plain
    assert design.terms == list(wanted.columns)
    assert list(design.spec.term_indices.values()) == list(wanted.model_spec.term_indices.values())
    np.testing.assert_array_equal(design.X, wanted)
    np.testing.assert_array_equal(design.matrix(data[::-1]), wanted[::-1])


def test_arrays_and_lists_give_the_same_frame():
    pd.testing.assert_frame_equal(build("y ~ b + x", DATA).frame, build("y ~ b + x", DATA.to_dict("list")).frame)


def test_a_formula_does_not_remember_other_data():
    kinds = [DATA.x % 2, (DATA.x % 2).astype("category"), DATA.x % 2]
    assert [build("y ~ x", DATA.assign(x=x)).terms[1] for x in kinds] == ["x", "x[T.1]", "x"]


def test_the_frame_keeps_the_datas_order_and_is_apart_from_the_matrix():
    design = build("y ~ b + x", DATA)
    assert list(design.frame) == ["y", "x", "b"]
    design.frame.iloc[:, :] = -1.0
    np.testing.assert_array_equal(design.X[:, 1:], DATA[["b", "x"]])


def test_a_design_keeps_its_own_copy():
    data = {"x": np.arange(5.0), "y": np.arange(5.0)}
    design = build("y ~ x", data)
    data["x"][:] = data["y"][:] = 0
    assert design.X[4, 1] == design.y[4] == design.frame["x"][4] == 4
