"""A design with many dummies, as the few values that each row holds.

The kernels' coordinates mix all the columns, so they multiply by a small matrix first and by these rows after.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxqr import runner
from jaxqr.core import csr
from jaxqr.data.basis import Basis
from jaxqr.kernels.model import Sparse
from jaxqr.plan.offload import identity

FEWEST_VALUES = 2**18  # of X. A smaller one stays in cache, and shares its program with other designs
MOST_FILLED = 0.2  # of a sparse column's rows
LOOK_UP = 6  # values of a dense X that take as long as one that is looked up, with room to spare


class Factors(NamedTuple):
    """A model's X, as orthonormal dense columns and the sparse ones, times a matrix."""

    dense: np.ndarray
    sparse: Sparse

    def rows(self, some: np.ndarray | slice, dtype: type) -> tuple[np.ndarray, Sparse]:
        """Some rows of both parts."""
        matrix, index, values = self.sparse
        return self.dense[some].astype(dtype), Sparse(matrix, index[:, some].copy(), values[:, some].astype(dtype))

    def compressed(self, some: np.ndarray, last: np.ndarray, scales: np.ndarray) -> Any:
        """Some rows with a further column, each times its scale, as SciPy's sparse matrix in float32."""
        (matrix, index, values), dense = self.sparse, self.dense[some]
        values = np.hstack([dense, values[:, some].T, last]) * scales
        places = np.broadcast_to(np.arange(dense.shape[1]), dense.shape)
        places = np.hstack([places, dense.shape[1] + index[:, some].T, np.full(last.shape, len(matrix))])
        return csr.of_rows(values.astype(np.float32), places, len(matrix) + 1)


Finder = Callable[[Basis, np.ndarray], Factors | None]


def remembered() -> Finder:
    """`factors`, found once for each X. A GPU gets none, since its dense products are quicker."""
    known, looks_up, lock = dict[Hashable, Factors | None](), runner.on_cpu(), threading.Lock()

    def of(basis: Basis, X: np.ndarray) -> Factors | None:
        with lock:  # or each level's thread would find them again
            if looks_up and identity(X) not in known:
                known[identity(X)] = factors(basis, X)
        return known.get(identity(X))

    return of


def factors(basis: Basis, X: np.ndarray) -> Factors | None:
    """Of an X in the span of the basis, with any rows of zeros below. None if they would save little."""
    rows, columns = basis.X.shape
    if basis.X.size < FEWEST_VALUES or basis.defect:
        return None
    filled = basis.X != 0
    thin = (filled.mean(0) < MOST_FILLED) & (np.arange(columns) > 0)
    counts = (filled := filled[:, thin]).sum(1)
    if not thin.any() or (~thin).sum() + LOOK_UP * counts.max() > columns / 2:
        return None

    row, column = np.nonzero(filled)
    place = np.arange(len(row)) - (counts.cumsum() - counts)[row]
    index, values = np.zeros((counts.max(), len(X)), np.int32), np.zeros((counts.max(), len(X)))
    index[place, row], values[place, row] = column, basis.X[row, np.flatnonzero(thin)[column]]
    dense, triangle = np.linalg.qr(basis.X[:, ~thin])
    matrix = basis.white.matrix @ (basis.white.X.T @ X[:rows] / rows)
    matrix = np.vstack([triangle @ matrix[~thin], matrix[thin]])
    return Factors(np.pad(dense, ((0, len(X) - rows), (0, 0))), Sparse(matrix, index, values))
