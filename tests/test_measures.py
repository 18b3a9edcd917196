"""A study's measures on cases small enough to compute by hand."""

import numpy as np
import pytest
from pytest import approx

import jaxqr
from jaxqr.studies import measures


def test_measures_of_four_replications():
    estimate = np.array([[1.0, 0], [2, 0], [3, 0], [6, 4]])
    fits = {
        "estimate": estimate,
        "truth": np.tile([2.0, 0], (4, 1)),
        "se": np.array([[1.0, 1], [1, 1], [2, 1], [4, 1]]),
    }
    fits |= {"lower": estimate - 1.5, "upper": estimate + 1.5, "selected": estimate > 1.5}
    fits |= {"mad": np.array([1.0, 2, 3, 10]), "pinball": np.array([1.0, 1, 3, 3])}
    found = list(measures.of_cell(fits, 0))
    first = {name: [np.ravel(part)[0] for part in figure] for name, figure in reversed(found)}
    # The first term's errors are -1, 0, 1, 4: variance 14/3. Their squares 1, 0, 1, 16 have variance 59.
    assert first["bias"] == approx([1, (14 / 3 / 4) ** 0.5])
    assert first["rmse"] == approx([4.5**0.5, (59 / 4) ** 0.5 / (2 * 4.5**0.5)])
    # The squared deviations 4, 1, 0, 9 have variance 49/3.
    assert first["sd"] == approx([(14 / 3) ** 0.5, 4 / 3 * (49 / 3 / 4) ** 0.5 / (2 * (14 / 3) ** 0.5)])
    assert first["coverage"] == first["true_selection"] == approx([0.75, 0.25])
    assert first["false_selection"] == approx([0.25, 0.25])
    assert first["se"] == approx([2, 0.5**0.5])
    assert first["width"] == approx([3, 0])
    assert first["pinball"] == approx([2, (1 / 3) ** 0.5])
    assert first["mmad"][0] == 2.5


def test_the_medians_error_is_the_exact_bootstraps():
    # A resample of three has median 1, 2 or 4 with chances 7, 13 and 7 in 27.
    mean = (7 + 26 + 28) / 27
    assert measures.median(np.array([4.0, 1, 2])) == approx((2, ((7 + 52 + 112) / 27 - mean**2) ** 0.5))


def test_paired_differences_skip_failed_fits():
    figure, count = measures.paired(np.array([3.0, 5, np.nan, 9]), np.array([2.0, 2, 1, 4]))
    assert (*figure, count) == approx((3, (4 / 3) ** 0.5, 3))


@pytest.mark.parametrize(("offset", "best"), [(5.0, {"truth"}), (0.0, set())])
def test_best_needs_a_gap_beyond_the_noise(tmp_path, offset, best):
    import jax

    def near(shift):
        return lambda key, X, y, tau: 1 + shift + jax.random.normal(key, (1,))

    methods = {"truth": near(0.0), "other": near(offset)}
    study = jaxqr.Study(
        methods=methods, replications=40, design={"n": 5, "beta": [1]}, errors={"e": {"dist": "Normal"}}
    )
    summary = jaxqr.run_study(study, tmp_path).summary
    assert set(summary.query("metric == 'mmad' and best")["method"]) == best
