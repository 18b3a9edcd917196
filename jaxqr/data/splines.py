"""Polynomial and spline bases. Each keeps in `_state` what it learns from the fitted rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from formulaic import transforms
from formulaic.transforms import stateful_transform
from numpy.typing import ArrayLike

from jaxqr import checks

MOST_COLUMNS = 1000  # more would be a slip, and the bases' cost grows with the square
NEAR = 0.1  # the share of the fitted range beyond which a continued polynomial is a guess


@stateful_transform
def poly(x: ArrayLike, degree: int = 1, raw: bool = False, *, _state: dict) -> object:
    """Orthogonal polynomials."""
    return transforms.poly(x, _size("degree", degree), raw, _state=_state)


@stateful_transform
def bs(
    x: ArrayLike, df: int | None = None, knots: Any = None, degree: int = 3, *args: Any, _state: dict, **options: Any
) -> object:
    """B-splines, whose end pieces continue beyond the data as in R."""
    chosen = "extrapolation" in options or len(args) > 3
    options = options if chosen else options | {"extrapolation": "extend"}
    basis = transforms.basis_spline(x, _size("df", df), knots, _size("degree", degree), *args, _state=_state, **options)
    lower, upper, values = _state["lower_bound"], _state["upper_bound"], np.asarray(x)
    if not chosen and (far := np.maximum(lower - values, values - upper) > NEAR * (upper - lower)).any():
        checks.warn(
            f"{values[far][0]:g} lies far outside the range of bs(), {lower:g} to {upper:g}, "
            "where its curve is a guess; ns() continues in a straight line"
        )
    return basis


@stateful_transform
def cr(x: ArrayLike, df: int | None = None, *args: Any, _state: dict, **options: Any) -> object:
    """Natural cubic splines, with the curve's values at the knots as coefficients."""
    return transforms.natural_cubic_spline(x, _size("df", df), *args, _state=_state, **options)


@stateful_transform
def cc(x: ArrayLike, df: int | None = None, *args: Any, _state: dict, **options: Any) -> object:
    """Cyclic cubic splines."""
    return transforms.cyclic_cubic_spline(x, _size("df", df), *args, _state=_state, **options)


@stateful_transform
def ns(
    x: ArrayLike,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: dict,
) -> dict[int, np.ndarray]:
    """Natural cubic splines in R's basis: B-splines without curvature at the bounds, and straight beyond them."""
    from scipy.interpolate import BSpline

    x = np.asarray(x, float)
    if not _state:
        if df is not None and knots is not None:
            raise ValueError("give df or knots, not both")
        lower, upper = x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound
        if knots is None:
            shares = np.linspace(0, 1, checks.count("df", 1 if df is None else _size("df", df)) + 1)[1:-1]
            knots = np.quantile(x[(lower <= x) & (x <= upper)], shares).tolist()
        inner = np.sort(np.asarray(knots, float).ravel())
        if not lower < upper or not all(lower < knot < upper for knot in inner):
            raise ValueError(f"its knots must lie strictly between {lower:g} and {upper:g}: lower df, or give knots")
        padded = np.array([*[lower] * 4, *inner, *[upper] * 4])
        without_first = np.eye(len(padded) - 4)[:, 1:]  # the intercept stands in for the first
        curvature = BSpline(padded, without_first, 3)([lower, upper], 2)
        straight_ends = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        _state.update(curves=BSpline(padded, without_first @ straight_ends, 3), bounds=(lower, upper))
    curves, inside = _state["curves"], x.clip(*_state["bounds"])
    return dict(enumerate((curves(inside) + (x - inside)[:, None] * curves(inside, 1)).T, 1))


def _size(name: str, value: Any) -> Any:
    if value is not None and checks.count(name, value, least=0) > MOST_COLUMNS:
        raise ValueError(f"{name} must be at most {MOST_COLUMNS}, not {value}")
    return value
