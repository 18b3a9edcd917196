"""Studies: their data, methods, failures, files and reports."""

import html
import json
import shutil
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from samples import SMALL_STUDY, line
from scipy import stats

import jaxqr
from jaxqr import Study, priors
from jaxqr.studies import wild
from jaxqr.studies.study import bundled
from jaxqr.studies.tiles import Worker

RESULTS = Path(__file__).parents[1] / "experiments" / "results"
NORMAL = {"e": {"dist": "Normal"}}


def data_of(lanes, **keys):
    return Worker(Study(methods=["qr"], **keys)).tile(0, np.arange(lanes))


@pytest.mark.parametrize("name", bundled())
def test_bundled_studies_are_valid(name):
    assert Study.read(name).scenarios


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RESULTS.glob("*/summary.csv")))
def test_committed_results_are_of_their_study(name):
    study, summary = Study.read(name), pd.read_csv(RESULTS / name / "summary.csv")
    assert set(summary["method"]) == set(study.methods)
    assert set(summary["replications"]) == {study.replications}
    assert summary["value"].notna().all() and not summary["failed"].any()


def test_error_laws_have_their_quantile_at_zero():
    mixture = [{"weight": 0.1, "dist": "Normal"}, {"weight": 0.9, "dist": "Laplace", "scale": 2, "shift": 1}]
    errors = {"mixed": {"mixture": mixture}, "gamma": distributions.Gamma(2.0), "t": {"dist": "StudentT", "df": 3}}
    errors["t"]["spread"] = {"square": [1]}
    design = {"n": 20_000, "beta": [1, 0, 2], "correlation": 0.5}
    tile = data_of(6, tau=[0.1, 0.7], errors=errors, design=design)
    residuals = tile.data.y - tile.data.X @ [1, 0, 2]
    np.testing.assert_allclose((residuals < 0).mean(1), [0.1, 0.7] * 3, atol=0.015)
    assert stats.kstest(residuals[2] + stats.gamma(2).ppf(0.1), stats.gamma(2).cdf).pvalue > 1e-5
    np.testing.assert_allclose(np.corrcoef(tile.data.X[0].T)[0], [1, 0.5, 0.25], atol=0.03)


def test_the_truth_follows_the_level():
    study = Study.read("five_errors_varying")
    tile = data_of(9, tau=study.tau, errors=study.errors, design=study.design.model_dump() | {"n": 20_000})
    below = tile.data.y < np.einsum("lnp,lp->ln", tile.data.X, tile.data.beta)
    for side in tile.data.X[..., 1] > 0, tile.data.X[..., 1] < 0:
        np.testing.assert_allclose((below * side).sum(1) / side.sum(1), tile.tau, atol=0.022)


@pytest.mark.slow
def test_the_papers_methods(tmp_path):
    results = jaxqr.run_study(Study.read("sparse").replace(replications=16), tmp_path)
    assert (results.replications["status"] != "failed").all()
    mad = results.replications.groupby("method")["mad"].median()
    assert (mad.drop("qr") < 0.8 * mad["qr"]).all()
    first, second = (results.estimates(name) for name in ("BrALqr.U", "BrALqr.N"))
    z = (first["estimate"] - second["estimate"]) / np.hypot(first["chain_mcse"], second["chain_mcse"])
    assert 0.8 < z.std() < 1.25


@pytest.mark.filterwarnings("ignore:too few rows")
@pytest.mark.slow
def test_a_replication_can_be_replayed(tmp_path):
    study = Study(**tomllib.loads(SMALL_STUDY) | {"draws": 4000})
    results = jaxqr.run_study(study, tmp_path)
    assert set(results.replications["status"]) == {"ok"}
    assert len(results.plot_traces(["BLqr"]).axes) == 4
    replayed = jaxqr.replay(study, "BLqr", 3, "t").summary()
    stored = results.estimates("BLqr").query("replication == 3 and tau == 0.25")
    gap = replayed["estimate"].to_numpy() - stored["estimate"]
    assert (abs(gap) < 4.5 * np.hypot(replayed["mcse"].to_numpy(), stored["chain_mcse"])).all()
    stored = results.estimates("qr").query("replication == 3 and tau == 0.25")
    np.testing.assert_allclose(jaxqr.replay(study, "qr", 3, "t").coef[0.25], stored["estimate"], atol=1e-9)


def test_failed_fits_stay_as_rows(tmp_path):
    def generate(key, tau):
        X = jax.random.normal(key, (10, 1))
        return {"X": X, "y": jnp.where(X[0, 0] > 1, jnp.nan, 2 * X[:, 0]), "beta": jnp.array([2.0])}

    def fragile(key, X, y, tau):
        return jnp.where(X[0] < -1, jnp.inf, X.T @ y / (X.T @ X)[0])

    results = jaxqr.run_study(Study(generator=generate, methods={"mine": fragile}, replications=50), tmp_path)
    reasons = results.replications["reason"].value_counts()
    assert set(reasons.index) == {"", "the estimate is not finite", "the data are not finite"}
    row = results.summary.query("metric == 'bias'").iloc[0]
    assert (row["replications"], row["failed"], row["value"]) == (50, 50 - reasons[""], pytest.approx(0, abs=1e-12))


@pytest.mark.parametrize(
    "part",
    [{"censored": {"lower": -0.5}}, {"binary": True}, {"groups": {"count": 12}}],
    ids=lambda part: next(iter(part)),
)
@pytest.mark.slow
def test_other_models_run_in_studies(tmp_path, part):
    design = {"n": 120, "beta": [1, 0], "intercept": 0.5} | part
    errors = {"e": {"dist": "Laplace", "scale": 2 if "binary" in part else 0.5}}
    study = Study(
        methods={"m": priors.Normal(0, 3)}, design=design, errors=errors, replications=32, draws=400, warmup=200
    )
    summary = jaxqr.run_study(study, tmp_path).summary.set_index(["metric", "term"])
    assert not summary["failed"].any()
    assert (summary.loc["bias", "value"].abs() < 4.5 * summary.loc["bias", "mcse"]).all()
    assert summary.loc[("coverage", ""), "value"] > 0.85


def test_a_real_data_study_scores_in_the_datas_units(tmp_path):
    line().assign(y=lambda d: 100 * d.y).to_csv(tmp_path / "data.csv", sep=";", decimal=",", index=False)
    (tmp_path / "s.toml").write_text('methods = ["qr"]\n[data]\nfile = "data.csv"\nformula = "y ~ x"')
    summary = jaxqr.run_study(tmp_path / "s.toml", tmp_path / "out").summary
    fitted = 100 * jaxqr.rq("y ~ x", line()).score()[0.5]
    assert fitted < summary.query("metric == 'pinball'")["value"].item() < 1.1 * fitted
    line(seed=1).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(ValueError, match="data gives other values"):
        jaxqr.run_study(tmp_path / "s.toml", tmp_path / "out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replications", "replicates", "replicates: is not a known key"),
        ("replications = 12", "replications = 1e9", "replications: should be a valid integer"),
        ("replications = 12", "replications = 1000000000", "replications: .* 1000000"),
        ("n = 15", "n = 1000000\np = 10000", "design: n: .* limit of 50,000,000"),
        ("n = 15", "n = 15\ncorrelation = 2", "design.correlation"),
        ("n = 15", "n = 15\np = 20", "qr needs n ≥ p"),
        ("0.25", "25", "tau: should be less than 1"),
        ('"qr"', '"qq"', "methods: qq"),
        ('"StudentT"', "\"__import__('os')\"", "errors.t: dist"),
        ("df = 4", "df = -4", "errors.t: df"),
        ("df = 4", "nu = 4", "errors.t: nu"),
        ("[design]", 'generator = "os.system"\n[design]', "generator"),
        ("[design]", "[design", "line"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(SMALL_STUDY.replace(old, new), encoding="utf-8")
    with pytest.raises(ValueError, match=message) as caught:
        jaxqr.run_study(tmp_path / "s.toml", tmp_path / "out")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_study_files_formula_cannot_run_code(tmp_path):
    line().to_csv(tmp_path / "data.csv", index=False)
    formula = f"y ~ I(x + open('{tmp_path}/ran', 'w').write('1'))"
    (tmp_path / "s.toml").write_text(f'methods = ["qr"]\n[data]\nfile = "data.csv"\nformula = {json.dumps(formula)}')
    with pytest.raises(ValueError, match="could run code"):
        Study.read(tmp_path / "s.toml")
    assert not (tmp_path / "ran").exists()


def test_names_stay_text(tmp_path):
    name = "=<b>a&b_c%</b>"
    study = Study(
        title=name, methods={name: "qr"}, errors={name: NORMAL["e"]}, design={"n": 9, "beta": [1]}, replications=5
    )
    jaxqr.run_study(study, tmp_path)
    read = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.glob("*.*") if path.name != ".lock"}
    assert html.escape(name) in read["report.html"] and "<b>" not in read["report.html"]
    assert "http" not in read["report.html"] and "<script" not in read["report.html"]
    assert r"=\textless{}b\textgreater{}a\&b\_c\%" in read["tables.tex"] and "<b>" not in read["tables.md"].replace(
        "\\<", ""
    )
    for file in "summary.csv", "replications.csv":
        assert set(pd.read_csv(tmp_path / file)[["method", "error"]].to_numpy().ravel()) == {f"'{name}"}


def test_format_1_still_opens_and_extends(tmp_path):
    stored = Path(__file__).parent / "stored" / "study-1"
    folder = shutil.copytree(stored, tmp_path / "study")
    jaxqr.Results(folder).write()
    before, after = (pd.read_csv(path / "summary.csv") for path in (stored, folder))
    pd.testing.assert_frame_equal(after[before.columns], before)
    longer = jaxqr.run_study(Study.read(folder / "study.toml").replace(replications=20), folder)
    assert set(longer.summary["replications"]) == {20}


@pytest.mark.parametrize("codes", [[99999] * 3, [-999, 1e15], [999] * 60])
def test_missing_value_codes_count_as_mild_outliers(codes):
    clean = line()
    coded = clean.assign(y=np.append(codes, clean.y[len(codes) :]))
    with pytest.warns(jaxqr.JaxqrWarning, match=rf"y holds wild values \({codes[0]}.* in {len(codes)} rows"):
        data = data_of(4, data={"table": coded, "formula": "y ~ x"}).data
    assert (data.unit < 2 * clean.y.std()).all() and np.abs(data.y_test).max() < 10
    X = np.column_stack([np.ones(300), clean.x])
    np.testing.assert_allclose(jaxqr.rq_many(X, wild.pulled_in(X, coded.y.to_numpy())), jaxqr.rq_many(X, coded.y))


def test_honest_extremes_stay():
    rng = np.random.default_rng(0)
    x, rare = np.append(rng.normal(size=299), 500), 1.0 * (np.arange(300) < 6)
    X, noise = np.column_stack([np.ones(300), x, rare, rare]), rng.normal(size=300)
    for y in x + noise, 1000 * rare + noise, np.exp(2 * noise), np.maximum(noise - 1, 0), rare:
        np.testing.assert_array_equal(wild.pulled_in(X, y), y)


def test_tables_name_least_squares_and_claim_no_certainty(tmp_path):
    methods = {"lasso": "lasso", "wide": lambda key, X, y, tau: (X[0], X[0] ** 2 + 100)}
    design = {"n": 15, "beta": [1]}
    study = Study(methods=methods, design=design, errors=NORMAL, replications=20, tables=["mmad", "coverage"])
    results = jaxqr.run_study(study, tmp_path)
    for text in repr(results), *((tmp_path / name).read_text("utf-8") for name in ("tables.md", "report.html")):
        assert "lasso (least squares)" in text
    assert "1.000 (>0.861)" in repr(results)  # 0.861 ** 20 = 0.05
    assert repr(results).isascii()
    assert set(results.summary["method"]) == set(methods)


def test_gibbs_moves_are_refused_for_censored_data_only_if_asked_for():
    keys = {"design": {"n": 15, "beta": [1], "censored": {"lower": 0}}, "errors": NORMAL}
    study = Study(methods=["BLqr"], **keys)
    assert study.methods["BLqr"].options(study.scenarios[0])["moves"] == "auto"
    assert study.methods["BLqr"].options(Study.read("sparse").scenarios[0])["moves"] == "gibbs"
    with pytest.raises(ValueError, match="mine: moves='gibbs' cannot sample a Censored outcome"):
        Study(methods={"mine": {"prior": "lasso", "moves": "gibbs"}}, **keys)
