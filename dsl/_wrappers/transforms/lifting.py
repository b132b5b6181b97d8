"""`dsl.lift`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dsl._core.frames import boundary, call_jax
from dsl._core.precision import WIDE, dtypes_in, exactly, is_traced, require_kept
from dsl._core.tensor import TensorBase
from dsl._ops.building import tensor
from dsl._ops.keys import is_key
from dsl._ops.tensor import Tensor
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.trees import is_array, is_tensor, require_function

_WIDE_NAMES = {dtype.name: dtype for dtype in WIDE}


@boundary
def lift(function: Callable[..., Any], /) -> Callable[..., Any]:
    """A function on JAX arrays as one on tensors. It runs with 64 bits if an argument has them, or names such a dtype.

    Each tensor among the arguments becomes its array, and each array in the result a tensor. Keys stay keys.
    Inside, JAX's own rules of promotion and broadcasting hold.

    >>> lift(jax.numpy.interp)(dsl.tensor([0.5]), dsl.tensor([0.0, 1.0]), dsl.tensor([10.0, 20.0])).tolist()
    [15.0]
    """
    require_function("lift", "its argument", function)
    name = f"lift({getattr(function, '__name__', type(function).__name__)})"

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_strings(name, (args, kwargs))
        inputs = jax.tree.map(lambda leaf: leaf.array if is_tensor(leaf) else leaf, (args, kwargs), is_leaf=is_tensor)
        dtypes = [dtype for leaf in jax.tree.leaves(inputs) if (dtype := _dtype_of(leaf)) is not None]

        def compute() -> Any:
            returned = call_jax(function, inputs[0], {keyword: inputs[1][keyword] for keyword in kwargs})
            return jax.tree.map(_as_tensor, returned, is_leaf=lambda node: isinstance(node, TensorBase))

        result = exactly(name, compute, inputs, dtypes)
        if is_traced(result):
            require_kept(name, dtypes_in(result))
        return result

    # Its annotations are of arrays, and would not hold for this function.
    functools.update_wrapper(call, function, ("__doc__",), ())
    call.__name__ = call.__qualname__ = name
    vars(call).pop("__wrapped__")
    vars(call)["__signature__"] = _bare_signature(function)
    return call


def _dtype_of(leaf: Any) -> Any:
    """The dtype that an argument has or names."""
    if isinstance(leaf, str):
        return _WIDE_NAMES.get(leaf)
    if isinstance(leaf, np.dtype) or (isinstance(leaf, type) and issubclass(leaf, np.number)):
        return np.dtype(leaf)
    dtype = getattr(leaf, "dtype", None)
    # JAX narrows NumPy's values by its own rules, so they ask for nothing.
    return dtype if isinstance(dtype, np.dtype) and not isinstance(leaf, np.ndarray | np.generic) else None


def _as_tensor(leaf: Any) -> Any:
    if is_tensor(leaf) or is_key(leaf) or not is_array(leaf):
        return leaf
    if isinstance(leaf, jax.Array) and jax.typeof(leaf).weak_type:
        return Tensor(jax.lax.convert_element_type(leaf, leaf.dtype))
    return tensor(leaf)


def _bare_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # written in C
        return inspect.signature(lambda *args, **kwargs: None)
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
