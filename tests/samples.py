"""Data and helpers that several test files use."""

import numpy as np
import pandas as pd
import pytest


def mostly_slow(cases, *quick):
    """Parameters that are all marked slow but for the quick ones."""
    wrapped = [case if isinstance(case, tuple) else (case,) for case in cases]
    marks = [() if case in quick else pytest.mark.slow for case in cases]
    return [pytest.param(*values, marks=mark) for values, mark in zip(wrapped, marks, strict=True)]


def line(rows=300, seed=0):
    """y = 1 + 2x + N(0, 1)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=rows)})


def engel():
    from statsmodels.datasets import engel

    return engel.load_pandas().data


def frame(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def agree(first, second):
    """Whether two summaries' estimates differ by no more than Monte Carlo error."""
    noise = np.hypot(first["mcse"].to_numpy(), second["mcse"].to_numpy())
    return (np.abs(first["estimate"].to_numpy() - second["estimate"].to_numpy()) <= 4.5 * noise).all()


SMALL_STUDY = """
replications = 12
tau = [0.25, 0.5]
methods = ["BLqr", "qr"]
draws = 80
warmup = 20

[design]
n = 15
beta = [1, 0]

[errors]
t = { dist = "StudentT", df = 4 }
"""
