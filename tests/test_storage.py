"""Saved fits: what they keep, what they refuse to run, and what happens when the disk is full."""

import ast
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples_mixed import mixed

import jaxqr
from jaxqr import JaxqrWarning
from jaxqr.data import formulas
from jaxqr.data.design import build

STORED = Path(__file__).parent / "stored"
DATA = mixed().assign(**{"a b": lambda d: d.z**2, "o": lambda d: pd.Categorical(d.g, list("cab"), ordered=True)})
SHIFT = 1.5  # a variable of the caller's, for the generated formulas
SETTINGS = jaxqr.load(STORED / "fit-1.nc").settings


def with_any_draws(design):
    """A fit without the cost of sampling."""
    rng, shape = np.random.default_rng(0), (2, 20, len(SETTINGS.levels))
    draws = {"beta": rng.normal(size=(*shape, len(design.terms))), "sigma": rng.uniform(1, 2, shape)}
    if "group" in design.roles:
        draws |= {"group_effect": rng.normal(size=(*shape, len(design.labels("group")))), "group_sd": draws["sigma"]}
    terms = [jaxqr.terms.RandomIntercept(by=name) for role, name in design.roles.items() if role == "group"]
    return jaxqr.Fit(design, dataclasses.replace(SETTINGS, terms=terms), draws, thin=1, chosen=None)


def reloaded(fit, folder, trust=False):
    fit.save(folder / "fit.nc")
    return jaxqr.load(folder / "fit.nc", trust)


def generated_number(rng, depth):
    if not depth:
        return rng.choice(["x", "z", "k", "`a b`", "Q('x')", "b", "(g == 'a')", "(o > 'c')", "(b & ~c)"])
    shapes = ["({0} + {1})", "({0} * {1})", "({0} - ({1} + x).mean())", "({0} / (x + abs({1})).max())", "center({0})"]
    shapes += ["scale({0} + z)", "log(1 + abs({0}))", "np.where({0} > np.median({1} + z), {1}, SHIFT)", "({0})**2"]
    shapes += [
        "np.maximum({0}, (z * {1}).quantile(0.3))",
        "(center({0}) * center({0}))",
        "(z - {0}).clip(-SHIFT, SHIFT)",
    ]
    return rng.choice(shapes).format(*(generated_number(rng, rng.integers(depth)) for _ in range(2)))


def generated_formula(rng):
    def factor():
        shapes = ["I({})", "I({})", "bs({} + z, df=4)", "ns({} + z, 3)", "cr({} + z, df=3)", "poly({} + z, 2)"]
        shapes += ["np.where({} + z > z.mean(), 'hi', 'lo')", "g", "factor(k)", "C(o, contr.sum)", "C(b)", "I(g + h)"]
        return rng.choice(shapes).format(generated_number(rng, 2))

    factors = list(dict.fromkeys(factor() for _ in range(3)))
    terms = factors[0] + "".join(rng.choice([" + ", " + ", ":", " * "]) + other for other in factors[1:])
    offset = rng.choice(["", f" + offset({generated_number(rng, 1)})"])
    return f"{rng.choice(['y', 'y - z', 'scale(y)'])} ~ {rng.choice(['', '0 + '])}{terms}{offset}"


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.filterwarnings("ignore:.*far outside the range")
def test_rows_predict_alike_alone_together_and_from_a_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    fit = with_any_draws(build(generated_formula(rng), DATA))
    new = DATA.sample(6, random_state=seed).assign(x=rng.uniform(0.5, 12, 6), z=rng.normal(1, 2, 6))
    together = fit.predict(new)
    assert together.notna().all(axis=None)
    pd.testing.assert_frame_equal(pd.concat(fit.predict(new[row : row + 1]) for row in range(6)), together, rtol=1e-9)
    np.testing.assert_allclose(fit.design.matrix(DATA[::-1]), fit.design.X[::-1], rtol=1e-9, atol=1e-12)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(new), together, check_exact=True)
    np.testing.assert_array_equal(loaded.design.y, fit.design.y)


@pytest.mark.filterwarnings("ignore:dropped")
def test_lags_and_long_identifiers_are_kept(tmp_path):
    ids = pd.array([None, *(10**17 + row // 10 for row in range(1, 60))], "Int64")
    data = DATA.assign(y=DATA.y.mask(DATA.index % 5 == 2), id=ids, other=ids[::-1], m=DATA.x.mask(DATA.b))
    fit = with_any_draws(build("y ~ . - m - other + lag(x) + m.fillna(0) + C(other)", data, group="id"))
    loaded, new = reloaded(reloaded(fit, tmp_path), tmp_path), data.assign(**{"lag(x)": 1.0})
    np.testing.assert_array_equal(loaded.design.X, fit.design.X)
    assert loaded.design.labels("group").tolist() == [10**17 + group for group in range(6)]
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    same_rows = new.iloc[[1] * 7].assign(id=ids[[0, 1, 10, 20, 30, 40, 50]])
    assert loaded.predict(same_rows).iloc[:, 0].nunique() == 7


def test_variables_are_stored_and_functions_are_not(tmp_path):
    def cubed(values):
        return values**3

    knots, new = np.array([3.0, 6.0]), {"x": [2.0, 7.0], "z": [0.5, 1.0]}  # noqa: F841
    fit = with_any_draws(build("y ~ bs(x, knots=knots) + cubed(z)", DATA))
    with pytest.warns(JaxqrWarning, match=r"cannot hold the functions or objects of yours in cubed\(z\)"):
        loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.coef, fit.coef)
    with pytest.raises(ValueError, match=r"column named 'cubed\(z\)'"):
        loaded.predict(new)
    np.testing.assert_allclose(loaded.predict(new | {"cubed(z)": [0.125, 1]}), fit.predict(new))
    np.testing.assert_allclose(jaxqr.load(tmp_path / "fit.nc", trust=True).predict(new), fit.predict(new))
    cubed = np.square  # noqa: F811, F841
    with pytest.warns(JaxqrWarning, match="using the stored results"):
        np.testing.assert_array_equal(jaxqr.load(tmp_path / "fit.nc", trust=True).design.X, fit.design.X)


@pytest.mark.parametrize("stored", ["fit-1-formulas.json", "fit-2.json"])
def test_released_fits_keep_their_estimates_and_predictions(stored, tmp_path):
    expected = json.loads((STORED / stored).read_text())
    for name, wanted in expected["fits"].items():
        fit = jaxqr.load(STORED / name, wanted["trust"])
        for loaded in fit, reloaded(fit, tmp_path, wanted["trust"]):
            assert loaded.coef[0.5].to_dict() == pytest.approx(wanted["coef"])
            np.testing.assert_allclose(loaded.predict(expected["new"])[0.5], wanted["predicted"])
            assert loaded.score().iloc[0] == pytest.approx(wanted["score"])
            assert loaded.calibrated == (stored == "fit-2.json")


def test_released_smooths_groups_and_outcomes_keep_their_answers():
    expected = json.loads((STORED / "fit-2-models.json").read_text())
    for name, wanted in expected["fits"].items():
        fit = jaxqr.load(STORED / name)
        for method, table in ("summary", fit.summary().iloc[:, :4]), ("predicted", fit.predict(expected["new"])):
            np.testing.assert_allclose(table.to_numpy(float).ravel(), wanted[method], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", ["fit-1-groups.nc", "fit-1-censored.nc", "fit-1-binary.nc"])
def test_released_models_keep_their_intervals(name, tmp_path):
    """The answers are those that version 0.1.0 gave. Group 99 is new."""
    wanted = json.loads((STORED / "fit-1-models.json").read_text())[name]
    fit, new = reloaded(jaxqr.load(STORED / name), tmp_path), {"x": [4.0, 7.0], "g": [1, 99]}
    found = {"summary": fit.summary().iloc[:, :4], "difference": fit.difference(0.75, 0.5), "loo": fit.loo()}
    found["predicted"] = fit.predict_proba(new) if "binary" in name else fit.predict(new)
    for method, table in found.items():
        np.testing.assert_allclose(table.to_numpy(float).ravel(), wanted[method], rtol=1e-6, err_msg=method)
    assert fit.diagnostics().index.str.startswith("sigma").any() != ("binary" in name)


SAVE_UNDER_A_SIZE_LIMIT = """
import resource, sys, jaxqr
fit = jaxqr.load(sys.argv[1])
for limit in 0, 100, 4096, 20_000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        fit.save(sys.argv[2])
    except OSError:
        print("refused")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_a_full_disk_leaves_the_old_file(tmp_path):
    (old := tmp_path / "fit.nc").write_text("the old file")
    command = [sys.executable, "-B", "-c", SAVE_UNDER_A_SIZE_LIMIT, STORED / "fit-1.nc", old]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.split()) == (0, ["refused"] * 4), done.stderr
    assert os.listdir(tmp_path) == ["fit.nc"]
    assert old.read_text() == "the old file"


CALLS = ["trap()", "trap(x)", "x.pipe(trap)", "x.apply(trap)", "x.agg('to_csv', path_or_buf='made')", "trap.mean()"]
CALLS += ["x.to_csv('made')", "np.save('made', x)", "open('made', 'w')", "eval('trap()')", "(lambda: trap())()"]
CALLS += ["[trap() for v in x]", "f'{trap()}'", "ｔｒａｐ()", "`trap`()", "Q('trap')()", "Q(trap())", "np.sum(trap)"]
CALLS += ["I(trap)()", "log.__globals__", "x.clip(*[trap()])", "x.clip(**{'lower': trap()})", "(v := trap())", "trap"]
CALLS += ["x.mean.__self__.to_csv('made')", "np.log.at(x, trap())", "pd.eval('trap()')", "x[trap()]", "contr.trap()"]
HIDING = ["I({})", "{{{}}}", "log({})", "scale(x, {})", "C(g, levels={})", "bs(x, df={})", "(x + {})", "(not {})"]
HIDING += ["[{}]", "{{1: {}}}", "(1 if x else {})", "({} or x)", "(x < 1 < {})", "x.clip({})", "({}).mean()", "lag({})"]
PLACES = ["y ~ {0}", "{0} ~ x", "`{0}` ~ x + {0}", "y ~ `{0}` + {0}", "y ~ {0}:`{0}`", "y ~ . + {0}", "y ~ offset({0})"]
PLACES += ["y ~ I(`{0}` + {0})", "y ~ Q({0!r}) + {0}", "y ~ x + {0} - `{0}`"]


@pytest.mark.filterwarnings("ignore:dropped", "ignore:invalid escape")
def test_the_guard_lets_no_code_through(tmp_path, monkeypatch):
    """Hostile calls, hidden in expressions and behind columns of the same name, and then mangled at random."""
    monkeypatch.chdir(tmp_path)
    rng, sprung, outcomes = np.random.default_rng(0), [], []

    class Trap:
        def __call__(self, *_, **__):
            sprung.append(formula)

        def __getattr__(self, _):
            return self()

    trap = Trap()  # noqa: F841
    for _ in range(2000):
        code = rng.choice([*CALLS, "x", "log(x)", "x.mean()", "2"])
        for _ in range(rng.integers(3)):
            code = rng.choice(HIDING).format(code)
        formula, mangled = rng.choice(PLACES).format(str(code)), rng.random() < 0.5
        if mangled:
            at = rng.integers(len(formula))
            formula = formula[:at] + rng.choice([*"`'\"\\(){}[]#%~.,\n ", ""]) + formula[at + rng.integers(2) :]
        try:
            spelling = ast.unparse(ast.parse(code))
        except SyntaxError:
            spelling = code
        data = {name: DATA.x for name in ("x", "y", str(code), spelling) if name != "trap"} | {"g": DATA.g}
        try:
            formulas.refuse_code(formula, list(data), "no")
            build(formula, data)
            outcomes.append("fitted")
        except ValueError as error:
            outcomes.append("refused" if "could run code" in str(error) else "faulty")
    assert not sprung
    assert not os.listdir(tmp_path)
    assert min(map(outcomes.count, ("fitted", "refused"))) > 30


@pytest.mark.parametrize("version", [1, 2])
def test_a_column_does_not_hide_a_call_in_a_saved_fit(tmp_path, capsys, version):
    import h5netcdf

    code = "print('it ran')"
    with_any_draws(build(f"`{code}` ~ x", DATA.rename(columns={"y": code}))).save(tmp_path / "fit.nc")
    with h5netcdf.File(tmp_path / "fit.nc", "a") as file:
        file.attrs["jaxqr"] = json.dumps(json.loads(file.attrs["jaxqr"]) | {"formula": f"`{code}` ~ x + {code}"})
        file.attrs["jaxqr_format"] = version
    with pytest.raises(ValueError, match="could run code"):
        jaxqr.load(tmp_path / "fit.nc")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "term",
    [
        "I(x + 9**9**9)",
        "I(x + 9**abs(9)**9**9)",
        "C(g * 10**12)",
        "I(x + I([0]) * 10**12)",
        "bs(x, df=10**9)",
        "poly(x, 10**9)",
        "I(x + np.power(10**30, 10**30))",
        "(" * 5000 + "x" + ")" * 5000,
        "I(" + "-" * 5000 + "x)",
    ],
    ids=lambda term: term[:30],
)
def test_a_formula_cannot_ask_for_endless_work(term):
    with pytest.raises(ValueError):
        build(f"y ~ {term}", DATA)
