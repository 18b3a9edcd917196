"""The pilot on the host, where tall data begin with a sample of their rows."""

import numpy as np

from jaxqr.core.axes import Numeric
from jaxqr.plan.offload import on_device
from jaxqr.plan.pilot import Estimate, Guess, approximate
from jaxqr.plan.problems import Problems

SAMPLED = 8  # one row in so many
FEWEST_ROWS, ROWS_A_COLUMN, BEYOND_A_COLUMN = 8000, 200, 40  # below any of these, a sample saves nothing or misleads
ROUGH = 10.0  # the slack in the tolerances of a pilot that is only a start


def locate(problems: Problems, slack: float = 1.0, guess: Guess | None = None) -> Estimate:
    """The settled pilot."""
    with on_device(problems.X):
        return approximate(problems, guess or from_sample(problems), slack)


def from_sample(problems: Problems) -> Guess | None:
    """A guess from some of the rows, if those are still many. A non-convex loss could end in the wrong basin."""
    rows, columns = problems.X.shape[-2:]
    outermost = np.minimum(problems.tau, 1 - problems.tau).min()
    fewest = max(FEWEST_ROWS, ROWS_A_COLUMN * columns, BEYOND_A_COLUMN * columns / outermost)
    if rows <= fewest or problems.terms or not problems.outcome.convex:
        return None
    some = np.sort(np.random.default_rng(0).choice(rows, rows // SAMPLED, replace=False, shuffle=False))

    def sampled(values: Numeric) -> Numeric:
        return values[:, some] if np.ndim(values) else values

    fields = {name: sampled(getattr(problems, name)) for name in ("X", "y", "weights", "offset", "jitter")}
    found = locate(problems._replace(**fields), ROUGH)
    return Guess(found.centre, found.root / SAMPLED**0.5, found.sigma, blur=SAMPLED**0.5 / 2)
