"""Two kinds of term and an outcome, written as a user would write them: a class and one line of registration."""

import dataclasses

import numpy as np

from jaxqr import outcomes, terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waves(terms.Term):
    """A smooth curve in `x`: cosines over the fitted range, of which the quicker are held smaller."""

    name = "waves"
    x: str
    count: int = 6

    @property
    def numbers(self):
        return [self.x]

    def basis(self, rows, fitted):
        place, order = (rows[self.x] - fitted[self.x].min()) / np.ptp(fitted[self.x]), np.arange(1, self.count + 1)
        return np.cos(np.pi * np.outer(place, order)) / order


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomSlope(terms.Term):
    """A slope on `x` for each label in the column `by`."""

    name = "slope"
    x: str

    @property
    def numbers(self):
        return [self.x]

    def basis(self, rows, fitted):
        return rows[self.x][:, None]


class Discounted(outcomes.Continuous):
    """Only half of any excess over `threshold` is recorded."""

    threshold: float = 0.0

    def quantile(self, mu):
        return mu - (mu - self.threshold).clip(0) / 2

    def linearised(self, y):
        return y + (y - self.threshold).clip(0)


terms.register(Waves)
terms.register(RandomSlope)
outcomes.register(Discounted)
