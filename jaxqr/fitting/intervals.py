"""Calibrated and raw intervals for linear functions of a fit's coefficients."""

import itertools

import numpy as np
from scipy.special import stdtr

from jaxqr import calibration, checks
from jaxqr.calibration import Calibration
from jaxqr.data.design import Design
from jaxqr.outcomes import Continuous

KINDS = ("calibrated", "posterior")


class Intervals:
    """The work is done in orthonormal coordinates, where covariances keep their digits."""

    def __init__(self, design: Design, levels: np.ndarray, outcome: Continuous, draws: dict[str, np.ndarray]) -> None:
        self._design, self._matrix = design, design.basis.white.matrix
        self._beta = draws["beta"].reshape(-1, *draws["beta"].shape[2:])
        means = {name: values.mean((0, 1)) for name, values in draws.items()}
        cluster, group = design.index("cluster"), design.index("group")
        self.levels = [
            Calibration(
                design.basis.white.X,
                design.y,
                design.X @ means["beta"][t] + (0 if group is None else means["group_effect"][t, group]),
                tau,
                (self._beta[:, t] - means["beta"][t]) @ design.basis.white.inverse.T,
                means["sigma"][t],
                outcome,
                design.relative_weights,
                cluster,
                group,
                0.0 if group is None else means["group_sd"][t],
            )
            for t, tau in enumerate(levels)
        ]

    def name(self, level: float, kind: str) -> str:
        """The method, in words, once the arguments are checked."""
        checks.choice("interval", kind, KINDS)
        percent = f"{100 * checks.share('level', level):g}%"
        if kind == "posterior":
            return f"{percent} intervals: raw posterior, not calibrated"
        robust = f"cluster-robust ({self._design.roles['cluster']}) " if "cluster" in self._design.roles else ""
        return f"{percent} intervals: calibrated by a {robust}posterior sandwich"

    def se(self, t: int, rows: np.ndarray, kind: str) -> np.ndarray:
        """Standard errors of rows @ β at level number t."""
        return self.levels[t].se(rows @ self._matrix, raw=kind == "posterior")

    def coefficients(self, level: float, kind: str) -> dict[str, np.ndarray]:
        """Every coefficient, as (levels, terms)."""
        se = np.array([one.se(self._matrix, raw=kind == "posterior") for one in self.levels])
        freedom = np.array([[one.freedom] for one in self.levels])
        estimate, limits = self._beta.mean(0), calibration.credible(self._beta, level)
        if kind == "calibrated":
            limits = calibration.hull(limits, calibration.interval(estimate, se, freedom, level))
        return {"estimate": estimate, "se": se, "lower": limits[0], "upper": limits[1]}

    def contrast(self, weights: np.ndarray, level: float, kind: str) -> dict[str, float]:
        """Σ weights·β, for weights of shape (levels, terms)."""
        used = np.flatnonzero(weights.any(1))
        draws, rows = np.einsum("dtp,tp->d", self._beta, weights), weights @ self._matrix
        estimate, limits = draws.mean(), calibration.credible(draws, level)
        if kind == "posterior":
            se, p_value = draws.std(ddof=1), min(1, 2 * min((draws >= 0).mean(), (draws <= 0).mean()))
        else:
            errors = {t: self.levels[t].se(rows[t, None])[0] for t in used}
            variance = sum(error**2 for error in errors.values())
            for t, u in itertools.combinations(used, 2):
                variance += (
                    2
                    * errors[t]
                    * errors[u]
                    * calibration.correlation(self.levels[t], self.levels[u], rows[t], rows[u])
                )
            se, freedom = np.sqrt(max(variance, 0)), min(self.levels[t].freedom for t in used)
            student = calibration.interval(estimate, se, freedom, level)
            # The levels' chains are independent, so their raw draws say nothing about a contrast across them.
            limits = calibration.hull(limits, student) if len(used) == 1 else student
            p_value = 2 * stdtr(freedom, -abs(estimate) / se) if se else float(estimate == 0)
        return {"estimate": estimate, "se": se, "lower": limits[0], "upper": limits[1], "p_value": p_value}
