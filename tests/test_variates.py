"""Random numbers and lane arithmetic against JAX, SciPy and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

from jaxqr.core import gaussian, noise, products, variates

LANES = 50_000
pytestmark = pytest.mark.usefixtures("x64")


def drawn(function, dtype):
    seed = np.random.default_rng(0).integers(2**32, size=(2, LANES), dtype=np.uint32)
    values = np.asarray(jax.jit(lambda seed: function(noise.Noise(seed, 3, dtype), jnp.ones(LANES, dtype)))(seed))
    assert values.dtype == dtype
    return values.astype(float)


def follows(values, cdf):
    return stats.kstest(values, cdf).pvalue > 1e-5


def test_threefry_is_jaxs():
    key, first, second = (
        np.random.default_rng(k).integers(2**32, size=n, dtype=np.uint32) for k, n in enumerate((2, 9, 9))
    )
    expected = threefry_2x32(key, np.append(first, second))
    np.testing.assert_array_equal(np.concatenate(noise.threefry(jnp.asarray(key), first, second)), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestLaws:
    def test_normal(self, dtype):
        first, second = drawn(lambda rng, one: jnp.stack([rng.normal(one.shape), rng.normal(one.shape)]), dtype)
        assert follows(first, "norm")
        assert follows((first + second) / 2**0.5, "norm")

    @pytest.mark.parametrize("mode", [0.0, 1e-7, 1.0, 300.0])
    def test_gig(self, dtype, mode):
        law = stats.geninvgauss(0.5, 2 * mode, scale=mode) if mode > 1e-3 else stats.gamma(0.5)
        assert follows(drawn(lambda rng, one: variates.gig(rng, mode * one, 2 * one), dtype)[:5000], law.cdf)

    @pytest.mark.parametrize("shape", [0.2, 1.0, 1e5])
    def test_gamma(self, dtype, shape):
        values = drawn(lambda rng, one: variates.any_gamma(rng, shape, 2.0, jnp.nan * one), dtype)
        assert np.isnan(values).mean() < 0.05
        assert follows(values[~np.isnan(values)], stats.gamma(shape, scale=0.5).cdf)

    @pytest.mark.parametrize(("mean", "cut"), [(0.3, 0.5), (0.1, 5.0), (-0.01, 40.0), (30.0, 1.0)])
    def test_restricted_normal(self, dtype, mean, cut):
        def draw(rng, one):
            return variates.normal_outside(rng.uniform((3, LANES)), mean * one, one, cut * one, jnp.nan * one)

        values, sides = drawn(draw, dtype), stats.norm.logsf([cut + mean, cut - mean])
        below = np.exp(sides[0] - np.logaddexp(*sides))
        laws = stats.truncnorm(-np.inf, -cut - mean, mean), stats.truncnorm(cut - mean, np.inf, mean)
        assert np.isnan(values).mean() < 0.05
        assert follows(values[~np.isnan(values)], lambda x: below * laws[0].cdf(x) + (1 - below) * laws[1].cdf(x))


@pytest.mark.parametrize(("rows", "columns", "copies"), [(7, 3, 9), (101, 5, 1), (45, 40, 9), (45, 40, 1)])
def test_products_and_the_solver(rows, columns, copies):
    rng = np.random.default_rng(1)
    X, w, beta = rng.normal(size=(rows, columns, copies)), rng.uniform(size=(rows, 9)), rng.uniform(size=(columns, 9))
    wide = np.broadcast_to(X, (rows, columns, 9))
    for function, argument, formula in [
        (products.times, beta, np.einsum("npl,pl->nl", wide, beta)),
        (products.transposed, w, np.einsum("npl,nl->pl", wide, w)),
        (products.outer_gram, beta, np.einsum("npl,pl,mpl->nml", wide, beta, wide)),
        (products.gram, w, gram := np.einsum("npl,nl,nql->pql", wide, w, wide)),
    ]:
        np.testing.assert_allclose(jax.jit(function)(X, argument), formula, atol=1e-11)
    value, sound = jax.jit(gaussian.solve)(gram, beta, beta[::-1])
    root = np.linalg.cholesky(gram[..., 0])
    np.testing.assert_allclose(value[:, 0], np.linalg.solve(root.T, np.linalg.solve(root, beta[:, 0]) + beta[::-1, 0]))
    np.testing.assert_allclose(jax.jit(gaussian.covariance_root)(gram)[..., 0], np.linalg.inv(root.T), atol=1e-11)
    assert sound.all()
    assert not jax.jit(gaussian.solve)(np.ones_like(gram), beta, beta)[1].any()


def test_sums_of_every_length():
    values = np.random.default_rng(2).integers(99, size=(2600, 2))
    for length in [*range(1, 300), 1091, 2600]:
        np.testing.assert_array_equal(products.inner(values[:length], values[:length]), (values[:length] ** 2).sum(0))
