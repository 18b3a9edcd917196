"""A trial of independent proposals, which shows how many a sweep needs to give a nearly independent draw."""

import numpy as np
from scipy.special import stdtrit

from jaxqr.plan.algebra import transposed
from jaxqr.plan.build import Plan
from jaxqr.plan.points import FREEDOM, Batch, Supply
from jaxqr.plan.proposals import Points, Proposals, can_weigh
from jaxqr.plan.sparse import Factors

SIZE, MOST_TRIALS = 1024, 3  # proposals in a trial. Each trial takes one of a supply's first batches
STEPS = 1, 2, 3, 4, 6, 8, 12, 16, 24  # that a sweep may take. More would cost as much as a trajectory
MOST_CURVED_STEPS = 8  # the same for a loss that reads every row
FEW_STEPS = 3  # with more, a second trial of better proposals repays itself
PROGRESS = 1.5  # and a third does, if the second multiplied the points' effective number by this
MOST_CORRELATION_TIME = 1.4  # draws for each effective one
# The variance of a log weight is about ROUGHNESS·p^1.5/√(nτ(1 - τ)): the loss's Hermite terms beyond the quadratic.
ROUGHNESS, MOST_VARIANCE = 0.047, 2.0  # beyond which no trial is needed
# A fit's proposals seldom go farther into any one tail than this share of them do, so a trial would not notice that it
# is heavy. With at most this weight for each step, there and in the trial, the mass beyond is about a thousandth.
TAIL, TAIL_WEIGHT = 1e-5, 3.0
TAIL_COPIES = 4  # probes of each tail
WIDENED, MOST_WIDENING = 12, 0.6  # tails in a second trial, and the share of its precision that each may lose


def is_nearly_normal(rows: float, columns: int, tau: float) -> bool:
    """Whether a posterior of this size may be."""
    return bool(ROUGHNESS * columns**1.5 < MOST_VARIANCE * (rows * tau * (1 - tau)) ** 0.5)


def is_worth_trying(plan: Plan) -> bool:
    """Whether a trial is possible, and may succeed."""
    model = plan.model
    return can_weigh(model) and is_nearly_normal(model.rows, model.X.shape[1], model.tau)


class Trial:
    """Of proposals around a centre, with a root of their covariance. `steps` is infinite if they would not serve."""

    def __init__(self, plan: Plan, proposals: Proposals, batch: Batch, rng: np.random.Generator) -> None:
        self.proposals, self._points = proposals, proposals.weighed(batch)
        weights = np.exp(self._points.log_weight - self._points.log_weight.max())
        self._chances = weights / weights.sum()
        self.effective_points = 1 / (self._chances @ self._chances)

        # The tails of each coefficient, of the mean row and of rows of high leverage
        mean_row = transposed(plan.model.X, np.ones(len(plan.model.X)))
        directions = np.vstack([plan.restore.matrix, mean_row, proposals.exposed_rows]) @ proposals.root
        directions = directions[directions.any(1)]
        self._directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self._tails = _tail_gains(proposals, self._directions, rng)

        self.is_finite = np.isfinite(self._tails.sum() + self._points.log_weight.sum())
        heaviest = np.exp(max(self._tails.max(), np.log(SIZE * self._chances.max())))
        most = np.inf if proposals.is_screened else MOST_CURVED_STEPS
        allowed = [steps for steps in STEPS if self.is_finite and heaviest / TAIL_WEIGHT <= steps <= most]
        self.steps = _fewest_steps(self._chances, allowed)

    def starts(self, rng: np.random.Generator, count: int) -> Points:
        """Points chosen by weight, which are nearly draws from the posterior."""
        chosen = rng.choice(SIZE, count, p=self._chances)
        return Points(*(part[chosen] for part in self._points))

    def improved(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre and a root with the points' weighted moments, as far as those are sure. Heavy tails are widened."""
        z, columns = self._points.z, self._points.z.shape[1]
        mean, trust = self._chances @ z, 1 / (1 + columns**2 / self.effective_points)
        observed = (z - mean).T * self._chances @ (z - mean)
        worst = np.argsort(-self._tails)[:WIDENED]
        lost = ((self._tails[worst] - np.log(TAIL_WEIGHT * FEW_STEPS)) / -np.log(TAIL)).clip(0, MOST_WIDENING)
        widened = np.eye(columns) + self._directions[worst].T * (lost / (1 - lost)) @ self._directions[worst]
        centre, root = self.proposals.centre, self.proposals.root
        return centre + trust * root @ mean, root @ np.linalg.cholesky(trust * observed + (1 - trust) * widened)


def best(plan: Plan, factors: Factors | None, supply: Supply, rng: np.random.Generator) -> Trial | None:
    """The trial of the pilot, or of an improvement on it. It is None if none would serve."""
    assert plan.model.pilot is not None
    (centre, _, root), trials, wanted = plan.model.pilot, list[Trial](), 0.0
    with np.errstate(all="ignore"):  # a weight that overflows fails its trial
        for number in range(MOST_TRIALS):
            centre, root = trials[-1].improved() if trials else (centre, root)
            last = Trial(plan, Proposals(plan.model, centre, root, factors), supply.batch(number, SIZE), rng)
            trials.append(last)
            if last.steps <= FEW_STEPS or not last.is_finite or last.effective_points < wanted:
                break
            wanted = PROGRESS * last.effective_points
    found = min(reversed(trials), key=lambda trial: trial.steps)
    return found if np.isfinite(found.steps) else None


def _fewest_steps(chances: np.ndarray, allowed: list[int]) -> float:
    """With which sweeps are nearly independent. A heavy point is seldom left for a lighter one."""
    chances = np.sort(chances).clip(np.finfo(float).tiny)
    stays = (np.arange(1, SIZE + 1) - chances.cumsum() / chances) / SIZE
    for steps in allowed:
        if (2 / (1 - stays**steps) - 1) @ chances <= MOST_CORRELATION_TIME:
            return steps
    return np.inf


def _tail_gains(proposals: Proposals, directions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each direction, what a usual point's log weight gains when it is moved into the heavier tail."""
    usual, directions = rng.normal(size=(TAIL_COPIES, directions.shape[1])), directions[:, None]
    beside = usual - (directions * usual).sum(-1, keepdims=True) * directions
    far = stdtrit(FREEDOM * usual.shape[1], TAIL) * directions
    probes = np.concatenate([usual[None], beside + far, beside - far])
    found = proposals.weighed(Batch.of(probes.reshape(-1, usual.shape[1]))).log_weight.reshape(-1, TAIL_COPIES)
    return np.asarray((found[1:] - found[0]).mean(1).reshape(2, -1).max(0))
