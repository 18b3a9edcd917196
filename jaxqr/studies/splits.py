"""Data sets from a real table."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from jaxqr.data import csvfile, formulas
from jaxqr.data import design as formula_design
from jaxqr.studies.laws import Law, Positive, Strict
from jaxqr.studies.scenario import MOST_VALUES, Data, Scenario


class Splits(Strict):
    """Random train/test splits of a real table, standardised by each training part."""

    formula: str
    file: str | None = None
    dataset: Literal["diabetes"] | None = None
    table: Any = Field(None, exclude=True)
    train: Positive = 0.7  # a share of the rows, or their number
    decimal: Literal[".", ","] | None = None

    def scenarios(self, laws: dict[str, Law]) -> list[Scenario]:
        """The one scenario."""
        table = self._read()
        if self.table is None:
            formulas.refuse_code(self.formula, list(table), "add it to the table as a column")
        design = formula_design.build(self.formula, table)
        n = round(self.train * len(design.y) if self.train < 1 else self.train)
        if not 5 <= n < len(design.y) or not design.intercept or design.X.size > MOST_VALUES:
            raise ValueError(
                f"data: needs an intercept, at most {MOST_VALUES:,} values, "
                f"and a train size from 5 to {len(design.y) - 1} rows, not {n}"
            )

        def generate(key: Array, *_: Array) -> Data:
            order = jax.random.permutation(key, len(design.y))
            table = jnp.column_stack([design.y, design.X[:, 1:]])[order]
            size = jnp.where(jnp.ptp(table[:n], 0) > 0, table[:n].std(0), jnp.inf)
            table = (table - table[:n].mean(0)) / size
            X, y = table.at[:, 0].set(1), table[:, 0]
            return Data(X[:n], y[:n], X[n:], y[n:], jnp.full(X.shape[1], jnp.nan), size[0])

        return [Scenario({"n": n, "p": len(design.terms) - 1}, design.terms, n, generate, True)]

    def _read(self) -> Any:
        if sum(source is not None for source in (self.file, self.dataset, self.table)) != 1:
            raise ValueError("data: give one of file, dataset and table")
        if self.file is not None:
            return csvfile.read(self.file, formulas.names_in(self.formula), self.decimal)
        if self.dataset is None:
            return self.table
        from sklearn.datasets import load_diabetes

        return load_diabetes(as_frame=True, scaled=False).frame
