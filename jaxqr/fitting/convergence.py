"""Running a fit's chains for longer until every variable has converged, or saying which has not."""

import dataclasses

import numpy as np

from jaxqr import checks, runner
from jaxqr.core.axes import Draws
from jaxqr.data.design import Design
from jaxqr.diagnostics import diagnose, split_r_hat
from jaxqr.fitting.samplers import Sampler
from jaxqr.fitting.settings import Settings

MOST_THIN, MOST_WORK = 128, 6e10  # limits on running longer unasked: the second is about half a minute
R_HAT, LEAST_ESS = 1.01, 400  # the rule of Vehtari and others (2021)
# So many draws, with a correlation time that is known to be no longer, pass that rule with room to spare.
PLAIN_CHAINS, PLAIN_DRAWS, PLAIN_TIME = 4, 1000, 5
EFFECTS_R_HAT = 1.05  # of thousands of effects, some would pass 1.01 by chance
MOST_SKIPPED = 0.2  # of a chain's sweeps
LAST_DIGITS = 1e-14  # relative to the largest coefficient
SUSPECTS, SUSPECTS_FROM = 16, 200  # coefficients that are judged first, if there are so many that all take long

Diagnostics = dict[str, np.ndarray]


def run_until_converged(chains: Sampler, design: Design, settings: Settings) -> tuple[Draws, Diagnostics | None, int]:
    """The draws, the coefficients' diagnostics if all were needed, and the most thinning that a level took."""
    draws = _finite(chains.run(settings.draws, settings.thin or 1))
    enough = settings.draws >= PLAIN_DRAWS and settings.chains * settings.draws >= PLAIN_CHAINS * PLAIN_DRAWS
    doubtful = (chains.correlation_times > PLAIN_TIME) | (not enough)
    if doubtful.all():
        return _converged(chains, draws, design, settings)
    if not doubtful.any():
        return draws, None, settings.thin or 1
    chains.retire(~doubtful)
    some = {name: values[:, :, doubtful] for name, values in draws.items()}
    some, _, thin = _converged(chains, some, design, dataclasses.replace(settings, levels=settings.levels[doubtful]))
    for name, values in some.items():
        draws[name][:, :, doubtful] = values
    return draws, None, thin


def _finite(draws: Draws) -> Draws:
    if not all(np.isfinite(values).all() for values in draws.values()):
        raise ValueError("the sampler overflowed: check the prior, the scale and extreme values in the data")
    return draws


def _converged(chains: Sampler, draws: Draws, design: Design, settings: Settings) -> tuple[Draws, Diagnostics, int]:
    """From the chains' first draws, doubling the thinning until they pass the rule."""
    thin = settings.thin or 1
    while True:
        last = settings.thin or thin >= MOST_THIN or 2 * thin * settings.draws * chains.work > MOST_WORK
        last = last or _is_only_rounding(draws["beta"])
        if last or not _has_a_poor_suspect(draws["beta"], settings):
            diagnostics = diagnose(draws["beta"])
            complaints = _complaints(draws, diagnostics, design, settings)
            if last or not complaints:
                break
        runner.expect(settings.draws * thin)
        more = _finite(chains.run(settings.draws, thin))
        draws, thin = {name: np.hstack([draws[name], more[name]])[:, 1::2].copy() for name in more}, 2 * thin
    if complaints:
        checks.warn(
            f"the chains have not converged for {complaints[0]}. "
            f"Run them for longer, with thin={4 * thin} and a larger warmup"
        )
    if chains.skipped > MOST_SKIPPED:
        checks.warn("many sweeps were skipped because the design is nearly singular: remove or rescale terms")
    return draws, diagnostics, thin


def _is_only_rounding(beta: np.ndarray) -> bool:
    """Whether the draws differ in their last digits alone, as in a perfect fit. More of them would not help."""
    return bool((np.ptp(beta, (0, 1)) <= LAST_DIGITS * np.abs(beta[0, 0]).max()).all())


def _has_a_poor_suspect(beta: np.ndarray, settings: Settings) -> bool:
    """Of many coefficients, whether one of the few that look worst at a glance fails the rule."""
    beta = beta.reshape(*beta.shape[:2], -1)
    if beta.shape[-1] < SUSPECTS_FROM:
        return False
    return bool(_judged(diagnose(beta[..., np.argsort(-split_r_hat(beta))[:SUSPECTS]]), settings)[0].any())


def _judged(diagnostics: Diagnostics, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Which variables fail the rule, and their effective sample sizes."""
    ess = np.minimum(diagnostics["ess_bulk"], diagnostics["ess_tail"])
    return (diagnostics["r_hat"] > R_HAT) | (ess < _enough(settings)), ess


def _enough(settings: Settings) -> float:
    return min(LEAST_ESS, settings.chains * settings.draws / 10)


def _complaints(draws: Draws, of_beta: Diagnostics, design: Design, settings: Settings) -> list[str]:
    """One for each variable that has not converged, about its worst element."""
    found = []
    for name, values in draws.items():
        if values.ndim == 4 and name != "beta":
            r_hat = split_r_hat(values)
            poor, ess = r_hat > 1 + (EFFECTS_R_HAT - 1) * LEAST_ESS / _enough(settings), None
        elif name == "beta" or (values != values[:1, :1]).any():  # σ may be fixed
            diagnostics = of_beta if name == "beta" else diagnose(values)
            r_hat, (poor, ess) = diagnostics["r_hat"], _judged(diagnostics, settings)
        else:
            continue
        if poor.any():
            worst = np.unravel_index(np.where(poor, r_hat, 0).argmax(), poor.shape)
            what = (
                f"{poor.sum()} of {poor.size} coefficients; for {design.terms[worst[-1]]}" if name == "beta" else name
            )
            size = "" if ess is None else f" and the effective sample size {ess[worst]:.0f}"
            found.append(f"{what} at tau = {settings.levels[worst[0]]}, R-hat is {r_hat[worst]:.3f}{size}")
    return found
