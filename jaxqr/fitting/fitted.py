"""What Bayesian and classical fits share: coefficients, tests, effects, predictions, scores and displays."""

import functools
import html
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data.design import LABELS_IN, NUMBERS_FOR
from jaxqr.fitting import calibration_check, centiles, curves, effects, inputs, joint_tests, plots
from jaxqr.fitting.canvas import Labels
from jaxqr.fitting.labels import title
from jaxqr.fitting.surface import Surface
from jaxqr.inference.joint import at_once
from jaxqr.outcomes import Binary, Continuous, Survival, check_loss

if TYPE_CHECKING:
    from matplotlib.figure import Figure


COUNTS, SPREADS, QUALITY = range(3)  # the order of a table's facts


class Fact(NamedTuple):
    """The heading of a line below a table's estimates. Its `text` has a {} for each of the `names` in the formula."""

    text: str
    names: tuple[str, ...] = ()
    rank: int = COUNTS

    def __str__(self) -> str:
        return self.text.format(*self.names)


class Fitted(Surface):
    """All that a user can ask of either kind of fit."""

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, terms by tau."""
        return pd.DataFrame(self.beta.T, pd.Index(self.design.terms, name="term"), self._taus)

    def cov(self) -> pd.DataFrame:
        """The joint covariance of all coefficients at all levels, indexed by (tau, term) both ways."""
        checks.memory(3 * self.beta.size**2, f"the covariance of {self.beta.size:,} coefficients")
        rows, index = np.eye(len(self.design.terms), self._joint.estimate.shape[1]), self._by_term({}).index
        return pd.DataFrame(self._joint.covariance(rows[None]), index, index)

    def test(self, terms: str | Sequence[str] | None = None, null: str = "zero") -> pd.DataFrame:
        """Whether each term, and "all" of them, is "zero" at every level, or "constant" across the levels."""
        return joint_tests.table(self, terms, null)

    def effects(
        self,
        x: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        between: Sequence[Any] | None = None,
        new: Any = None,
        back_transform: bool = False,
        simultaneous: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Average marginal effects, through transforms and interactions, indexed by (tau, term, *by, *at).

        Args:
            x: A column or several; by default all. A quantity gets its slope, and a category its gap from the first.
            by: Columns whose subgroups are averaged apart.
            at: Values that every row is given, such as {"age": [30, 50]}.
            between: Two values of `x` to compare, in place of its slope.
            new: The rows to average over. The default is the fitted ones, with their weights.
            back_transform: For a response such as log(y), the effects on y.
            simultaneous: Whether each term's intervals hold at all levels and in all subgroups at once.
            level: Of the intervals.
        """
        level = checks.share("level", level)
        return effects.average(self, x, by, at, between, new, back_transform, simultaneous, level)

    def cdf(self, new: Any) -> pd.Series:
        """The centile, between 0 and 1, of each row's response. It needs a grid of levels."""
        return pd.Series(
            centiles.cdf(self._distribution, new), new.index if isinstance(new, pd.DataFrame) else None, name="cdf"
        )

    def simulate(self, new: Any = None, draws: int = 100, seed: int = 0, back_transform: bool = False) -> pd.DataFrame:
        """Responses drawn from the fitted quantiles: a row for each row of `new`, and a column for each draw."""
        draws, seed = checks.count("draws", draws), checks.count("seed", seed, least=0)
        values = centiles.simulate(
            self._distribution, self.design.frame if new is None else new, draws, seed, back_transform
        )
        index = self.design.row_names if new is None else new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame(values, index, pd.RangeIndex(draws, name="draw"))

    def calibration(self, new: Any = None, by: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The `share` of rows below each quantile, and the range that chance allows, in bins of a column.

        The default bins are those of the fitted middle quantile.
        """
        return calibration_check.shares(self, new, by, checks.share("level", level))

    def plot(
        self,
        terms: Any = None,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        labels: Labels = None,
        ax: Any = None,
    ) -> "Figure":
        """Coefficients across τ with their bands. `labels` rename things, and `ax` are your own axes."""
        return plots.coefficients(self, self.summary(level=level, simultaneous=simultaneous), terms, labels, ax)

    def plot_quantiles(
        self,
        x: str | None = None,
        level: float = 0.95,
        *,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        bands: bool | None = None,
        simultaneous: bool = False,
        back_transform: bool = False,
        labels: Labels = None,
        ax: Any = None,
    ) -> "Figure":
        """Fitted quantiles against one column, over the data, with a panel for each category of `by`.

        Other columns stay `at` the given values, or at typical ones. By default, up to five levels get `bands`.
        """
        options = {"level": level, "simultaneous": simultaneous, "back_transform": back_transform}
        return curves.quantiles(self, x, by, at, True if simultaneous else bands, labels, ax, **options)

    def plot_effects(self, *columns: Any, labels: Labels = None, ax: Any = None, **options: Any) -> "Figure":
        """The table that `effects` gives for the same arguments, with a panel for each term."""
        return plots.effects(self.effects(*columns, **options), labels, ax)

    def plot_calibration(
        self, new: Any = None, by: str | None = None, level: float = 0.95, *, labels: Labels = None, ax: Any = None
    ) -> "Figure":
        """The table that `calibration` gives."""
        return plots.calibration(self.calibration(new, by, level), level, labels, ax)

    def score(self, new: Any = None) -> pd.Series:
        """The mean pinball loss at each level, on new data or on the fitted rows. Lower is better."""
        y, quantiles, weights = self._scored(new)
        losses = check_loss(y[:, None] - quantiles, self.levels)
        return pd.Series(np.average(losses, 0, weights), self._taus, name="pinball")

    def pseudo_r2(self, new: Any = None) -> pd.Series:
        """One minus the pinball loss over that of the best constant (Koenker and Machado 1999)."""
        y, _, weights = self._scored(new)
        constant = np.quantile(y, self.levels, weights=weights, method="inverted_cdf")
        baseline = np.average(check_loss(y[:, None] - constant, self.levels), 0, weights)
        return (1 - self.score(new) / np.where(baseline > 0, baseline, np.nan)).rename("pseudo_r2")

    @abstractmethod
    def summary(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """Estimates, standard errors and intervals, indexed by (tau, term)."""

    @abstractmethod
    def _heading(self) -> list[str]: ...

    def __repr__(self) -> str:
        table = self.summary()
        lines = [*self._heading(), table.attrs["interval"]]
        lines += ["", table.to_string(formatters=_formats(table), max_rows=100)]
        return "\n".join(
            [*lines, *(f"\n{title}\n{one.to_string(max_rows=100)}" for title, one in self._tables().items())]
        )

    def _repr_html_(self) -> str:
        table = self.summary()
        title, *lines = map(html.escape, [*self._heading(), table.attrs["interval"]])
        text = f"<p><b>{title}</b><br>{'<br>'.join(lines)}</p>{table.to_html(formatters=_formats(table), max_rows=100)}"
        return text + "".join(
            f"<p>{html.escape(k)}</p>{one.to_html(max_rows=100)}" for k, one in self._tables().items()
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Those that are shown below the coefficients, by title."""
        return {}

    @functools.cached_property
    def _distribution(self) -> centiles.Distribution:
        return centiles.Distribution(self)

    def _summary(self, columns: dict[str, Any], level: float, simultaneous: bool, method: str) -> pd.DataFrame:
        """The table of coefficients, from each one's own intervals."""
        checks.choice("simultaneous", simultaneous, (True, False))
        if simultaneous:
            rows = np.eye(len(self.design.terms), self._joint.estimate.shape[1])
            columns = at_once(columns, self._joint.widening(rows[None], level), level)
        about: dict[str, Any] = {"response": self.design.response, "rows": len(self.design.y)}
        about |= {"unidentified": pairs} if (pairs := self._unidentified_pairs()) else {}
        return self._by_term(columns, interval=self._interval_name(level, simultaneous, method), **about)

    def _facts(self) -> dict[Fact, list[str]]:
        """What a table says below the estimates, for each level."""
        design, censored = self.design, self._dataset.outcome.censored(self._dataset.y)
        counts = {Fact("Observations"): len(design.y)} | ({Fact("Censored"): censored.sum()} if censored.any() else {})
        for role in filter(design.roles.__contains__, inputs.CLUSTER_ROLES):
            counts[Fact("Clusters: {}", (design.roles[role],))] = len(design.labels(role))
        counts |= self._group_counts()
        facts = {name: [str(count)] * len(self.levels) for name, count in counts.items()}
        if not isinstance(self.outcome, Survival | Binary):
            facts[Fact("Pseudo-R²", rank=QUALITY)] = [f"{value:.3f}" for value in self.pseudo_r2()]
        return facts

    def _scored(self, new: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        comparable(self.outcome)
        data = self.design.frame if new is None else new
        y, quantiles = self.design.observed(data), self.predict(data).to_numpy()
        weights = np.ones(len(y)) if new is not None or self.design.weights is None else self.design.weights
        if not (complete := ~np.isnan(y + quantiles[:, 0])).any():
            raise ValueError("the new data have no complete row")
        return y[complete], quantiles[complete], weights[complete]

    def _by_term(self, columns: dict[str, Any], **attrs: Any) -> pd.DataFrame:
        terms, codes = np.unique(np.array(self.design.terms, object), return_inverse=True)
        pairs = [np.arange(len(self.levels)).repeat(len(codes)), np.tile(codes, len(self.levels))]
        index = pd.MultiIndex([self.levels, terms], pairs, names=["tau", "term"], verify_integrity=False)
        table = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)
        table.attrs.update(attrs)
        return table

    def _rows(self) -> str:
        named = self.design.roles.items()
        silent = NUMBERS_FOR, LABELS_IN, *(term.name for term in self._groupings)
        roles = "".join(f"; {role}: {name}" for role, name in named if not role.startswith(silent))
        counts = self._group_counts().items()
        groups = "".join(f"; {fact.text.lower().format(*fact.names)} ({count:,})" for fact, count in counts)
        return f"{len(self.design.y):,} rows{groups}{roles}"

    def _group_counts(self) -> dict[Fact, int]:
        counts = {term.name: term.count for term in self._dataset.terms}
        kinds = (("Fixed effects" if term.law == "fixed" else "Groups", term) for term in self._groupings)
        return {Fact(f"{kind}: {{}}", (title(term),)): counts[term.name] for kind, term in kinds}


def comparable(outcome: Continuous) -> None:
    """Refuse to score predictions against times that are not all known."""
    if isinstance(outcome, Survival):
        raise ValueError("a censored time cannot score a prediction: judge a Survival fit by test and plot_calibration")


def _formats(table: pd.DataFrame) -> dict[str, Any]:
    special = {"p_value": "{:.2g}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}", "mcse": "{:.2g}"}
    return {name: special.get(name, "{:.5g}").format for name in table}
