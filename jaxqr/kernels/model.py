"""What a kernel reads (`Model`) and what it carries (`State`). Every array ends in a lane axis."""

from typing import NamedTuple

from jax import Array

from jaxqr.core.axes import ColumnLanes, DesignLanes, Lanes, Numeric, RowLanes, SquareLanes
from jaxqr.core.products import times, total
from jaxqr.core.pytree import Pytree, static
from jaxqr.kernels.effects import Effects
from jaxqr.outcomes import Continuous
from jaxqr.priors import Prior
from jaxqr.priors.scale import Scale
from jaxqr.terms.base import Columns


class Pilot(NamedTuple):
    """A normal approximation to the posterior. It steers proposals and never changes the target."""

    centre: ColumnLanes
    hessian: SquareLanes  # of minus the log likelihood
    root: SquareLanes  # a square root of the covariance


class Sparse(NamedTuple):
    """Columns that are mostly zero, for each problem."""

    matrix: Numeric  # (problems, columns, columns): from β to the coefficients of the dense columns, and then of these
    index: Numeric  # (problems, most values in a row, rows): the column of each value
    values: Numeric


class Rows(NamedTuple):
    """Some rows for each problem. These have no lane axis: a problem's lanes are its chains."""

    X: Numeric  # (problems, columns, rows)
    y: Numeric  # (problems, 1, rows)
    mu: Numeric  # the same shape: fitted values at the pilot's centre
    weights: Numeric
    sharpness: Numeric  # one over the pilot's sd of each fitted value
    transposed: Numeric = None  # a large X again, as (problems, rows, columns): X'v is then twice as quick on a CPU
    sparse: Sparse | None = None  # with it, X has only the dense columns


class Screen(NamedTuple):
    """While (β - centre)' metric (β - centre) ≤ 1, few rows' losses can bend. The others sum to a linear term."""

    near: Rows  # all that can bend
    nearest: Rows  # those that are likely to. They only steer, so they are float32, as far as y - μ allows
    constant: Lanes  # the other rows' loss at the pilot's centre
    linear: ColumnLanes  # and its gradient
    pull: ColumnLanes  # the gradient of the rows that are not nearest
    metric: SquareLanes  # None if every row is near
    core: Lanes  # in place of 1, the bound within which the nearest rows steer well


class Model(Pytree):
    """Data and priors. With a pilot, β moves on its marginal posterior; without, by data augmentation."""

    X: DesignLanes
    y: RowLanes
    tau: Lanes
    prior: Prior
    scale: Scale
    outcome: Continuous = Continuous()
    weights: RowLanes | None = None  # they multiply each row's loss; zero removes the row
    offset: RowLanes | None = None  # added to Xβ, for an outcome that cannot take it from y instead
    terms: tuple[Columns, ...] = ()
    pilot: Pilot | None = None
    screen: Screen | None = None
    adapt: Lanes = 0  # sweeps during which the marginal move tunes its step size
    flat_columns: int = static(default=0)  # leading coefficients with a flat prior
    joint: bool = static(default=False)  # add a move of all coefficients to slope-by-slope samplers

    @property
    def rows(self) -> Lanes:
        """The number of rows that count."""
        return len(self.y) if self.weights is None else total((self.weights > 0).astype(self.y.dtype))

    def linear(self, beta: ColumnLanes) -> RowLanes:
        """μ, apart from the terms."""
        return times(self.X, beta) if self.offset is None else times(self.X, beta) + self.offset

    def weigh(self, values: RowLanes) -> RowLanes:
        """Multiply each row by its weight."""
        return values if self.weights is None else values * self.weights


class Tuning(NamedTuple):
    """What the marginal move carries: the loss at the current β, and the log step size."""

    loss: Lanes
    log_step: Lanes


class State(NamedTuple):
    """The state of the chain in each lane."""

    beta: ColumnLanes
    sigma: Lanes
    hyper: object  # the prior's own
    effects: tuple[Effects, ...]  # one for each term
    tuning: Tuning | None
    skipped: Lanes  # sweeps that kept β because its precision could not be factorised soundly
    sweep: Array  # the count so far, shared by all lanes
    spared: Lanes = 0  # sweeps that drew only the freest slopes together
