"""An array for xarray that is computed when it is first read, as a file's arrays are. This module imports xarray."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing


def array(compute: Callable[[], np.ndarray], shape: tuple[int, ...]) -> Any:
    """The floats that `compute` returns."""
    unread: Any = indexing.LazilyIndexedArray(_Computed(compute, shape))
    return indexing.CopyOnWriteArray(unread)


@dataclasses.dataclass(eq=False)
class _Computed(BackendArray):
    compute: Callable[[], np.ndarray]
    shape: tuple[int, ...]
    values: np.ndarray | None = None
    dtype = np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if self.values is None:
            self.values = self.compute()
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self.values.__getitem__
        )
