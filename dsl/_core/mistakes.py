"""The words for the usual mistakes at the border between tensors and JAX's arrays."""

from typing import Any

from dsl._compat.callers import is_under_tree_map
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase

LIFT = "JAX's functions take raw arrays: write `dsl.lift(function)(x)` to get a tensor back, or pass `x.array`"
_TREE_MAP = "`jax.tree.map` hands out the raw array inside each tensor: write `dsl.tree.map`, which hands out tensors"


def raw_array_repair() -> str:
    """For a raw array where a tensor is needed. Under `jax.tree.map`, to wrap it would nest one tensor in another."""
    return _TREE_MAP if is_under_tree_map() else "wrap it in `dsl.tensor(...)`"


def is_malformed(value: Any) -> bool:
    """Whether a tensor holds something else than an array, which a function on pytrees has put there."""
    return isinstance(value, TensorBase) and (isinstance(value.array, TensorBase) or not hasattr(value.array, "dtype"))


def explain_malformed(value: TensorBase) -> tuple[str, tuple[str, ...]]:
    """What such a tensor holds, and the likely causes with their repairs."""
    content: Any = value.array
    if content is None:
        cause = "`eqx.partition` leaves None in the tensors of the other half: call `eqx.combine` first"
        return "None", (cause,)
    derivatives = (
        "`jax.jacfwd`, `jax.jacrev` and `jax.hessian` nest their results: write `dsl.jacobian` or `dsl.hessian`"
    )
    mapping = "`jax.tree.map` puts what its function returns inside each tensor: write `dsl.tree.map`"
    if isinstance(content, TensorBase):
        return "another Tensor", (derivatives, mapping)
    building = "build tensors with `dsl.tensor(...)`; `Tensor(...)` only wraps a JAX array"
    return f"a {describe(content)}", (building, mapping, derivatives)
