"""Names for the values that no checked type covers."""

from typing import Any

Data = Any  # a user's table: a pandas or polars frame, an Arrow table, or a dict of arrays
Operand = Any  # what a part of a formula evaluates to: a constant, a column, or a basis of several
Json = Any  # numbers, text, and lists and dicts of them
