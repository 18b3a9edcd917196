"""Counter-based random numbers with an independent stream in each lane."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

Shape = tuple[int, ...]


def threefry(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32, JAX's default generator, bit for bit.

    JAX's own is a loop on a CPU and wants a new key for each call. Written out, it fuses with
    the arithmetic that consumes it.
    """
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    first, second = first + keys[0], second + keys[1]
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            first = first + second
            second = ((second << turn) | (second >> (32 - turn))) ^ first
        first, second = first + keys[block % 3], second + (keys[(block + 1) % 3] + np.uint32(block))
    return first, second


_threefry = jax.jit(threefry)  # traced once for each shape, however often it is called


class Noise:
    """The random numbers of one sweep: a function of a lane's seed and the sweep's number alone.

    Shapes include the lane axis. Calls are numbered as they are traced, so draw what a
    `lax` loop needs before the loop.
    """

    def __init__(self, seed: Array, sweep: Array, dtype: DTypeLike) -> None:
        self._seed, self._sweep, self._used = seed, jnp.asarray(sweep, jnp.uint32), 0
        self.dtype = jnp.dtype(dtype)

    def uniform(self, shape: Shape) -> Array:
        """Uniform on the open interval (0, 1)."""
        count = math.prod(shape[:-1])
        counter = lax.iota(jnp.uint32, count).reshape(*shape[:-1], 1) + np.uint32(self._used)
        self._used += count
        high, low = _threefry(self._seed, self._sweep, counter)
        if self.dtype == jnp.float32:
            bits = (high >> 9) | np.uint32(0x3F800000)
        else:
            bits = (high.astype(jnp.uint64) << 20) | (low >> 12) | np.uint64(0x3FF0000000000000)
        # The bits spell a float in [1, 2); half a step moves it off both ends.
        return lax.bitcast_convert_type(bits, self.dtype) - (1 - float(jnp.finfo(self.dtype).eps) / 2)

    def normal(self, shape: Shape) -> Array:
        """Standard normal."""
        return math.sqrt(2) * lax.erf_inv(2 * self.uniform(shape) - 1)

    def exponential(self, shape: Shape) -> Array:
        """Exponential with rate one."""
        return -jnp.log(self.uniform(shape))

    def sign(self, shape: Shape) -> Array:
        """Minus or plus one."""
        return jnp.sign(self.uniform(shape) - 0.5)
