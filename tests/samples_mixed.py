"""A table with a column of each kind, for the tests of formulas."""

import numpy as np
import pandas as pd


def mixed(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(1, 9, rows), "z": rng.normal(size=rows), "k": rng.integers(2, 5, rows)})
    data = data.assign(g=rng.choice(list("abc"), rows), h=rng.choice(list("uv"), rows), b=data.x > 5, c=data.z > 0)
    return data.assign(y=1 + 2 * data.x + rng.normal(size=rows))
