"""SciPy's sparse matrices, for rows that each hold the same number of values."""

import numpy as np
from scipy.sparse import csr_array


def of_rows(values: np.ndarray, places: np.ndarray, columns: int) -> csr_array:
    """Each value is in the column that its place gives. Both are (rows, values in a row)."""
    starts = values.shape[1] * np.arange(len(values) + 1)
    return csr_array((values.ravel(), places.ravel(), starts), (len(values), columns))
