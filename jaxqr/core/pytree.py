"""A base class for frozen dataclasses that JAX can trace."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxqr.core.axes import Tree


def static(*, default: object = dataclasses.MISSING, **options: Any) -> Any:
    """A field that selects code, so that changing it compiles another program."""
    return dataclasses.field(default=default, metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses become frozen dataclasses whose fields are leaves, unless marked `static`."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        fixed = [f.name for f in fields if f.metadata.get("static")]
        leaves = [f.name for f in fields if f.name not in fixed]

        def flatten(self: Self) -> tuple[list[Tree], tuple[object, ...]]:
            return [getattr(self, name) for name in leaves], tuple(getattr(self, name) for name in fixed)

        def unflatten(settings: tuple[object, ...], values: list[Tree]) -> Tree:
            self = object.__new__(cls)  # JAX passes placeholders, which validation would refuse
            vars(self).update(zip(leaves + fixed, (*values, *settings), strict=True))
            return self

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


def select(condition: jax.Array, new: Tree, old: Tree) -> Tree:
    """Take `new` in the lanes where `condition` holds and `old` in the others."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def one_lane(tree: Tree, dtype: DTypeLike) -> Tree:
    """Give every leaf a lane axis of length one, on the host unless it is being traced."""
    return jax.tree.map(
        lambda leaf: (jnp if isinstance(leaf, jax.core.Tracer) else np).asarray(leaf, dtype)[..., None], tree
    )


def lane_count(tree: Tree) -> int:
    """The number of lanes that the leaves broadcast to."""
    return max(leaf.shape[-1] for leaf in jax.tree.leaves(tree))
