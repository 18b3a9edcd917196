"""What to fit, apart from the data. `fit`, `sample`, `kfold` and studies all describe a model this way."""

import dataclasses
from collections.abc import Sequence

from jaxqr import checks
from jaxqr.outcomes import Continuous
from jaxqr.priors import InverseGamma, Normal, Prior
from jaxqr.priors.scale import Fixed, Scale, as_scale
from jaxqr.terms import Term

MOVES = ("auto", "gibbs", "marginal")


@dataclasses.dataclass(frozen=True)
class Spec:
    """The defaults are those of `fit`, whose arguments these are."""

    prior: Prior | None = None  # weak, and independent of units
    scale: Scale | float | None = None  # a calibrated learning rate
    outcome: Continuous = dataclasses.field(default_factory=Continuous)
    terms: Sequence[Term] = ()
    standardize: bool = True
    unshrunk: Sequence[str] = ()
    moves: str = "auto"

    @property
    def shrinks(self) -> bool:
        """Whether the prior acts on the slopes together, and leaves the intercept alone."""
        return not isinstance(self.prior, Normal | None)

    @property
    def stated_scale(self) -> Scale | None:
        """σ's law, if the user or the outcome gives one. The posterior is then the textbook one."""
        if self.outcome.known_scale is not None:
            return Fixed(self.outcome.known_scale)
        return None if self.scale is None else as_scale(self.scale)

    def textbook(self) -> "Spec":
        """With the defaults of `sample` and of the papers' methods where nothing is stated."""
        if isinstance(self.prior, Normal) and self.prior.by_name:
            raise ValueError("a prior by name needs the names of a formula: use fit, or give arrays of means and sds")
        scale = InverseGamma() if self.stated_scale is None else self.scale
        return dataclasses.replace(
            self, prior=Normal() if self.prior is None else self.prior, scale=scale, standardize=False
        )

    def checked(self, weighted: bool = False) -> "Spec":
        """The spec, if its parts fit together. Beside a calibrated scale, a bare `Normal()` names no term."""
        if not isinstance(self.prior, Prior | None):
            raise TypeError(f"prior must be an object such as jaxqr.priors.Lasso(), not {self.prior!r}")
        if not isinstance(self.outcome, Continuous):
            raise TypeError(f"outcome must be an object such as jaxqr.outcomes.Censored(0), not {self.outcome!r}")
        if not all(isinstance(term, Term) for term in self.terms):
            raise TypeError(f"terms must be a list of objects from jaxqr.terms, not {self.terms!r}")
        if len({term.name for term in self.terms}) < len(self.terms):
            raise ValueError(f"terms must have different names, not {checks.listed(t.name for t in self.terms)}")
        checks.choice("standardize", self.standardize, (True, False))
        checks.choice("moves", self.moves, MOVES)
        options = {"weights": weighted, "scale": self.scale is not None, "group": bool(self.terms)}
        self.outcome.check_options({name for name, used in options.items() if used})
        if self.scale is not None:
            as_scale(self.scale)
            if not self.outcome.has_working_likelihood:
                name = type(self.outcome).__name__
                raise ValueError(f"a {name} outcome has no textbook posterior: use fit without scale, or 'default'")
        if len(self.unshrunk) and not self.shrinks:
            raise ValueError("unshrunk needs a shrinkage prior, such as priors.Lasso()")
        made_plain = not self.outcome.convex and self.stated_scale is None
        if self.terms and not (self.outcome.has_gibbs_step or made_plain):
            name = type(self.outcome).__name__
            raise ValueError(f"a {name} outcome's loss is bounded, so it cannot learn a term's sd: leave scale out")
        if self.terms and self.moves == "marginal":
            raise ValueError("marginal moves cannot be combined with group or other terms")
        if self.moves == "gibbs" and not self.outcome.has_gibbs_step:
            name = type(self.outcome).__name__
            raise ValueError(f"moves='gibbs' cannot sample a {name} outcome, whose loss is no mixture: use 'auto'")
        if isinstance(self.prior, Normal) and self.prior.bare and self.stated_scale is None:
            return dataclasses.replace(self, prior=Normal({}))
        return self
