"""Array types, named for their axes. Any axis of lanes or problems has length one where all share a value."""

from typing import Annotated, Any

import numpy as np
from jax import Array

Numeric = Any  # a NumPy array, a JAX array or a float, for code that serves them all; no checked type covers the three
Tree = Any  # arrays in tuples, dicts or `Pytree`s, which JAX maps over

# In the kernels, arrays end in an axis of lanes.
Lanes = Annotated[Numeric, "lanes"]
RowLanes = Annotated[Numeric, "rows lanes"]
ColumnLanes = Annotated[Numeric, "columns lanes"]
DesignLanes = Annotated[Numeric, "rows columns lanes"]
SquareLanes = Annotated[Numeric, "columns columns lanes"]
Seeds = Annotated[Array, "2 lanes"]

# In a plan, they begin with an axis of problems.
PerProblem = Annotated[Numeric, "problems 1"]
PerRow = Annotated[Numeric, "problems rows"]
PerColumn = Annotated[Numeric, "problems columns"]
Designs = Annotated[Numeric, "problems rows columns"]
Squares = Annotated[Numeric, "problems columns columns"]

# In a result, each variable's draws are laid out as ArviZ expects.
Draws = dict[str, Annotated[np.ndarray, "chains draws levels ..."]]


def aligned(draws: Draws) -> Draws:
    """Every variable at the same draws. Of very many effects, a fit keeps only one draw in every few."""
    lengths = [values.shape[1] for values in draws.values()]
    kept, step = min(lengths), max(lengths) // min(lengths)
    return {name: part if part.shape[1] == kept else part[:, : step * kept : step] for name, part in draws.items()}


def by_variable(values: np.ndarray) -> np.ndarray:
    """The same draws, with each variable's together in memory, which is how pairing and summaries read them."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(values, (0, 1), (-2, -1))), (-2, -1), (0, 1))
