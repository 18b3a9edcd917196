"""The shapes in which work reaches a compiled program: rows padded to a few sizes, and lanes in tiles."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxqr.core.products import VECTOR
from jaxqr.runner import devices, threads

CPU_LANES = 64  # a tile this wide stays in cache and still hides the cost of calling each operation
CPU_VALUES = 2**22  # in a tile, for the same reason
GPU_LANES = 2**14  # these keep a card busy, and more would only make checkpoints rarer
GPU_BYTES = 2**32  # the same, for larger problems
TINY = 1000  # values in a lane, below which the call costs as much as the work


def tile_width(lanes: int, doubles: float) -> int:
    """Lanes to a call, if each holds so many values: enough to fill a GPU, or a cache's worth on a CPU."""
    if devices.on_cpu():
        return int(np.clip(2 ** np.floor(np.log2(CPU_VALUES / doubles)), 1, CPU_LANES))
    cards = devices.current()
    budget = min(GPU_BYTES, devices.capacity(cards[0]) / 2)
    return equal_width(lanes, min(GPU_LANES, int(budget / (8 * doubles)), -(-lanes // len(cards))))


def equal_width(lanes: int, most: int) -> int:
    """The least width that needs no more tiles than `most` does."""
    return -(-lanes // -(-lanes // max(most, 1)))


def padding_rows(rows: int) -> int:
    """The rows that are lacking from the next of four sizes in each octave."""
    return -rows % int(max(VECTOR, 2 ** (rows.bit_length() - 3)))


def padded(arrays: Any, least: int = 0) -> Any:
    """The arrays with rows of zeros, `padding_rows` of them or up to `least`, so that near sizes share a program."""

    def longer(values: np.ndarray) -> np.ndarray:
        rows = max(padding_rows(len(values)), least - len(values))
        return np.concatenate([values, np.zeros((rows, *values.shape[1:]), values.dtype)]) if rows else values

    return jax.tree.map(longer, arrays)


def in_tiles(function: Callable[[np.ndarray], np.ndarray], lanes: int, doubles: float) -> np.ndarray:
    """Apply a function to the lane numbers of each tile, and join its results along their last axis."""
    width = min(2 * CPU_LANES if devices.on_cpu() and doubles < TINY else tile_width(lanes, doubles), lanes)
    tiles = np.minimum(np.arange(0, lanes, width)[:, None] + np.arange(width), lanes - 1)
    return np.concatenate(threads.each(functools.partial(threads.counted, function), tiles), -1)[..., :lanes]
