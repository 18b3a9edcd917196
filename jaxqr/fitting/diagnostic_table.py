"""ArviZ's table of diagnostics. ArviZ takes one value's chains at a time, which is slow for a term's many effects."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxqr import runner
from jaxqr.diagnostics import BLOCK, diagnose, effective_size

if TYPE_CHECKING:
    import xarray


def of(posterior: "xarray.Dataset") -> pd.DataFrame:
    """A row for each value of each variable, with a label such as beta[0.5, x]."""
    labels, blocks = [], []
    for name, variable in posterior.items():
        places = itertools.product(*(map(str, variable[axis].to_numpy().tolist()) for axis in variable.dims[2:]))
        labels += [f"{name}[{', '.join(place)}]" for place in places]
        draws = variable.to_numpy().reshape(*variable.shape[:2], -1)
        blocks += np.split(draws, range(BLOCK, draws.shape[-1], BLOCK), -1)
    parts = runner.each_in_numpy(_columns, blocks)
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, labels)


def _columns(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The Monte Carlo error of an sd follows from that of the mean square, by the delta method."""
    runner.check_in()
    found, squares = diagnose(draws := np.ascontiguousarray(draws)), (draws - draws.mean((0, 1))) ** 2
    variance = squares.mean((0, 1))
    of_sd = squares.std((0, 1)) / (2 * np.sqrt(effective_size(squares) * np.where(variance > 0, variance, 1)))
    found["mcse_mean"] = found.pop("mcse")
    return found | {"mcse_sd": of_sd}
