"""Tables, plots, and the commands that read a saved fit."""

import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxqr
from jaxqr import cli
from jaxqr.fitting import naming
from jaxqr.outcomes import Survival

ROWS, LEVELS = 2000, [0.25, 0.5, 0.75]
HOSTILE = "[a] | 5% & $x_1^2$ \\input{b} <i>c</i> ~ β≥ -- #1\n*d*"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g, end = rng.uniform(1, 3, ROWS), rng.choice(["f", "m"], ROWS), rng.exponential(20, ROWS)
    y = np.exp(x / 2 + 0.3 * (g == "m") + rng.normal(size=ROWS) / 3)
    timed = {"time": np.minimum(y, end), "died": 1 * (y < end), "end": end, "visits": y.round()}
    return pd.DataFrame({"x": x, "g": g, "y": y, "firm": np.arange(ROWS) % 100} | timed)


@pytest.fixture(scope="module")
def fit(data):
    return jaxqr.fit("log(y) ~ x * g", data, LEVELS, cluster="firm")


def cells(page):
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(page).iter("tr")]


def test_a_table_holds_the_summaries_side_by_side(fit, data):
    other = jaxqr.rq("log(y) ~ x + I(x**2)", data, LEVELS)
    options = {"terms": ["x", "g", "I(x**2)"], "tau": [0.25, 0.75], "labels": {"g[T.m]": "Male"}, "stars": True}
    rows = cells(jaxqr.table({"Bayes": fit, "rq": other}, "html", **options))
    assert rows[:2] == [["", "Bayes", "rq"], ["", *["τ = 0.25", "τ = 0.75"] * 2]]
    assert [row[0] for row in rows[2:-1] if row[0]] == [
        "x",
        "Male",
        "I(x ** 2)",
        "Observations",
        "Clusters: firm",
        "Pseudo-R²",
    ]
    male = fit.summary().loc[(0.75, "g[T.m]")]
    assert rows[4][2:] == [f"{male.estimate:.3f}***", "", ""] and rows[5][2] == f"({male.se:.3f})"
    assert rows[8][1:] == ["2000"] * 4 and rows[9][1:] == ["100", "100", "", ""]
    assert "robust to dependence by firm, for Bayes" in rows[-1][0] and "adaptive sandwich, for rq" in rows[-1][0]


@pytest.mark.parametrize("factor", [1e-12, 1e-3, 1, 1e5, 1e15])
def test_digits_follow_the_units(fit, factor):
    summary = fit.summary() * factor
    rows = cells(jaxqr.table(summary, "html", terms="x"))
    np.testing.assert_allclose([float(cell.strip("()")) for cell in rows[2][1:]], summary["se"][:, "x"], rtol=0.05)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("sex[T.f]", "Women"),
        ("sex[T.m]:age", "Sex: m × Age"),
        ("sex[m - f]", "Sex: m − Women"),
        ("age:C(year, contr.sum)[T.12:30]", "Age × year: 12:30"),
        ("C(age)[T.3]", "Age: 3"),
        ("log(age / stage)", "log(Age / stage)"),
        ("ns(age, df=3)[2]", "ns(Age, df=3): 2"),
        ("age group", "age group"),
        ("C(year)[T.3]:z", "C(year)[T.3]:z"),
    ],
)
def test_a_columns_label_reaches_its_terms(name, wanted):
    assert naming.term(name, {"sex": "Sex", "sex = f": "Women", "age": "Age", "log": "no", "df": "no"}) == wanted


@pytest.fixture(scope="module")
def mixed(data):
    return jaxqr.fit("log(y) ~ s(x) + g + (1 | firm)", data.assign(firm=data.firm.map("{:03}".format)), LEVELS)


def test_a_table_shows_groups_and_smooths(fit, mixed):
    rows = cells(jaxqr.table([fit, mixed], "html", terms="g", labels={"firm": "Firm", "x": "Age"}))[4:-1]
    names = ["Observations", "Clusters: Firm", "Groups: Firm", "Firm: sd(Intercept)", "Pseudo-R²", "s(Age), edf"]
    assert [row[0] for row in rows] == names
    np.testing.assert_allclose(np.array(rows[3][4:], float), mixed.variance_components()["estimate"], rtol=0.005)


def test_plots_of_groups_and_smooths(mixed, data):
    axes = Figure().subplots()
    mixed.plot_smooths(labels={"x": "Age"}, ax=axes)
    assert axes.get_xlabel() == "Age" and axes.get_title().startswith("s(Age)")
    assert "for a new firm" in mixed.plot_quantiles("x").get_suptitle()
    points = mixed.plot_quantiles("x", at={"firm": "007"}, back_transform=True).axes[0].collections[0]
    np.testing.assert_allclose(points.get_offsets(), data.loc[data.firm == 7, ["x", "y"]])


def test_a_chart_for_a_new_group_has_the_shape_of_the_effects():
    rng, (label, t) = np.random.default_rng(0), np.divmod(np.arange(ROWS), 5)
    slopes = stats.norm.ppf((np.arange(ROWS // 5) + 0.5) / (ROWS // 5))
    rows = {"id": label, "t": t, "y": slopes[label] * t + rng.normal(size=ROWS) / 5}
    fit = jaxqr.fit("y ~ t + (1 + t | id)", rows, [0.1, 0.25, 0.75, 0.99])
    np.testing.assert_allclose(fit.predict({"t": [4]}).iloc[0], 4 * stats.norm.ppf(fit.levels), rtol=0.06)


def test_a_label_that_lost_its_leading_zeros_is_still_known(mixed):
    new = pd.DataFrame({"x": 2.0, "g": "f", "firm": ["007", "051", "100"]})
    assert mixed.predict(new.assign(firm=[7, 51, 100])).equals(found := mixed.predict(new))
    assert mixed.predict(new.assign(firm=pd.array([None] * 3, "Int64"))).iloc[2].equals(found.iloc[2])


def test_effects_that_are_not_identified_are_marked(data):
    end = np.where(data.g == "m", np.minimum(data.end, 2.2), data.end)
    cut = data.assign(time=np.minimum(data.y, end), died=data.y < end)
    with pytest.warns(jaxqr.JaxqrWarning, match="0.75"):
        fit = jaxqr.fit("log(time) ~ g", cut, [0.05, 0.75], outcome=Survival("died"))
    for found in fit, fit.effects(back_transform=True):
        assert [cell.endswith("†") for cell in cells(jaxqr.table(found, "html", terms="g"))[1][1:]] == [False, True]
    for figure in fit.plot(), fit.plot_effects(), fit.plot_quantiles():
        assert figure.get_suptitle().endswith("identified by the data at τ = 0.75")


def test_weights_of_new_rows_are_checked(data):
    fit = jaxqr.rq("y ~ x", data, weights="end")
    for ask in fit.effects, fit.calibration:
        with pytest.raises(ValueError, match="'end' must hold numbers that are not negative"):
            ask(new=data.assign(end=-data.end))


def test_labels_stay_text(fit, tmp_path):
    options = {"labels": {"x": HOSTILE}, "caption": HOSTILE}
    rows = cells(jaxqr.table({HOSTILE: fit}, "html", **options))
    assert rows[0][1] == rows[4][0] == HOSTILE
    jaxqr.table({HOSTILE: fit}, path=tmp_path / "t.md", **options)
    lines = [line for line in (tmp_path / "t.md").read_text("utf-8").splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {5} and "<i>" not in lines[4]
    latex = jaxqr.table({HOSTILE: fit}, "latex", **options)
    assert r"{[}a{]} \textbar{} 5\% \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{b\}" in latex
    assert jaxqr.table(fit, **options).count("\n") == jaxqr.table(fit, caption="a").count("\n")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(fit, tmp_path):
    tables = jaxqr.table({HOSTILE: fit, "b": fit}, "latex", labels={"x": HOSTILE}, caption=HOSTILE, stars=True)
    tables += jaxqr.table(fit.effects(by="g") * 1e12, "latex", intervals=True)
    source = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "t.tex").write_text(source, "utf-8")
    assert not subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True).returncode
    assert b"Overfull" not in (tmp_path / "t.log").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"format": "word"}, "format must be one of"), ({"terms": "z"}, "terms must be"), ({"tau": 0.1}, "no fit has")],
)
def test_a_tables_mistakes_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        jaxqr.table(fit, **options)


def test_plots_draw_into_given_axes(fit):
    figure = Figure()
    grid = figure.subplots(2, 3).ravel()
    assert fit.plot(["x", "g"], simultaneous=True, labels={"x": "$5"}, ax=grid[:2]) is figure
    fit.plot(ax=grid[2])
    fit.plot_quantiles(ax=grid[3])
    fit.plot_effects("x", by="g", ax=grid[4])
    fit.plot_calibration(by="g", ax=grid[5])
    assert len(figure.axes) == 6 and all(axes.has_data() for axes in grid) and not figure.get_suptitle()
    np.testing.assert_allclose(grid[4].lines[1].get_ydata(), fit.effects("x", by="g")["estimate"][:, "x", "m"])
    with pytest.raises(ValueError, match="has 2 panels, but ax holds 1"):
        fit.plot_quantiles(by="g", ax=grid[0])


def test_a_chart_shows_each_subgroup_above_its_bands(fit, data):
    boys = fit.plot_quantiles("x", by="g", back_transform=True, labels={"g = m": "Boys"}).axes[1]
    points, *bands = boys.collections
    np.testing.assert_allclose(points.get_offsets(), data.loc[data.g == "m", ["x", "y"]])
    x, y = boys.lines[0].get_data()
    np.testing.assert_allclose(y, fit.predict(pd.DataFrame({"x": x, "g": "m"}), back_transform=True)[0.25])
    assert boys.get_title() == "Boys" and len(bands) == 3 and all(band.zorder < points.zorder for band in bands)


def test_exact_fixed_effects_are_drawn_without_bands(data):
    assert len(jaxqr.rq("y ~ x + fe(firm)", data).plot_quantiles().axes[0].collections) == 1


def test_a_column_may_be_called_term(data):
    found = jaxqr.rq("y ~ x * term", data.assign(term=data.g)).effects("x", by="term")
    assert cells(jaxqr.table(found, "html"))[1][0] == "x, term = f"


def test_a_wild_row_does_not_flatten_the_curves(data):
    axes = jaxqr.rq("y ~ x", data.assign(y=data.y.mask(data.index == 0, 1e6)), LEVELS).plot_quantiles().axes[0]
    assert axes.get_ylim()[1] < 20 and "beyond the frame" in axes.texts[0].get_text()


@pytest.fixture
def main(fit, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", index=False)
    fit.save("fit.nc")
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


def test_commands_give_what_the_library_gives(main, fit, data):
    wanted = jaxqr.table({"A": fit, "B": fit}, "latex", labels={"x": "Age"}, stars=True)
    assert main("table . fit.nc --names A,B --format latex --label x=Age --stars")[:2] == (0, wanted)
    main("test . --null constant --out test.csv")
    np.testing.assert_allclose(pd.read_csv("test.csv", index_col=0), fit.test(null="constant"))
    main("effects . --x x --at g=f,m --between 1,2.5 --back-transform --out effects.csv")
    wanted = fit.effects("x", at={"g": ["f", "m"]}, between=(1, 2.5), back_transform=True)
    np.testing.assert_allclose(pd.read_csv("effects.csv").iloc[:, 3:], wanted)
    found = pd.read_csv(io.StringIO(main("predict . data.csv --cdf --keep firm")[1]))
    np.testing.assert_allclose(found, data[["firm"]].assign(cdf=fit.cdf(data)))
    found = pd.read_csv(io.StringIO(main("predict . data.csv --intervals --back-transform")[1]))
    np.testing.assert_allclose(found, fit.predict_interval(data, back_transform=True))
    assert main("plot . quantiles --by g --out chart.svg")[:2] == (0, "Wrote chart.svg\n")
    assert "--overwrite" in main("plot . calibration --out chart.svg")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("table none", "there is no file"),
        ("table . . --names A", "a different name to each"),
        ("effects . --at x=old", "x holds numbers"),
        ("predict . data.csv --cdf --simulate 3", "only one of"),
        ("plot . calibration --terms x --out a.png", "takes no --terms"),
        ("plot . quantiles --out a.doc", "the suffix of --out"),
        ("fit data.csv y~x --count --event died", "--count cannot be combined with --event"),
    ],
)
def test_a_commands_mistakes_are_one_line(main, line, message):
    status, _, error = main(line)
    assert status == 2 and message in error and error.count("\n") == 1


def test_the_command_fits_every_outcome(main, data):
    wanted = jaxqr.fit("time~x*g", data, LEVELS, outcome=Survival("died"))
    assert main("fit data.csv time~x*g --tau 0.25,0.5,0.75 --event died")[1] == f"{wanted!r}\n"
    assert "Count()" in main("fit data.csv visits~x*g --tau 0.25,0.5,0.75 --count")[1]
    assert "upper='end'" in main("fit data.csv time~x*g --tau 0.25,0.5,0.75 --upper end")[1]
