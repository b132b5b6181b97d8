"""`math.sqrt(d)`, `np.log(d)`, `float(d)`, `int(d / 2)` and `len(x)` at symbolic sizes.

These are written in C and insist on a number. Once one has stopped a trace, the module that called it gets stand-ins
for the later traces. A stand-in gives a size or a traced scalar, so an inexact float that decides a shape or a
branch still stops the proof. Stand-ins accept more than the originals, so such a proof is also run at concrete sizes.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._checker.case import InitFailed
from dsl._compat.axes import LAX, constant_like
from dsl._compat.frames import Owner, owner_of, traceback_entries
from dsl._compat.ratios import ratio_of
from dsl._compat.shadowing import shadowing
from dsl._compat.symbolic import active_path
from dsl._compat.tracers import constant_in, current_trace, is_computed, origin_of, trace_of
from dsl._core.sizes import is_symbolic

_OF_POSITIVES = {"sqrt": (0,), "log": (0, 1), "log2": (0, 1), "log10": (0, 1), "log1p": (0, -1)}
"""The functions that refuse a negative number, each with the ints at which it raises or gives 0."""
_TOTAL = ("sin", "cos", "tanh")
_ROUNDING = ("ceil", "floor")
_KEEP_POSITIVE = ("add", "mul", "div", "sqrt", "rsqrt", "max", "min")
_LARGEST_CONSTANT = 64
_MOST_MODULES = 32
"""Code under `eval` may have new globals in every trace."""


class _Call(threading.local):
    eager_trace: object = None
    """The trace that stands for a call outside every transform, in which `jnp.sqrt(2.0)` would have a value."""
    has_tensors = False


_call = _Call()


class Conversions:
    """The modules in which one function's traces need stand-ins."""

    def __init__(self) -> None:
        self.modules: list[tuple[dict[str, Any], Owner]] = []

    def learn(self, exception: BaseException | None) -> bool:
        """Whether an error may come from a conversion in a module without stand-ins. It has them from now on."""
        if isinstance(exception, InitFailed):
            return self.learn(exception.__cause__)
        if len(self.modules) == _MOST_MODULES:
            return False
        if not isinstance(exception, TypeError | jax.errors.InconclusiveDimensionOperation):
            return False
        for frame in (entry.tb_frame for entry in reversed(traceback_entries(exception))):
            names, owner = frame.f_globals, owner_of(frame.f_code.co_filename)
            used = set(frame.f_code.co_names)
            converts = any(_stand_in(names.get(name)) for name in used) and not used.isdisjoint(_FUNCTIONS)
            converts |= owner is Owner.USER and not used.isdisjoint(_BUILTINS)
            if converts and owner in (Owner.USER, Owner.JAX) and all(names is not known for known, _ in self.modules):
                self.modules.append((names, owner))
                return True
            if owner is Owner.USER:
                break
        return False

    @contextlib.contextmanager
    def standing_in(self, is_eager: bool, has_tensors: bool) -> Iterator[None]:
        """Enter it inside the trace."""
        with contextlib.ExitStack() as stack:
            stack.callback(vars(_call).update, eager_trace=_call.eager_trace, has_tensors=_call.has_tensors)
            _call.eager_trace, _call.has_tensors = current_trace() if is_eager else None, has_tensors
            for names, owner in self.modules:
                originals = {name: value for name, value in names.copy().items() if _stand_in(value)}
                stack.callback(names.update, originals)
                names.update({name: _stand_in(value) for name, value in originals.items()})
                # JAX calls `int` in order to find out whether a size is symbolic.
                stack.enter_context(shadowing(names, _BUILTINS if owner is Owner.USER else {}))
            yield


def _stand_in(value: Any) -> Any:
    return _STAND_INS.get(value) if type(value) in (ModuleType, BuiltinFunctionType, np.ufunc) else None


def _len(sized: Any, /) -> Any:
    shape = sized.shape if active_path() and hasattr(type(sized), "__dlpack__") else ()
    return shape[0] if shape and is_symbolic(shape[0]) else len(sized)


def _int(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and (whole := _rounded(args[0], "trunc")) is not None:
        return whole
    return int(*map(_known, args), **kwargs)


def _rounded(number: Any, how: str) -> Any:
    """A size, or a ratio of sizes such as `n / k`, as a size. None for anything else."""
    if is_symbolic(number):
        return number
    if active_path() is None or (ratio := ratio_of(number)) is None or ratio[0] < 0 or ratio[1] < 1:
        return None
    numerator, denominator = ratio
    return (numerator + denominator - 1 if how == "ceil" else numerator) // denominator


def _of_rounding(module: ModuleType, name: str) -> Callable[..., Any]:
    original = getattr(module, name)

    @functools.wraps(original)
    def compute(*numbers: Any, **options: Any) -> Any:
        if len(numbers) != 1 or options or (whole := _rounded(numbers[0], name)) is None:
            return original(*numbers, **options)
        return whole if module is math or is_symbolic(numbers[0]) else whole * 1.0

    return compute


def _float(number: Any = 0.0, /) -> Any:
    return _as_weak_float(number) if _is_unknown(number := _known(number)) else float(number)


def _of_math(name: str) -> Callable[..., Any]:
    original, traced = getattr(math, name), getattr(jnp, name)

    @functools.wraps(original)
    def compute(*numbers: Any) -> Any:
        if len(numbers) != 1 or not _is_unknown(number := _known(numbers[0])):
            return original(*map(_known, numbers))
        if name in _OF_POSITIVES and is_symbolic(number):
            edge = next((edge for edge in _OF_POSITIVES[name] if number == edge), -2 if number < 0 else None)
            if edge is not None:
                return original(edge)
        elif name in _OF_POSITIVES and not _is_positive(number):
            return original(number)
        return traced(_as_weak_float(number))

    return compute


def _of_numpy(name: str) -> Callable[..., Any]:
    original, traced = getattr(np, name), getattr(jnp, name)

    @functools.wraps(original)
    def compute(*numbers: Any, **options: Any) -> Any:
        if len(numbers) != 1 or options or not _is_unknown(numbers[0]):
            return original(*numbers, **options)
        result = traced(_as_weak_float(numbers[0]))
        # To JAX a NumPy scalar is not weakly typed. A tensor takes it for a plain number.
        return result if _call.has_tensors else result.astype(jnp.result_type(float))

    return compute


def _is_unknown(number: Any) -> bool:
    """Whether it is a size, or a traced scalar that may stand for a Python number."""
    is_scalar = isinstance(number, jax.core.Tracer) and not number.shape and number.dtype.kind in "iuf"
    return active_path() is not None and (is_scalar or is_symbolic(number))


def _as_weak_float(number: Any) -> Any:
    return number * 1.0 if is_symbolic(number) else jax.lax.full_like(jnp.asarray(1.0), number)


def _is_positive(tracer: Any) -> bool:
    """Whether a scalar is sure to be. A plain float is: a proof assumes that operators accept its value."""
    origin, path = origin_of(tracer), active_path()
    if origin is None:
        return not is_computed(tracer) and ((constant := constant_in(tracer)) is None or bool(constant > 0))
    match origin.primitive.name:
        case "dim_as_value":
            return path is not None and path.proves(origin.params["dim"] - 1, ">=")
        case "convert_element_type":
            return tracer.dtype.kind == "f" and _is_positive(origin.operands[0])
        case "pow" | "integer_pow":
            return _is_positive(origin.operands[0])
    return origin.primitive.name in _KEEP_POSITIVE and all(map(_is_positive, origin.operands))


def _known(number: Any) -> Any:
    """The value of a traced scalar that an eager call computes from constants alone. Anything else is left as it is."""
    if not isinstance(number, jax.core.Tracer) or trace_of(number) is not _call.eager_trace:
        return number
    return number if (value := _folded(number, {})) is None else value


def _folded(tracer: Any, seen: dict[int, Any]) -> Any:
    if id(tracer) not in seen:
        seen[id(tracer)] = None
        is_small = all(type(size) is int for size in tracer.shape) and tracer.size <= _LARGEST_CONSTANT
        if (origin := origin_of(tracer)) is None:
            seen[id(tracer)] = constant_in(tracer)
        elif is_small and not origin.primitive.multiple_results and origin.primitive.name != "dim_as_value":
            operands = [_folded(operand, seen) for operand in origin.operands]
            if all(operand is not None for operand in operands):
                with jax.ensure_compile_time_eval():
                    seen[id(tracer)] = origin.primitive.bind(*operands, **origin.params)
    return seen[id(tracer)]


class _ModuleWith(ModuleType):
    def __init__(self, module: ModuleType, functions: dict[str, Callable[..., Any]]) -> None:
        super().__init__(module.__name__)
        vars(self).update(functions, __getattr__=functools.partial(getattr, module))


_BUILTINS: dict[str, Callable[..., Any]] = {"len": _len, "int": _int, "float": _float}
_FUNCTIONS = (*_OF_POSITIVES, *_TOTAL, *_ROUNDING, "_const")
_STAND_INS: dict[Any, Any] = {LAX: _ModuleWith(LAX, {"_const": constant_like})}
for _module, _wrap in ((math, _of_math), (np, _of_numpy)):
    _functions = {name: _wrap(name) for name in (*_OF_POSITIVES, *_TOTAL)}
    _functions |= {name: _of_rounding(_module, name) for name in _ROUNDING}
    _STAND_INS |= {getattr(_module, name): function for name, function in _functions.items()}
    _STAND_INS[_module] = _ModuleWith(_module, _functions)
