"""The size and power of tests, and the coverage of bands, effects, survival times and counts.

`python scripts/inference [SECTION ...]` writes a page for each section in experiments/results/inference.
With --sets it only prints. The section `power` needs Rscript with quantreg.
"""

import argparse
import subprocess
import tempfile
import warnings
import zlib
from pathlib import Path

import designs
import numpy as np
import pandas as pd
from scipy import stats

import jaxqr

HERE = Path(__file__).parent
SETS, SEED, SIZE = 400, 2028, 0.05
GRIDS = {3: np.array([0.25, 0.5, 0.75]), 9: np.arange(1, 10) / 10, 19: np.arange(1, 20) / 20}
SAMPLES = (200, 0), (200, 40), (2000, 0), (2000, 100)  # rows and clusters
SIZE_CELLS = [*((*sample, "normal", count) for sample in SAMPLES for count in (3, 19)), (200, 0, "skewed", 9)]
SHORT = {
    "draws": 250,
    "warmup": 50,
    "thin": 1,
}  # a quarter of the default draws, and their Monte Carlo error counts too
FUNCTIONS = {"fit": lambda *given, **options: jaxqr.fit(*given, **options, **SHORT), "rq": jaxqr.rq}


def each(sets, *cell):
    """A generator for each data set, with its number."""
    key = zlib.crc32(repr(cell).encode())
    return ((np.random.default_rng([SEED, key, number]), number) for number in range(sets))


def fewer(sets, rows):
    return sets if rows <= 200 else sets // 2


def holds(lower, upper, truth):
    return (np.ravel(lower) <= np.ravel(truth)) & (np.ravel(truth) <= np.ravel(upper))


def size(sets):
    """The share of true nulls that a 5% test rejects, and of 95% bands that hold the whole truth.

    The model is y ~ x + z + g, where g is a factor of three, and only x has an effect.
    "One term" is the mean over the terms, and "all" is their joint test.
    """
    for cell in SIZE_CELLS:
        (rows, clusters, law, count), found = cell, {name: [] for name in FUNCTIONS}
        levels, line = GRIDS[count], np.linspace(-2, 2, 21)
        for rng, seed in each(fewer(sets if count == 3 else sets // 2, rows), *cell):
            data, quantiles = designs.shifted(rng, rows, clusters, law), designs.LAWS[law].ppf(levels)
            for name, function in FUNCTIONS.items():
                fit = function("y ~ x + z + g", data, levels, cluster="firm" if clusters else None, seed=seed)
                zero, constant = (fit.test(*given)["p_value"] < SIZE for given in ([["z", "g"]], [None, "constant"]))
                table = fit.summary(simultaneous=True)
                truth = np.column_stack([quantiles, np.tile([1, 0, 0, 0], (count, 1))])
                band = fit.predict_interval({"x": line, "z": 0 * line, "g": ["a"] * len(line)}, simultaneous=True)
                found[name].append(
                    {
                        "zero: one term": zero.iloc[:-1].mean(),
                        "zero: all": zero["all"],
                        "constant: one term": constant.iloc[:-1].mean(),
                        "constant: all": constant["all"],
                        "band of a coefficient": holds(table.lower, table.upper, truth)
                        .reshape(count, -1)
                        .all(0)
                        .mean(),
                        "band of the lines": holds(band["lower"], band["upper"], line[:, None] + quantiles).all(),
                    }
                )
        for name, values in found.items():
            labels = {"Rows": rows, "Clusters": clusters or "", "Errors": law, "Levels": count, "Sets": len(values)}
            yield labels | {"Fit": f"`{name}`"} | pd.DataFrame(values).mean().to_dict()


def power(sets):
    """The share of 5% tests that reject, beside quantreg's `anova.rq` on the same data. Rows are independent.

    "Constant" tests all slopes across the levels, where x scales the errors. "Zero" tests z and g at the median.
    """
    for rows, null, count in [
        (n, *test) for n in (200, 2000) for test in (("zero", 1), ("constant", 3), ("constant", 9))
    ]:
        levels, row = (
            GRIDS.get(count, np.array([0.5])),
            {"Rows": rows, "Null": null, "Levels": count, "Sets": fewer(sets // 2, rows)},
        )
        for measure, strength in ("size", 0), ("power", 3.5 / np.sqrt(rows)):
            change = {"shift" if null == "zero" else "spread": strength}
            cases = [designs.shifted(rng, rows, **change) for rng, _ in each(row["Sets"], rows, null, count, measure)]
            for name, function in FUNCTIONS.items() if strength else ():
                fits = (function("y ~ x + z + g", data, levels, seed=seed) for seed, data in enumerate(cases))
                tests = (fit.test(["z", "g"] if null == "zero" else None, null) for fit in fits)
                row[f"`{name}` power"] = np.mean([test.loc["all", "p_value"] < SIZE for test in tests])
            row[f"`anova.rq` {measure}"] = np.mean(anova(cases, levels) < SIZE)
        yield row


def anova(cases, levels):
    values = np.array([[data["y"], data["x"], data["z"], data["g"] == "b", data["g"] == "c"] for data in cases])
    with tempfile.TemporaryDirectory() as folder:
        values.tofile(f"{folder}/data")
        subprocess.run(["Rscript", HERE / "anova.R", folder, *map(str, [*values.shape[::-1], *levels])], check=True)
        return np.fromfile(f"{folder}/result")


def effects(sets):
    """The coverage of 95% intervals for average marginal effects, over the terms, subgroups and levels."""
    levels = np.array([0.1, 0.5, 0.9])
    for title, design in designs.EFFECTS.items():
        hits = []
        for rng, seed in each(sets // 2, title):
            case = design(rng, levels)
            table = FUNCTIONS["fit"](case.formula, case.data, levels, seed=seed, **case.options).effects(**case.asked)
            hits.append(holds(table.lower, table.upper, case.truth))
        yield {"Design": title, "Sets": len(hits)} | spread(hits)


def outcomes(sets):
    """The coverage of 95% intervals for survival times, counts and limits, over the coefficients and levels."""
    for title, design in designs.OUTCOMES.items():
        hits, errors, censored, tests = [], [], [], []
        for rng, seed in each(sets // 2, title):
            case = design(rng, GRIDS[3])
            fit = FUNCTIONS["fit"](case.formula, case.data, GRIDS[3], seed=seed, **case.options)
            table = fit.summary()
            hits.append(holds(table.lower, table.upper, case.truth))
            errors.append([table.estimate - case.truth.ravel(), table.se])
            censored.append(1 - np.mean(case.data.get("seen", 1)))
            tests.append(fit.test("z").loc["z", "p_value"] < SIZE)
        error, se = np.swapaxes(errors, 0, 1)
        ratios = {
            "largest bias / sd": abs(error.mean(0) / error.std(0)).max(),
            "se / sd": np.mean(se.mean(0) / error.std(0)),
        }
        yield (
            {"Design": title, "Sets": len(hits), "censored": np.mean(censored)}
            | spread(hits)
            | ratios
            | {"size of `test`": np.mean(tests)}
        )


def centiles(_):
    """Kolmogorov and Smirnov's test that the centiles of held-out rows are uniform, over five folds of real data."""
    from sklearn.datasets import load_diabetes
    from statsmodels.datasets import engel

    cases = {
        "Diabetes": ("log(target) ~ s(bmi) + bp + s5", load_diabetes(as_frame=True).frame),
        "Engel's households": ("foodexp ~ income", engel.load_pandas().data),
    }
    for title, (formula, data) in cases.items():
        folds = np.random.default_rng(SEED).permutation(len(data)) % 5
        found = pd.concat(jaxqr.fit(formula, data[folds != k], GRIDS[9]).cdf(data[folds == k]) for k in range(5))
        test, tails = stats.kstest(found, "uniform"), (found < 0.05) | (found > 0.95)
        labels = {"Data": title, "Formula": f"`{formula}`", "Rows": len(data)}
        yield labels | {"distance": test.statistic, "p": test.pvalue, "outside 0.05 to 0.95": tails.mean()}


def spread(hits):
    coverage = np.mean(hits, 0)
    return {"mean": coverage.mean(), "least": coverage.min(), "most": coverage.max()}


def line(cells):
    return "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def main():
    sections = {section.__name__: section for section in (size, power, effects, outcomes, centiles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--sets", type=int, help=f"data sets for the cheapest cells, in place of {SETS}")
    given = parser.parse_args()
    warnings.simplefilter("ignore", jaxqr.JaxqrWarning)
    for name in given.sections or sections:
        lines = [f"# {name.title()}\n", *(text.strip() for text in sections[name].__doc__.splitlines()), ""]
        for number, row in enumerate(sections[name](given.sets or SETS)):
            new = [line(row), line(["--:"] * len(row))] * (number == 0) + [line(row.values())]
            print(*new, sep="\n", flush=True)
            lines += new
        if not given.sets:
            folder = HERE.parents[1] / "experiments" / "results" / "inference"
            folder.mkdir(exist_ok=True)
            (folder / f"{name}.md").write_text("\n".join(lines).replace("\n\n\n", "\n\n") + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
