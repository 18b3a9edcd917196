"""A formula means what its writer meant, or is refused with the right spelling."""

import functools
import pickle
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from samples_mixed import mixed
from scipy.interpolate import CubicSpline

import jaxqr
from jaxqr import JaxqrWarning
from jaxqr.data.design import build
from jaxqr.data.formulas import columns_in

pytestmark = pytest.mark.filterwarnings("error", "ignore:dropped")
DATA = mixed()
x, y, z, b, c, g = (DATA[name] for name in "xyzbcg")


def column(term, data=DATA):
    return build(f"y ~ 0 + {term}", data).X.squeeze()


@pytest.mark.parametrize(
    ("response", "wanted"),
    [
        ("y - z", y - z),
        ("y + z", y + z),
        ("y**2", y**2),
        ("y / x", y / x),
        ("-y", -y),
        ("100 * y", 100 * y),
        ("y - 1", y - 1),
        ("log(x) - z", np.log(x) - z),
        ("g == 'a'", g == "a"),
        ("{y * z}", y * z),
    ],
)
def test_the_response_is_arithmetic(response, wanted):
    np.testing.assert_allclose(build(f"{response} ~ k", DATA).y, wanted)


def test_a_dot_leaves_out_the_response_and_the_roles():
    assert build("scale(y) - Q('z') ~ . - g - h - k", DATA, weights="x").terms == ["Intercept", "b", "c"]
    with pytest.raises(ValueError, match="'gg' is not in the data"):
        build("y ~ . - gg", DATA)


@pytest.mark.parametrize(
    ("terms", "spelling"),
    [(f"x + {square}", "I(x**2)") for square in ("x**2", "x^2", "x:x", "x*x", "x*z*x", "x:z:x", "x*(x + z)")]
    + [(term, f"I({term})") for term in ("log(x)**2", "x**0.5", "x**-1", "2**x", "(x + 1)**2", "(x * z)**2")]
    + [(term, f"I({term})") for term in ("1 / x", "x / z", "x / 100", "2 * x", "x - z", "-x", "x - 2", "x + 2")]
    + [("(x - 1) * z", "I(x - 1)"), ("x > 3", "I(...)"), ("x:offset(z)", "a term of its own")],
)
def test_arithmetic_among_the_terms_is_refused(terms, spelling):
    with pytest.raises(ValueError, match=re.escape(spelling)):
        build(f"y ~ {terms}", DATA)


@pytest.mark.parametrize(
    "terms",
    ["(x + z)**2", "(x + z)^2", "x * z", "(x + z):(x + z)", ".**2", ". * z", "x * z * k - k - x:k - z:k - x:z:k"],
)
def test_the_algebra_of_terms_stays(terms):
    data = DATA if "k" in terms else DATA[["y", "x", "z"]]
    assert build(f"y ~ {terms}", data).terms == ["Intercept", "x", "z", "x:z"]


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("I(b & c)", b & c),
        ("I(~b | (x > 8))", ~b | (x > 8)),
        ("I(b and not c)", b & ~c),
        ("I(~(k - 2 == 0))", DATA.k != 2),
        ("I((x > 5) + (z > 0))", 1 * b + 1 * c),
        ("I(b - c)", 1 * b - 1 * c),
        ("I(2 < x < 5)", x.between(2, 5)),
        ("I(g in ['a', 'c'])", g != "b"),
        ("I(x if b else 0)", x * b),
        ("I(x - x[b].mean())", x - x[b].mean()),
        ("I(x - np.sort(x)[0])", x - x.min()),
        ("g.map({'a': 1, 'b': 2, 'c': 5})", g.map({"a": 1, "b": 2, "c": 5})),
        ("scale(Q('x'))", (x - x.mean()) / x.std()),
        ("log(x, 2)", np.log2(x)),
        ("np.select([x < 3, x < 6], [1, 2], 3)", 1 + (x >= 3) + 1 * (x >= 6)),
    ],
)
def test_expressions(term, wanted):
    np.testing.assert_allclose(column(term), wanted)
    np.testing.assert_allclose(column(term, DATA.astype({"g": "category", "b": "boolean", "k": "Int8"})), wanted)


@pytest.mark.parametrize("term", ["I(x > 3 & z > 0)", "I(x > 0 & b)", "I(~x)"])
def test_logic_needs_truths(term):
    with pytest.raises(ValueError, match="put each comparison in brackets"):
        column(term)


@pytest.mark.parametrize(
    ("term", "labels"),
    [
        ("np.where(b, 'hi', 'lo')", np.where(b, "hi", "lo")),
        ("I(g + h)", g + DATA.h),
        ("factor(k)", DATA.k),
        ("g.str.upper()", g),
        ("pd.cut(x, [0, 5, 9])", b),
        ("C(1 * b)", b),
    ],
)
def test_text_becomes_categories(term, labels):
    design = build(f"y ~ 0 + {term}", DATA)
    np.testing.assert_array_equal(design.X, pd.get_dummies(labels))
    np.testing.assert_array_equal(design.matrix(DATA[:1]), design.X[:1])


@pytest.mark.parametrize("term", ["C(g, levels=['a', 'b'])", "g.map({'a': 'A', 'b': 'B'})", "C(pd.cut(x, [3, 5, 9]))"])
def test_a_row_without_a_category_is_not_the_baseline(term):
    with pytest.raises(ValueError, match="category"):
        column(term)


def test_brackets_in_a_categorys_name():
    design = build("y ~ C(band, Treatment('(5, 9]'))", DATA.assign(band=pd.cut(x, [0, 5, 9])))
    assert design.terms[1] == "C(band, Treatment('(5, 9]'))[T.(0, 5]]"


def test_a_term_with_one_category_does_not_vanish_silently():
    with pytest.warns(JaxqrWarning, match="g gets no coefficient"):
        build("y ~ x + g", DATA[g == "a"])


def test_a_new_category_from_an_expression_is_refused():
    with pytest.raises(ValueError, match="has not seen"):
        build("y ~ C(x // 3)", DATA).matrix({"x": [50]})


def standardised(values):
    return (values - values.mean()) / values.std()


def winsorised(values):
    return np.clip(values, *np.quantile(values, [0.01, 0.99]))


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("I(x - x.mean())", 20 - x.mean()),
        ("I(x / max(x))", 20 / x.max()),
        ("I(x / len(x))", 20 / len(x)),
        ("I(center(x) * center(x))", (20 - x.mean()) ** 2),
        ("I(x - g.map(x.groupby(g).max()))", 20 - x[g == "a"].max()),
    ],
)
def test_statistics_are_those_of_the_fitted_rows(term, wanted):
    assert build(f"y ~ {term}", DATA).matrix({"x": [20, -7], "g": ["a", "b"]})[0, 1] == pytest.approx(wanted)


@pytest.mark.parametrize(
    "term", ["standardised(x)", "winsorised(x)", "x.rank()", "x.cumsum()", "x.groupby(g).transform('mean')", "lag(x)"]
)
def test_what_needs_other_rows_is_asked_for(term):
    design = build(f"y ~ I(2 * {term})", DATA)
    with pytest.raises(ValueError, match=re.escape(f"column named {term!r}")):
        design.matrix(DATA)
    np.testing.assert_array_equal(design.matrix({term: [3, np.nan]}), [[1, 6], [np.nan, np.nan]])


def test_a_dependence_that_only_new_rows_show_is_refused():
    def capped(values):
        return np.minimum(values, 50 * np.median(values))

    design = build("y ~ capped(x)", DATA)
    assert design.matrix({"x": [1000]})[0, 1] == 1000
    with pytest.raises(ValueError, match="together than apart"):
        design.matrix({"x": [1, 2, 1000]})


GAPS = DATA.assign(y=y.mask(DATA.index % 5 == 0), x=x.mask(DATA.index % 7 == 0), w=DATA.index % 11)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("lag(x)", GAPS.x.shift()),
        ("lag(x, 2)", GAPS.x.shift(2)),
        ("diff(x)", GAPS.x.diff()),
        ("I(x - lag(x))", GAPS.x.diff()),
        ("lag(g)", g.shift()),
        ("lag(x > 5)", (1.0 * b).where(GAPS.x.notna()).shift()),
        ("I(x.diff().fillna(0))", GAPS.x.diff().fillna(0)),
        ("I(x.groupby(g).shift())", GAPS.x.groupby(g).shift()),
        ("I(x.groupby(g).rolling(2).mean().droplevel(0))", GAPS.x.groupby(g).rolling(2).mean().droplevel(0)),
    ],
)
def test_lags_are_taken_before_rows_are_dropped(term, values):
    design, wanted = build(f"y ~ {term}", GAPS, weights="w"), build("y ~ v", GAPS.assign(v=values), weights="w")
    np.testing.assert_array_equal(design.X, wanted.X)
    np.testing.assert_array_equal(design.y, y[design.row_names])


def test_an_offset():
    fit, plain = jaxqr.rq("y ~ x + offset(z) + offset(log(k))", DATA), jaxqr.rq("I(y - (z + log(k))) ~ x", DATA)
    np.testing.assert_allclose(fit.coef, plain.coef)
    np.testing.assert_allclose(fit.design.offset, z + np.log(DATA.k))
    np.testing.assert_allclose(fit.predict(DATA[:5])[0.5], (plain.predict(DATA)[0.5] + fit.design.offset)[:5])
    np.testing.assert_allclose(fit.score(), plain.score())
    assert fit.predict({"x": [1], "z": [np.nan], "k": [2]}).isna().all(axis=None)
    np.testing.assert_allclose(fit.plot_quantiles("x").axes[0].collections[0].get_offsets()[:, 1], y)


def test_natural_splines():
    design = build("y ~ ns(x, df=4)", DATA)
    knots = np.quantile(x, np.linspace(0, 1, 5))
    curve = CubicSpline(knots, [1, -2, 0.5, 3, 0], bc_type="natural")
    coefficients = np.linalg.lstsq(design.X, curve(x))[0]
    np.testing.assert_allclose(design.X @ coefficients, curve(x), atol=1e-10)
    straight = curve(x.max()) + curve(x.max(), 1) * (20 - x.max())
    assert design.matrix({"x": [20]}) @ coefficients == pytest.approx(straight)
    np.testing.assert_allclose(design.matrix({"x": [x.min()]})[0, 1:], 0, atol=1e-12)


@pytest.mark.parametrize("terms", ["cr(x, df=4)", "cc(x, df=4)", "h * cr(x, df=4)", "0 + cr(x, df=4)"])
def test_cubic_splines_beside_an_intercept(terms):
    assert build(f"y ~ {terms}", DATA).basis.defect is None


def test_a_spline_beyond_the_data():
    design = build("y ~ bs(x, df=4)", DATA)
    cubic = np.linalg.lstsq(design.X, x**3)[0]
    np.testing.assert_allclose(design.matrix({"x": [0.8, 9.3]}) @ cubic, [0.8**3, 9.3**3])
    with pytest.warns(JaxqrWarning, match="30 lies far outside"):
        design.matrix({"x": [30]})


def test_the_callers_variables_and_functions():
    def hinge(values, at):
        return np.maximum(values - at, 0)

    knots, scale, noise = [3, 6], 2, np.arange(len(x)) % 4
    (design,) = [build("y ~ hinge(x, knots[0]) + I(scale * z) + noise", data) for data in [DATA]]
    np.testing.assert_allclose(design.X[:, 1:].T, [hinge(x, knots[0]), scale * z, noise])
    knots[0] = 100
    np.testing.assert_allclose(design.matrix({"x": [5], "z": [1], "noise": [7]}), [[1, 2, 2, 7]])
    with pytest.raises(ValueError, match="column named 'noise'"):
        design.matrix(DATA)


@pytest.mark.parametrize("term", ["short", "id", "C(type)", "shuffled", "nothing(x)"])
def test_a_variable_that_is_no_column_is_refused(term):
    short, shuffled = np.arange(3), x[::-1]  # noqa: F841
    with pytest.raises(ValueError, match=re.search(r"\w+", term.removeprefix("C("))[0]):
        build(f"y ~ {term}", DATA)


def test_a_function_that_has_changed_since_the_fit():
    power = 2

    def raised(values):
        return values**power

    design = build("y ~ raised(x)", DATA)
    power = 3
    with pytest.raises(ValueError, match="no longer gives"):
        design.matrix(DATA)


def test_a_function_named_like_a_transform():
    def center(values):
        return values

    with pytest.warns(JaxqrWarning, match="rename your own center"):
        assert build("y ~ center(x)", DATA).X[:, 1].mean() == pytest.approx(0)


def test_unusual_names():
    numbered = pd.DataFrame(DATA[["x", "z", "y"]].to_numpy())
    design = build("`2` ~ .", numbered)
    assert design.terms == ["Intercept", "0", "1"]
    np.testing.assert_array_equal(design.matrix(numbered), build("y ~ x + z", DATA).X)
    assert build("Q(2) ~ .", numbered, weights=0).terms == ["Intercept", "1"]
    renamed = DATA.assign(**{"Sepal.Length": x, "yield": x, "it's": x})
    for name in "Sepal.Length", "`yield`", "`it's`":
        np.testing.assert_array_equal(column(f"log({name})", renamed), np.log(x))
    with pytest.raises(ValueError, match="both be named 'log.x.'"):
        build("y ~ log(x) + `log(x)`", DATA.assign(**{"log(x)": z}))


def test_the_columns_that_a_formula_names():
    found = columns_in(
        "log(y) - a.b ~ . - id + C(k, Sum) + factor(Q('m n')) + C(j):j + I(x - np.pi * x.mean()) + offset(z)"
    )
    assert found == {"y": False, "a.b": False, "k": True, "m n": True, "j": False, "x": False, "z": False}


LONG = [None, *(10**17 + row // 10 for row in range(1, len(DATA)))]
WITH_IDS = DATA[["y", "x", "g"]].to_dict("list") | {"id": LONG}


@pytest.mark.parametrize(
    "data",
    [
        WITH_IDS,
        pyarrow.table(WITH_IDS),
        polars.DataFrame(WITH_IDS),
        DATA.assign(id=pd.array(LONG, "Int64")),
        pyarrow.table(WITH_IDS).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["lists", "arrow", "polars", "nullable", "arrow-backed"],
)
def test_long_identifiers_stay_distinct(data):
    wanted = np.arange(1, len(DATA)) // 10
    design = build("y ~ 0 + C(id) + x + g", data, cluster="id")
    np.testing.assert_array_equal(design.X[:, :6].argmax(1), wanted)
    np.testing.assert_array_equal(design.index("cluster"), wanted)
    np.testing.assert_array_equal(design.matrix(data)[1:], design.X)
    np.testing.assert_array_equal(build("y ~ I(id % 2)", data, group="id").index("group"), wanted)


def test_identifiers_that_floats_have_rounded_are_refused():
    with pytest.raises(ValueError, match="'id' holds labels as floats"):
        build("y ~ x", DATA.assign(id=1e17 + 16 * DATA.index), cluster="id")


def test_arrow_keeps_the_order_of_categories():
    table = pyarrow.Table.from_pandas(DATA.assign(g=pd.Categorical(g, ["c", "a", "b"])))
    assert build("y ~ g + b", table).terms == ["Intercept", "g[T.a]", "g[T.b]", "b"]


def test_designs_can_be_pickled():
    design = build("y ~ cr(x, df=3) + C(g, Treatment('b')) + z.apply(lambda v: 2 * v) + I(~b) + ns(z, 2)", DATA)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(design)).matrix(DATA), design.X)


def test_threads_leave_the_seed_and_the_filters_alone(request):
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)
    data, state, filters = DATA.assign(**{"a b": x}), np.random.get_state(), list(warnings.filters)
    formula = "y ~ scale(`a b` * `a b`) + C(g) + bs(z, df=4)"
    with ThreadPoolExecutor(4) as pool:
        matrices = list(pool.map(lambda _: build(formula, data).matrix(data), range(24)))
    np.testing.assert_array_equal(matrices, [matrices[0]] * 24)
    np.testing.assert_equal(np.random.get_state(), state)
    assert warnings.filters == filters
