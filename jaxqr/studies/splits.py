"""Data sets from a real table."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from jaxqr import checks
from jaxqr.data import datafile, formulas
from jaxqr.data import design as formula_design
from jaxqr.studies import content, wild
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
    missing: list[str] | None = None
    sheet: str | None = None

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

        columns = {name: content.of_values(column) for name, column in design.frame.items()}
        facts = {"formula": "".join(self.formula.split()), "columns": columns, "terms": design.terms}
        generate = functools.partial(_split, design.X, design.y, n)
        given = Scenario({"n": n, "p": len(design.terms) - 1}, design.terms, n, generate, True, content=facts)
        y = wild.pulled_in(design.X, design.y)
        if not len(codes := design.y[y != design.y]):
            return [given]
        checks.warn(
            f"{design.response} holds wild values ({checks.listed(f'{code:g}' for code in np.unique(codes))}) "
            f"in {len(codes)} rows, which count as mild outliers; if they mean missing, leave those rows out"
        )
        return [dataclasses.replace(given, generate=functools.partial(_split, design.X, y, n), as_given=given)]

    def _read(self) -> Any:
        if sum(source is not None for source in (self.file, self.dataset, self.table)) != 1:
            raise ValueError("data: give one of file, dataset and table")
        if self.file is not None:
            columns = formulas.columns_in(self.formula)
            labels = [name for name, is_label in columns.items() if is_label]
            return datafile.read(self.file, columns, labels, self.decimal, missing=self.missing, sheet=self.sheet)
        if self.dataset is None:
            return self.table
        from sklearn.datasets import load_diabetes

        return load_diabetes(as_frame=True, scaled=False).frame


def _split(all_X: np.ndarray, all_y: np.ndarray, n: int, key: Array, *_: Array) -> Data:
    table = jnp.column_stack([all_y, all_X[:, 1:]])[jax.random.permutation(key, len(all_y))]
    size = jnp.where(jnp.ptp(table[:n], 0) > 0, table[:n].std(0), jnp.inf)
    table = (table - table[:n].mean(0)) / size
    X, y = table.at[:, 0].set(1), table[:, 0]
    return Data(X[:n], y[:n], X[n:], y[n:], jnp.full(X.shape[1], jnp.nan), size[0])
