"""Which mesh axes split each axis of each tensor, as the signature's names imply."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dsl._core.precision import flag_on_if_widened
from dsl._core.records import is_record_class
from dsl._core.sizes import describe
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.reading import read_record
from dsl._signatures.shapes import Axis
from dsl._signatures.signature import RESULT, Signature, argument_error
from dsl._signatures.types import ArrayType, RecordType, Type, parts
from dsl._sizes.expressions import Expr, show, substitute
from typeclasses import ShapeError


class Layout:
    def __init__(self, signature: Signature, mesh: Mesh, split: Mapping[str, str | Sequence[str] | None]) -> None:
        if not isinstance(mesh, Mesh):
            raise TypeError(f"dsl.shard needs a mesh, as from `jax.make_mesh`, but got {describe(mesh)}")
        self.signature = signature
        # With explicit axes, which `jax.make_mesh` gives, JAX would ask the body for the sharding of each product.
        self.mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self._split = {name: self._mesh_axes(name, axes) for name, axes in split.items()}
        declared = [
            array
            for name, type_ in signature.declared.types.items()
            for array in _arrays(type_, _path(name), signature.namespace, ())
        ]
        names = dict.fromkeys(name for _, axes in declared for axis in axes for name in _factors(axis.size))
        for unknown in sorted(self._split.keys() - {key for name in names for key in _keys(name)}):
            raise ShapeError(
                f"{signature.name} has no axis `{unknown}` to shard",
                f"its axes are {', '.join(dict.fromkeys(_keys(name)[-1] for name in names)) or 'unnamed'}",
                code="shard",
            )
        for path, axes in declared:
            self._refuse_overlap(path, axes)

    def _mesh_axes(self, name: str, given: Any) -> tuple[str, ...]:
        axes = tuple(given) if isinstance(given, tuple | list) else () if given is None else (given,)
        for axis in axes:
            if axis not in self.mesh.axis_names:
                raise ShapeError(
                    f"`{name}` cannot be sharded over {axis!r}, which is not an axis of the mesh",
                    f"the mesh has {', '.join(f'{axis}={size}' for axis, size in self.mesh.shape.items())}",
                    code="shard",
                )
        return axes

    def _over(self, axis: Axis) -> tuple[str, ...]:
        keys = (next((key for key in _keys(name) if key in self._split), None) for name in _factors(axis.size))
        return tuple(mesh_axis for key in keys if key is not None for mesh_axis in self._split[key])

    def _refuse_overlap(self, path: str, axes: Sequence[Axis]) -> None:
        users: dict[str, Axis] = {}
        for axis in axes:
            for mesh_axis in self._over(axis):
                if mesh_axis in users:
                    raise ShapeError(
                        f"{path} cannot be sharded over {mesh_axis!r} twice, by `{_short(users[mesh_axis])}`"
                        f" and by `{_short(axis)}`",
                        f"its axes are [{' '.join(map(_short, axes))}], and a mesh axis splits only one of them",
                        code="shard",
                    )
                users[mesh_axis] = axis

    def _sharding(self, path: str, axes: tuple[Axis, ...], array: Any) -> NamedSharding:
        self._refuse_overlap(path, axes)
        spare = len(array.shape) - sum(not axis.variadic for axis in axes)
        # Of `*batch`, the first axis is split.
        each = [one for axis in axes for one in ([axis, *[Axis(None)] * spare][:spare] if axis.variadic else [axis])]
        spec: list[tuple[str, ...] | None] = []
        for axis, size in zip(each, array.shape, strict=True):
            over = () if axis.broadcasts and size == 1 else self._over(axis)
            count = math.prod(self.mesh.shape[name] for name in over)
            if size % count:
                raise ShapeError(
                    f"`{_short(axis)}` is {size}, which the {count} devices of {' and '.join(map(repr, over))}"
                    " do not divide",
                    f"{path} is {describe(array)}; make that axis a multiple of {count}, or use another mesh",
                    code="shard",
                )
            spec.append(over or None)
        while spec and spec[-1] is None:  # as JAX spells the shardings of results
            spec.pop()
        return NamedSharding(self.mesh, PartitionSpec(*spec))

    def shardings(self, leaves: Sequence[Any], entries: Callable[[list[Any]], Any]) -> list[NamedSharding | None]:
        """The sharding of each leaf, or None where no type describes it. `entries` makes them values by parameter."""
        found: list[NamedSharding | None] = []
        positions = [index for index, leaf in enumerate(leaves) if is_array(leaf)]

        def inspect(*tracers: Any) -> None:
            # Tracers stand in for the leaves, since one array may fill two places.
            stand_ins, binder = list(leaves), _Finder()
            for index, tracer in zip(positions, tracers, strict=True):
                stand_ins[index] = tracer
            values = {n: v for n, v in entries(stand_ins).items() if any(map(is_array, jax.tree.leaves(v)))}
            for name, value in values.items():
                binder.bind(self.signature.declared.types[name], value, _path(name), self.signature.namespace)
            if binder.faults:
                raise argument_error(self.signature.name, binder.faults[0])
            self._bind_loose_records(values, binder.arrays)
            arrays = (binder.arrays.get(id(leaf)) for leaf in stand_ins)
            found.extend(array and self._sharding(*array) for array in arrays)

        with flag_on_if_widened():
            jax.eval_shape(inspect, *(jax.ShapeDtypeStruct(leaves[i].shape, leaves[i].dtype) for i in positions))
        return found

    def _bind_loose_records(self, tree: Any, arrays: dict[int, Any]) -> None:
        """Let a record in an untyped value go by its own fields, as the moments in an optimiser's state do."""
        for node in jax.tree.leaves(tree, lambda node: node is not tree and is_record_class(type(node))):
            if is_record_class(type(node)) and any(id(leaf) not in arrays for leaf in jax.tree.leaves(node)):
                finder = _Finder()
                finder.bind(RecordType(type(node)), node, type(node).__name__, self.signature.namespace)
                if not finder.faults:  # such as Adafactor's moments, which have other shapes than the model
                    arrays |= finder.arrays | arrays
                self._bind_loose_records(node, arrays)


class _Finder(Binder):
    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[int, tuple[str, tuple[Axis, ...], Any]] = {}

    def bind_array(self, type_: ArrayType, value: Any, path: str, names: Namespace) -> None:
        super().bind_array(type_, value, path, names)
        if type_.has_shape:
            array = getattr(value, "array", value)
            self.arrays[id(array)] = (path, names.resolve_axes(type_.axes), array)


def is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)


def _path(entry: str) -> str:
    return "result" if entry == RESULT else entry


def _arrays(type_: Type, path: str, names: Namespace, outer: tuple[type, ...]) -> Iterator[tuple[str, Sequence[Axis]]]:
    """Each array that a type declares, with its axes in the outermost names."""
    for part in parts(type_):
        if isinstance(part, ArrayType):
            yield path, names.resolve_axes(part.axes)
        elif isinstance(part, RecordType) and part.cls not in outer:
            for name, field in read_record(part.cls).types.items():
                yield from _arrays(field, field_path(part, path, name), names.enter(part, path), (*outer, part.cls))


def _factors(size: Expr | None) -> list[str]:
    """The names that an axis is a multiple of. It is split as they are: `4*d` as `d`, but not `n+1` as `n`."""
    if isinstance(size, tuple):
        return [*_factors(size[1]), *_factors(size[2])] if size[0] == "*" else []
    return [size] if isinstance(size, str) else []


def _keys(name: str) -> list[str]:
    """What a dimension can be called, most specific first: `model.blocks.hidden` down to `hidden`."""
    steps = re.sub(r"\[.*?\]|\*", "", name).split(".")
    return [".".join(steps[start:]) for start in range(len(steps))]


def _short(axis: Axis) -> str:
    return str(axis) if axis.size is None else show(substitute(axis.size, lambda name: name.rpartition(".")[2]))
