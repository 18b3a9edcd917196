"""Coverage of default intervals with group terms, and of known groups' predicted 10th centiles.

`python scripts/groups` writes experiments/results/groups/tables.md.
With --sets or parts of designs' names, it only prints.
"""

import argparse
import itertools
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import jaxqr
from jaxqr.data.design import build
from jaxqr.fitting import inputs
from jaxqr.outcomes import Continuous
from jaxqr.plan.groups.draws import of_beta
from jaxqr.plan.groups.pool import pool

SETS, SEED, LEVELS = 200, 2027, np.array([0.1, 0.5, 0.9])
BATCH, DRAWS = 50, 4000  # data sets at once, and draws of each estimate
SETS_A_PREDICTION = 14  # a share of rows needs fewer data sets than a share of intervals does
FRESH = 5  # rows for each one that is fitted
LAWS = {"normal": stats.norm(), "skewed": stats.gamma(2, loc=-(2**0.5), scale=0.5**0.5)}
GROUPS = {2: 150, 4: 80, 10: 40, 50: 20}  # for each size
SPREAD = 0.2  # the errors' scale is 1 + SPREAD·x, so the slope differs between levels
MODELS = {
    "intercepts": "(1 | g)",
    "slopes": "(1 + x | g)",
    "slopes left out": "(1 | g)",
    "fixed effects": "fe(g)",
    "two-way fixed effects": "fe(g) + fe(t)",
}


class Design(NamedTuple):
    model: str
    size: int
    law: str

    def __str__(self):
        return f"{self.model}, groups of {self.size}, {self.law}"

    @property
    def levels(self):
        """A slope that is left out moves the outer quantiles, so only a symmetric law's median keeps its truth."""
        return LEVELS[1:2] if self.model == "slopes left out" else LEVELS

    def draw(self, rng):
        """Rows to fit, and fresh ones. x varies within groups, and w between them unless effects are fixed."""
        count = GROUPS[self.size]
        g, t = np.divmod(np.tile(np.arange(count * self.size), 1 + FRESH), self.size)
        (u, v, w), x = rng.normal(size=(3, count))[:, g], rng.uniform(-1.5, 1.5, len(g))
        if "fixed" in self.model:
            x, w = x + u.clip(-2, 2) / 2, w + rng.normal(size=len(g))
        if "two-way" in self.model:
            u = u + rng.normal(size=self.size)[t]
        slope = (0.3 * u + 0.5 * v) * ("slopes" in self.model)
        y = 1 + u + (1 + slope) * x - w + (1 + SPREAD * x) * LAWS[self.law].rvs(len(g), random_state=rng)
        data = pd.DataFrame({"y": y, "x": x, "w": w, "g": g, "t": t})
        return data[: count * self.size], data[count * self.size :]

    def truth(self):
        q = LAWS[self.law].ppf(self.levels)
        return np.column_stack([1 + q, 1 + SPREAD * q, -np.ones_like(q)]).ravel()


def designs():
    for model, size, law in itertools.product(MODELS, GROUPS, LAWS):
        fewest = 10 if "fixed" in model else 4 if "slopes" in model else 2
        if size >= fewest and (model, law) != ("slopes left out", "skewed"):
            yield Design(model, size, law)


def estimates(formula, frames, levels):
    """`fit`'s estimates and standard errors, from one batch as in a study, which is three times as quick."""
    built = [build(formula, frame, True) for frame in frames]
    datasets = [inputs.dataset(one, Continuous(), inputs.terms_of(one, [])) for one in built]
    pooled = pool([one for one in datasets for _ in levels], levels.tolist() * len(frames), seed=0, thin=1)
    draws = np.array([of_beta(one, np.random.default_rng(0), (DRAWS,)) for one in pooled])
    return np.reshape([draws.mean(1), draws.std(1)], (2, len(frames), -1))


def measure(design, sets):
    rng, truth = np.random.default_rng([SEED, zlib.crc32(str(design).encode())]), design.truth()
    formula, pairs = f"y ~ x + w + {MODELS[design.model]}", [design.draw(rng) for _ in range(sets)]
    batches = ([data for data, _ in pairs[first : first + BATCH]] for first in range(0, sets, BATCH))
    estimate, se = np.hstack([estimates(formula, frames, design.levels) for frames in batches])
    below = [
        (fresh.y < jaxqr.fit(formula, data, 0.1).predict(fresh)[0.1]).mean() if 0.1 in design.levels else np.nan
        for data, fresh in pairs[: 1 + sets // SETS_A_PREDICTION]
    ]
    covered, sd = (np.abs(estimate - truth) <= stats.norm.ppf(0.975) * se).mean(0), estimate.std(0, ddof=1)
    return {
        "least coverage": covered.min(),
        "mean coverage": covered.mean(),
        "largest bias / sd": np.abs((estimate.mean(0) - truth) / sd).max(),
        "mean se / sd": (se.mean(0) / sd).mean(),
        "below the 10th centile": np.mean(below),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sets", type=int, default=SETS)
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for design in designs():
        if all(name in str(design) for name in arguments.names):
            found = measure(design, arguments.sets)
            if not rows:
                rows = [f"| Design | {' | '.join(found)} |", "|---" * (len(found) + 1) + "|"]
            rows.append(f"| {design} | {' | '.join(f'{value:.3f}' for value in found.values())} |".replace("nan", ""))
            print(rows[-1], flush=True)
    if not arguments.names and arguments.sets == SETS:
        path = Path(__file__).parents[2] / "experiments" / "results" / "groups" / "tables.md"
        path.parent.mkdir(exist_ok=True)
        note = f"95% intervals over {SETS} data sets. Each row sums up three coefficients at τ = 0.1, 0.5 and 0.9."
        path.write_text("\n".join(["# Group terms", "", note, "", *rows, ""]), "utf-8")


main()
