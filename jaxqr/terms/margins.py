"""Cubic splines in one variable, in columns whose coefficients have independent priors if the curve is smooth."""

from typing import NamedTuple

import numpy as np

STIFFNESS = 1.5  # the power of the knots' spacing that weighs curvature: at 0 sparse stretches wander, at 3 they freeze
SAMPLE = 4096  # order statistics that stand for all the rows in a mean, so that a small `predict` is quick
PHASE_DIGITS = 9  # x and x + period have one phase, in spite of rounding


class Margin(NamedTuple):
    """A curve is `splines(x) @ values`, and monotone if its values are. The splines sum to one."""

    knots: np.ndarray
    tying: np.ndarray  # from the values to the coefficients of all the B-splines
    periodic: bool
    shares: np.ndarray  # each spline's mean over the fitted rows
    line: np.ndarray  # the values of a straight line, as one column, or none if the curve is periodic
    bends: np.ndarray  # and of the rest. Each of the two has a variance of one in all

    def curves(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A column for each column of values. Beyond the knots, a curve repeats or goes straight on."""
        from scipy.interpolate import BSpline

        splines = BSpline(self.knots, self.tying @ values, 3, "periodic" if self.periodic else True)
        if self.periodic:
            return np.asarray(splines(x))
        inside = x.clip(self.knots[0], self.knots[-1])
        found, beyond = splines(inside), x != inside
        found[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], 1)
        return np.asarray(found)


def margin(x: np.ndarray, everywhere: np.ndarray, size: int, period: float | None) -> Margin:
    """With `size` values, or one for each distinct x if those are fewer. Curves average to zero over `everywhere`."""
    distinct = distinct_values(x, period)
    size = min(size, len(distinct))
    found = _natural(distinct, size) if period is None else _periodic(period, size)
    splines = found.curves(_spread_sample(x), np.eye(size))
    shares, products = splines.mean(0), splines.T @ splines / len(splines)

    def standard(values: np.ndarray) -> np.ndarray:
        values = values - shares @ values
        return values / np.sqrt(np.trace(values.T @ products @ values) or 1)

    line = standard(found.line)
    bends = standard(found.bends - line @ (line.T @ products @ found.bends))
    overall = shares if everywhere is x else found.curves(_spread_sample(everywhere), np.eye(size)).mean(0)
    return found._replace(shares=shares, line=line - overall @ line, bends=bends - overall @ bends)


def distinct_values(x: np.ndarray, period: float | None) -> np.ndarray:
    """In order. With a period, they are shares of it."""
    return np.unique(x if period is None else np.round(x / period % 1, PHASE_DIGITS) % 1)


def _spread_sample(x: np.ndarray) -> np.ndarray:
    return x if len(x) <= SAMPLE else np.sort(x)[((np.arange(SAMPLE) + 0.5) * len(x) / SAMPLE).astype(int)]


def _natural(distinct: np.ndarray, size: int) -> Margin:
    """Knots at quantiles, no curvature at the ends, and a bend for each change of slope between the values."""
    inner = np.quantile(distinct, np.linspace(0, 1, size))
    knots = np.pad(inner, 3, "edge")
    places = np.convolve((knots[1:-1] - inner[0]) / np.ptp(inner), np.full(3, 1 / 3), "valid")  # Greville's abscissae
    free = np.delete(places, [1, -2])
    tying = np.array([np.interp(places, free, unit) for unit in np.eye(size)]).T
    spacing = (free[2:] - free[:-2]) / 2
    bends = np.maximum(free[:, None] - free[1:-1], 0) * spacing ** ((1 - STIFFNESS) / 2)
    return Margin(knots, tying, False, free, free[:, None], bends)


def _periodic(period: float, size: int) -> Margin:
    """Even knots, and waves that are the eigenvectors of the second differences around the circle."""
    place, waves = np.arange(size), np.arange(2, size + 1)
    angles = 2 * np.pi * (waves // 2) / size
    bends = np.cos(np.outer(place, angles) - waves % 2 * np.pi / 2)
    bends /= np.linalg.norm(bends, axis=0) * (1 - np.cos(angles))
    tying = np.eye(size)[np.arange(size + 3) % size]
    return Margin(np.arange(-3, size + 4) * period / size, tying, True, place, np.empty((size, 0)), bends)
