"""The function that stands for an operator. It checks each combination of dtypes once.

Every eager call pays for these lines, so they are written for speed: plain loops, `aval.dtype` in place of
the `dtype` property, and no `*args` for the operators that need none.
"""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from dsl._core.frames import hide_internals
from dsl._core.precision import is_traced
from dsl._core.tensor import set_array
from dsl._ops.tensor import Tensor

if TYPE_CHECKING:
    from dsl._ops.declare import Declaration

_FAULTS = (TypeError, ValueError, IndexError, ZeroDivisionError)
_new = object.__new__


def _compile_whole(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel on bare arrays. JAX's cache of traces then spares a call at known shapes its preconditions."""

    def run(*arrays: Any) -> Any:
        return kernel(*map(Tensor, arrays)).array

    run.__name__ = run.__qualname__ = kernel.__name__
    return jax.jit(run, inline=True)


def checked_call(declaration: "Declaration") -> Callable[..., Any]:
    kernel = declaration.kernel
    arity = _fixed_arity(kernel)
    whole: Any = _compile_whole(kernel) if arity in (1, 2) and declaration.is_built_in else None
    routine: set[Any] = set()  # the dtypes of tensors, and the classes of other arguments, in calls that passed
    eager: dict[Any, type] = {}  # for each dtype that goes to `whole`, the class of arrays that are not traced

    def first_call(key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = declaration.run_checked(args, kwargs)
        if key is not None and declaration.is_routine(args, kwargs):
            routine.add(key)
            if whole is not None and _suits_whole(args, result) and declaration.ignores_values(args[0].dtype):
                eager[args[0].dtype] = type(args[0].array)
        return result

    def unary(x: Any, /) -> Any:
        key: Any = None
        try:
            if type(x) is Tensor:
                a = x.array
                if eager.get(a.aval.dtype) is type(a):
                    result = _new(Tensor)
                    set_array(result, whole(a))
                    return result
                key = type(a), a.aval.dtype
        except (AttributeError, *_FAULTS):  # a tensor on the host, or a fault to meet again outside JAX's frames
            key = None
        try:
            return kernel(x) if key in routine else first_call(key, (x,), {})
        except _FAULTS as error:
            hide_internals(error)
            raise

    def binary(x1: Any, x2: Any, /) -> Any:
        key: Any = None
        try:
            if type(x1) is not Tensor:
                key = type(x1), x2.array.aval.dtype if type(x2) is Tensor else type(x2)
            elif type(x2) is not Tensor:
                key = x1.array.aval.dtype, type(x2)
            else:
                a, b = x1.array, x2.array
                if eager.get(dtype := a.aval.dtype) is type(a) is type(b) and b.aval.dtype is dtype:
                    result = _new(Tensor)
                    set_array(result, whole(a, b))
                    return result
                key = type(a), type(b), dtype, b.aval.dtype
        except (AttributeError, *_FAULTS):
            key = None
        try:
            return kernel(x1, x2) if key in routine else first_call(key, (x1, x2), {})
        except _FAULTS as error:
            hide_internals(error)
            raise

    def ternary(x1: Any, x2: Any, x3: Any, /) -> Any:
        try:
            key = (
                x1.array.aval.dtype if type(x1) is Tensor else type(x1),
                x2.array.aval.dtype if type(x2) is Tensor else type(x2),
                x3.array.aval.dtype if type(x3) is Tensor else type(x3),
            )
        except AttributeError:
            key = None
        try:
            return kernel(x1, x2, x3) if key in routine else first_call(key, (x1, x2, x3), {})
        except _FAULTS as error:
            hide_internals(error)
            raise

    def general(*args: Any, **kwargs: Any) -> Any:
        key: Any = ()
        try:
            for value in args:
                key += (value.array.aval.dtype if type(value) is Tensor else type(value),)
            if kwargs:
                for name, value in kwargs.items():
                    key += (name, value.array.aval.dtype if type(value) is Tensor else type(value))
        except AttributeError:
            key = None
        try:
            if key not in routine:
                return first_call(key, args, kwargs)
            return kernel(*args, **kwargs) if kwargs else kernel(*args)
        except _FAULTS as error:
            hide_internals(error)
            raise

    calls: dict[int | None, Callable[..., Any]] = {1: unary, 2: binary, 3: ternary}
    return calls.get(arity, general)


def _suits_whole(operands: tuple[Any, ...], result: Any) -> bool:
    """Whether a call computed one tensor from tensors of one dtype. An operand that is handed back would be copied."""
    if type(result) is not Tensor or is_traced((operands, result)):
        return False
    return all(type(x) is Tensor and x.dtype is operands[0].dtype and x.array is not result.array for x in operands)


def _fixed_arity(kernel: Any) -> int | None:
    """The number of parameters, if they are all positional only and required."""
    code = getattr(kernel, "__code__", None)
    if code is None or kernel.__defaults__ or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return None
    count: int = code.co_posonlyargcount
    return count if count == code.co_argcount + code.co_kwonlyargcount else None
