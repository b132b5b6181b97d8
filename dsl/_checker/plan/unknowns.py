"""Values of which a proof knows only the type: what a callable or a trusted function returns, and `dsl.like`."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from dsl._checker.case import Build, Inputs
from dsl._compat.jaxprs import equations, frames_of
from dsl._compat.symbolic import active_path
from dsl._core.precision import WIDE
from dsl._core.proof import state
from dsl._core.records import assemble, is_record_class
from dsl._core.sizes import is_size
from dsl._ops import Tensor
from dsl._signatures import likeness
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import DTypeVariable, Namespace, field_path
from dsl._signatures.reading import Declared, read_fields
from dsl._signatures.types import (
    FLOAT,
    INT,
    ArrayType,
    ChoiceType,
    LikeType,
    RecordType,
    TupleType,
    Type,
    UnionType,
    show_type,
)
from dsl._sizes.expressions import evaluate, names_in
from typeclasses import bool_, c64, f32, i32, u32
from typeclasses._elements import ELEMENTS
from typeclasses._sets import admits

ASSUMED = "dsl assumes: "
"""Starts the name of a value in a trace that rests on an assumption. JAX's caches keep it with the trace."""
SEES_MORE = "dsl sees more"
"""Names a value in a trace in which an unknown result may depend on what a function closes over."""


class Undetermined(NotImplementedError):
    """A type admits values that one trace cannot stand for."""


def value_of(type_: Type, path: str, names: Namespace, binder: Binder, dtypes: Sequence[Any]) -> Any:
    """The one value of a type, with a `ShapeDtypeStruct` for each array. An open dtype is taken from `dtypes`."""
    type_, names = names.open(type_)
    match type_:
        case ArrayType() if type_.kind != "numpy":
            array = jax.ShapeDtypeStruct(_shape(type_, path, names, binder), _dtype(type_, names, binder, dtypes))
            return Tensor(array) if type_.kind == "tensor" else array
        case LikeType():
            return jax.tree.map(likeness.abstract, likeness.expected(type_, names.entries.get, len(names.leading)))
        case TupleType(items):
            return tuple(value_of(item, f"{path}[{i}]", names, binder, dtypes) for i, item in enumerate(items))
        case UnionType(options) if keys := [o for o in options if isinstance(o, ArrayType) and o.is_key]:
            if all(isinstance(option, ArrayType) for option in options):  # the others are the raw forms of a key
                return value_of(keys[0], path, names, binder, dtypes)
        case UnionType(options) if not state.is_trying_out and (scalar := _scalar_among(options)):
            if (symbolic := active_path()) is not None:
                symbolic.give_up(f"`{path}` may be a number, but was taken for an array")
            return value_of(scalar, path, names, binder, dtypes)
        case ChoiceType((value,)):
            return value
        case RecordType(cls) if is_record_class(cls):
            record, fields = read_fields(type_), dict[str, Any]()
            inner = names.enter(type_, path).holding(record, fields)
            for name in sorted(record.types, key=record.likes.__contains__):
                place, size = field_path(type_, path, name), inner.resolve(name)
                if name in record.int_entries and name in inner.named and binder.sizes.keys() >= {*names_in(size)}:
                    fields[name] = evaluate(size, binder.sizes)
                else:
                    fields[name] = value_of(record.types[name], place, inner, binder, dtypes)
            return assemble(cls, fields)
    raise Undetermined(f"`{path}` is {show_type(type_)}, which is more than one type; give shapes, or use `dsl.like`")


def _scalar_among(options: Sequence[Type]) -> Type | None:
    """The array in a union such as `float | Float[Array, ""]`."""
    scalars = [option for option in options if isinstance(option, ArrayType) and not option.axes]
    is_scalar = all(option in scalars or option in (INT, FLOAT) for option in options)
    return next((option for option in scalars if option.kind != "numpy" and is_scalar), None)


def _shape(type_: ArrayType, path: str, names: Namespace, binder: Binder) -> list[Any]:
    shape: list[Any] = []
    for axis in names.resolve_axes(type_.axes):
        if axis.size is None or axis.broadcasts or not binder.sizes.keys() >= {*names_in(axis.size)}:
            raise Undetermined(f"no argument gives `{axis}` in the shape of `{path}`; use the names of the arguments")
        shape += binder.sizes[str(axis.size)] if axis.variadic else [evaluate(axis.size, binder.sizes)]
    return shape


def _dtype(type_: ArrayType, names: Namespace, binder: Binder, preferred: Sequence[Any]) -> Any:
    if type_.is_key:
        return jax.eval_shape(jax.random.key, 0).dtype
    allowed = names.resolve_dtype(type_)
    if isinstance(allowed, DTypeVariable):
        if allowed.name in binder.dtypes:
            return binder.dtypes[allowed.name]
        allowed = allowed.variable
    elements: tuple[Any, ...] = (f32, i32, u32, c64, bool_, *ELEMENTS)
    options = (*preferred, *(element.dtype for element in elements))
    for dtype in (option for option in options if isinstance(option, np.dtype) and option.kind != "O"):
        if type_.in_category(dtype) and (allowed is Any or admits(allowed, dtype)):
            return dtype
    raise Undetermined(f"no dtype that can be traced is {type_.dtype_text}")


def dtypes_of(tree: Any) -> list[Any]:
    return [leaf.dtype for leaf in jax.tree.leaves(tree) if likeness.is_array(leaf)]


def filled(template: Any, operands: Any = (), assumption: str | None = None) -> Any:
    """A value with an array for each `ShapeDtypeStruct`. They depend on `operands`, in a way that nothing can tell."""
    tree: Any
    leaves, tree = jax.tree.flatten(template)
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)]
    wanted = [leaves[index] for index in places]
    given = [leaf for leaf in jax.tree.leaves(operands) if isinstance(leaf, jax.Array)]
    _assume(assumption)
    if assumption or not all(isinstance(x, jax.Array | int | float | str) for x in jax.tree.leaves(operands)):
        checkpoint_name(jnp.zeros((), bool), SEES_MORE)

    @jax.custom_jvp
    def run(*given: Any) -> list[Any]:
        return _unknown_arrays(list(filter(_is_inexact, wanted)), given)

    @run.defjvp
    def derive(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        _assume(assumption and f"{assumption}, and has a derivative")
        results = run(*primals)
        total = sum((jnp.real(t).sum().astype(np.float32) for t in tangents if _is_inexact(t)), np.float32(0))
        return results, [result * total.astype(result.dtype) for result in results]

    with _keeping(array.dtype for array in (*wanted, *given)):
        fixed = [jax.lax.stop_gradient(array) if _is_inexact(array) else array for array in given]
        exact = iter(_unknown_arrays([array for array in wanted if not _is_inexact(array)], fixed))
        inexact = iter(run(*given) if given else _unknown_arrays(list(filter(_is_inexact, wanted)), ()))
    arrays = [next(inexact if _is_inexact(array) else exact) for array in wanted]
    for index, array in zip(places, arrays, strict=True):
        is_number = leaves[index].weak_type and not array.shape
        leaves[index] = jax.lax.full_like(jnp.asarray(np.zeros((), array.dtype).item()), array) if is_number else array
    return tree.unflatten(leaves)


def _assume(assumption: str | None) -> None:
    if assumption is not None:
        checkpoint_name(jnp.zeros((), bool), ASSUMED + assumption)


def _unknown_arrays(wanted: list[jax.ShapeDtypeStruct], operands: Sequence[Any]) -> list[Any]:
    """To every analysis of a trace, a callback's results may be anything."""
    raw = [jax.eval_shape(_bits, array) if _is_key(array) else array.update(weak_type=False) for array in wanted]
    arrays = jax.pure_callback(_never_runs, raw, *map(_bits, operands), vmap_method="broadcast_all") if raw else []
    return [jax.random.wrap_key_data(a) if _is_key(w) else a for w, a in zip(wanted, arrays, strict=True)]


def has_unknowns(jaxpr: Any) -> bool:
    """Whether a trace has values without data, so that it cannot be run."""
    callbacks = (equation for equation in equations(jaxpr) if equation.primitive.name == "pure_callback")
    return any(code is _unknown_arrays.__code__ for equation in callbacks for code, _ in frames_of(equation))


def _never_runs(*operands: Any) -> Any:
    raise NotImplementedError("a value that stands for its type in a proof has no data")


def _bits(array: Any) -> Any:
    return jax.random.key_data(array) if _is_key(array) else array


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))  # type: ignore[attr-defined]


def _is_inexact(array: Any) -> bool:
    return not _is_key(array) and bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _keeping(dtypes: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if WIDE.isdisjoint(dtypes) else jax.enable_x64(True)


def plan_like(type_: LikeType, path: str, names: Namespace) -> Build:
    """`names.entries` has what builds each value that it can name."""

    def build(inputs: Inputs) -> Any:
        wanted = likeness.expected(type_, lambda name: names.entries[name](inputs), len(names.leading))
        has_numbers = any(is_size(leaf) or type(leaf) in (float, complex) for leaf in jax.tree.leaves(wanted))
        if has_numbers and (symbolic := active_path()) is not None:
            symbolic.give_up(f"`{path}` holds a Python number, which was checked at one value; make it an array")
        return filled(jax.tree.map(likeness.abstract, wanted))

    return build


def once(build: Build) -> Build:
    """The same value whenever one trace asks for it."""
    return lambda inputs: (
        inputs.built[build] if build in inputs.built else inputs.built.setdefault(build, build(inputs))
    )


def built_once(scope: Declared, builds: dict[str, Build]) -> dict[str, Build]:
    """Have `dsl.like` see the very values that the function is given, whose static parts may compare by identity."""
    builds |= {name: once(build) for name, build in builds.items() if scope.likes}
    return builds
