"""What is timed. Each case names its work, its tool and its data."""

import dataclasses

import numpy as np

PRIORS = "normal lasso adaptive_lasso bridge elastic_net horseshoe spike_and_slab"
PRIORS += " reciprocal_lasso reciprocal_adaptive_lasso"


@dataclasses.dataclass(frozen=True)
class Case:
    section: str
    work: str
    tool: str
    n: int
    p: int  # with the intercept, where there is one
    tau: float = 0.5
    model: str = ""  # a prior or an outcome
    levels: int = 1
    seed: int = 0

    @property
    def taus(self):
        return [self.tau] if self.levels == 1 else list(np.arange(1, self.levels + 1) / (self.levels + 1))

    def data(self, copies=()):
        """Correlated normal x (the first column is ones), three unit slopes, and t₅ errors."""
        rng = np.random.default_rng([self.seed, self.n, self.p])
        X = rng.normal(size=(*copies, self.p, self.n))
        for j in range(1, self.p):
            X[..., j, :] = 0.5 * X[..., j - 1, :] + 0.75**0.5 * X[..., j, :]
        X[..., 0, :] = 1
        y = X[..., 1:4, :].sum(-2) + rng.standard_t(5, (*copies, self.n))
        if self.model == "groups":
            y += rng.normal(size=self.n // 10)[self.group]
        y = np.maximum(y, 0) if self.model == "censored" else 1.0 * (y > 0) if self.model == "binary" else y
        return X.swapaxes(-1, -2), y

    @property
    def group(self):
        return np.arange(self.n) // 10


def all_cases():
    yield Case("sweep", "sweep", "MCMCquantreg", 20, 10, model="normal")
    yield from (Case("sweep", "sweep", "jaxqr", 20, 10, model=prior) for prior in PRIORS.split())
    yield Case("sweep", "sample", "jaxqr", 20, 10, model="normal")
    yield from (Case("table", "table", tool, 20, 10) for tool in ("jaxqr", "MCMCquantreg"))

    for n, p in (20, 2), (200, 2), (500, 5), (5000, 20), (100_000, 20):
        for tau in 0.5, 0.1, 0.01:
            tools = ["jaxqr", "NUTS"] + ["MCMCquantreg"] * (n < 10_000 or tau == 0.5)
            yield from (Case("fit", "fit", tool, n, p, tau) for tool in tools)
    yield from (Case("fit", "fit", "jaxqr", n, p, levels=19) for n, p in ((500, 5), (5000, 20)))
    yield Case("million", "fit", "jaxqr", 1_000_000, 20)
    yield from (Case("million", "rq", tool, 1_000_000, 20) for tool in ("jaxqr", "quantreg"))
    yield from (Case("wide", "sweeps", "jaxqr", 100, p, model="lasso") for p in (250, 500, 1000, 2000))

    for n, p in (200, 2), (5000, 20), (100_000, 20):
        yield from (Case("rq", "rq", tool, n, p) for tool in ("jaxqr", "quantreg", "statsmodels"))
    yield from (Case("rq", "many", tool, 20, 10) for tool in ("jaxqr", "quantreg"))
    for n, p in (30, 2), (200, 2), (1000, 10), (20_000, 4):
        yield from (Case("rq", "bootstrap", tool, n, p) for tool in ("jaxqr", "quantreg"))

    yield from (Case("first", "first", tool, 235, 2) for tool in ("jaxqr", "NUTS"))
    yield Case("ten", "fit", "MCMCquantreg", 600, 9)
    yield from (Case("ten", work, "jaxqr", 600, 9) for work in ("fit", "rq"))
    for work, tool in ("intervals", "conquer"), ("intervals", "jaxqr"), ("fit", "jaxqr"):
        yield Case("conquer", work, tool, 100_000, 100)
    yield from (Case("levels", "fit", "jaxqr", 500, 5, levels=levels) for levels in (1, 79, 99, 999))
    for work in "predict", "summary", "sklearn", "command":
        yield from (Case("doors", work, "jaxqr", n, p) for n, p in ((200, 2), (100_000, 20)))

    for n, p in (200, 4), (5000, 20), (1_000_000, 10):
        yield from (Case("comparing", work, "jaxqr", n, p) for work in ("fit", "loo", "kfold"))

    for model in "lasso", "adaptive_lasso", "elastic_net", "horseshoe", "censored", "binary", "groups":
        yield from (Case("models", "fit", tool, 500, 10, model=model) for tool in ("jaxqr", "NUTS"))
    yield from (Case("models", "fit", tool, 500, 10, model="spike_and_slab") for tool in ("jaxqr", "SSVSquantreg"))
    for model in "bridge", "reciprocal_lasso", "reciprocal_adaptive_lasso":
        yield Case("models", "fit", "jaxqr", 500, 10, model=model)
    yield Case("models", "fit", "jaxqr", 100_000, 20, model="lasso")
    yield Case("models", "fit", "jaxqr", 200, 1000, model="horseshoe")
