"""Holding a checkpoint's index to a plan, and the one error that lists every difference."""

import collections
import dataclasses
import enum
import itertools
import reprlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dsl._core.precision import as_body, flag_on_if_widened, widening
from dsl._core.sizes import describe, show_shape
from dsl._ops import Tensor
from dsl._signatures.binding import Binder, Fault, show_type
from dsl._signatures.namespace import DTypeVariable
from dsl._sizes.expressions import names_in
from dsl.io._errors import near, printable, quoted
from dsl.io._names import Entry, Names
from dsl.io._plan import ABSENT, Plan, Setting, Slot
from dsl.io._statics import Unstorable, classes_in, decode, name_of, suits
from dsl.io._trees import steps
from dsl.io._types import STRING, TensorType
from typeclasses import DTypeError, ShapeError, TensorTypeError
from typeclasses._elements import ELEMENTS, dtype_name
from typeclasses._fitting import DEFAULTS, Kind, kind_of
from typeclasses._sets import admits

_COMPARISONS = 40_000  # with more than that, names differ by a rule, and the first suggestions show it
_TRANSPOSED = "it fits if transposed"
_RENAME = "`rename=` maps the file's names to the fields', or to None to drop a tensor"
_CAST = "nothing is cast unless you ask: `cast=True` gives the declared dtypes, and `cast=dsl.f32` one for all floats"
_REPAIRS = {"missing": _RENAME, "surplus": _RENAME, "mistyped": _CAST}


class Faults:
    def __init__(self, summary: str) -> None:
        self._summary = summary
        self._lines: dict[str, list[str]] = {kind: [] for kind in ("missing", "surplus", "misshapen", "mistyped")}

    def add(self, kind: str, text: str, *notes: str) -> None:
        self._lines.setdefault(kind, []).append("\n      ".join(map(printable, (f"{kind}: {text}", *notes))))

    def raise_any(self) -> None:
        if found := {kind: lines for kind, lines in self._lines.items() if lines}:
            counts = ", ".join(f"{len(lines):,} {kind}" for kind, lines in found.items())
            repairs = dict.fromkeys(_REPAIRS[kind] for kind in found if kind in _REPAIRS)
            error = DTypeError if list(found) == ["mistyped"] else ShapeError
            lines = itertools.chain(*found.values(), repairs)
            raise error(printable(f"{self._summary}: {counts}"), *lines, code="checkpoint")


class Matching:
    """Gives each slot its entry and each setting its value. `types` has what each tensor will be, once read."""

    def __init__(self, plan: Plan, contents: Names, given: Mapping[str, Any], cast: Any, faults: Faults) -> None:
        self.types: dict[Slot, TensorType] = {}
        self._plan, self._contents, self._faults = plan, contents, faults
        self._assign()
        for slot in plan.slots:
            if slot.entry and (tensor := self._type_of(slot.entry)):
                self.types[slot] = TensorType(_cast_dtype(slot, tensor.dtype, cast), tensor.shape)
        self._fill_settings(given)
        self._report_names()
        self._report_types()

    def _assign(self) -> None:
        if not self._contents.is_positional:
            for slot in self._plan.slots:
                slot.entry = self._contents.take(slot.name, is_static=False)
            return
        in_order = sorted(self._contents.entries, key=lambda entry: int(entry.name))
        for slot, entry in zip(self._plan.slots, in_order, strict=False):
            self._contents.use(entry)
            slot.entry = entry

    def _type_of(self, entry: Entry) -> TensorType | None:
        self._contents.checkpoint._check_readable(entry.key)
        stored = self._contents.checkpoint._type(entry.key)
        if (transform := entry.transform) is None:
            return stored
        if stored.dtype == STRING:
            raise TypeError(f"rename cannot transform {entry}: strings cannot be traced, so map them after loading")
        abstract = Tensor(jax.ShapeDtypeStruct(stored.shape, stored.dtype))

        def trace() -> Any:
            with flag_on_if_widened():
                return jax.eval_shape(as_body(transform), abstract)

        try:
            result = widening("rename", trace, abstract)
        except (TensorTypeError, IndexError) as error:
            kind = "mistyped" if isinstance(error, DTypeError) else "misshapen"
            self._faults.add(
                kind, f"{entry} is {describe(stored)}, on which its transform fails", *str(error).split("\n")
            )
            return None
        except Exception as error:
            error.add_note(f"in the transform of {entry}, which is traced first, so it must use operators, not NumPy")
            raise
        if not isinstance(result, Tensor):
            raise TypeError(f"the transform of {entry} must return a Tensor, but returns {type(result).__name__}")
        return TensorType(result.dtype, result.shape)

    def _fill_settings(self, given: Mapping[str, Any]) -> None:
        """Take each static field from the caller, or else the file, the tensors' shapes or its default."""
        by_ending = {tuple(steps(name)): name for name in given}
        unused, unknown = set(given), []
        for setting in self._plan.settings:
            entry, parts = self._contents.take(setting.name, is_static=True), tuple(steps(setting.name))
            chosen = [by_ending[parts[i:]] for i in range(len(parts)) if parts[i:] in by_ending]
            unused.difference_update(chosen)
            if chosen:
                self._set(setting, given[chosen[0]], "`static=`")
            elif entry:
                self._restore(setting, self._contents.statics[entry.key])
            else:
                unknown.append(setting)
        for name in sorted(unused):
            close = _suggest(name, {steps(s.name)[-1] for s in self._plan.settings if s.name})
            self._faults.add("unknown", f"`static=` gives {quoted(name)}, which is no static field{close}")

        sizes = self._bound(list(self.types)).sizes if any(s.size is not None for s in unknown) else {}
        for setting in unknown:
            setting.value = sizes.get(setting.size, setting.default)
            # If the tensors that would tell a size are themselves at fault, that is reported.
            is_told = len(self.types) < len(self._plan.slots) and self._is_axis(setting.size)
            if setting.value is ABSENT and not is_told:
                self._ask(setting, "is a static field that the file does not have")

    def _is_axis(self, size: Any) -> bool:
        return any(axis.size == size for s in self._plan.slots for axis in s.names.resolve_axes(s.declared.axes))

    def _restore(self, setting: Setting, data: Any) -> None:
        examples = [type(leaf) for leaf in jax.tree.leaves(setting.default) if isinstance(leaf, enum.Enum)]
        classes = {cls.__name__: cls for cls in (*examples, type(setting.default), *classes_in(setting.declared))}
        try:
            self._set(setting, decode(data, classes), "the file")
        except Unstorable:
            match data:
                case {"object": name} if setting.is_example and name == name_of(setting.default):
                    setting.value = setting.default
                case {"default": name} if name == name_of(setting.default):
                    setting.value = setting.default
                case {"object": name} | {"default": name}:
                    self._ask(setting, f"was {quoted(name)}, which a file cannot hold")
                case _:
                    self._ask(setting, f"was saved as {reprlib.repr(data)}, which means nothing for its type")

    def _set(self, setting: Setting, value: Any, source: str) -> None:
        if suits(setting.declared, value):
            setting.value = value
        else:
            declared, found = show_type(setting.declared), reprlib.repr(value)
            self._faults.add("invalid", f"{quoted(setting.name)} must be {declared}, but {source} gives {found}")

    def _ask(self, setting: Setting, why: str) -> None:
        field = "".join(steps(setting.name)[-1:])
        self._faults.add("unset", f'{quoted(setting.name)} {why}; pass `static={{"{field}": ...}}`')

    def _bound(self, slots: list[Slot]) -> Binder:
        binder = Binder()
        for record, names in self._plan.records:
            binder.bind_entries(record, {}, names)
        for setting in self._plan.settings:
            if setting.value is ABSENT or setting.is_example:
                continue
            if setting.size is None or setting.value is None:
                binder.bind(setting.declared, setting.value, setting.name, setting.names)
            else:
                binder.bind_size(setting.size, setting.value, setting.name)
        for slot in self._majority_first([slot for slot in slots if slot.example is None]):
            binder.bind_array(slot.declared, self.types[slot], slot.name, slot.names)
        binder.settle()
        return binder

    def _majority_first(self, slots: list[Slot]) -> list[Slot]:
        """The first tensor to use a name binds it, so the odd one out must come last to get the blame."""
        claims: dict[Slot, list[tuple[Any, Any]]] = {}
        votes = collections.defaultdict[Any, collections.Counter[Any]](collections.Counter)
        for slot in slots:
            (dtype, shape), axes = self.types[slot], slot.names.resolve_axes(slot.declared.axes)
            pairs = zip(axes, shape, strict=True) if len(axes) == len(shape) else ()
            claims[slot] = [(a.size, n) for a, n in pairs if isinstance(a.size, str) and not a.broadcasts]
            if isinstance(variable := slot.names.resolve_dtype(slot.declared), DTypeVariable):
                claims[slot].append((variable, dtype))
            for name, value in claims[slot]:
                votes[name][value] += 1
        most = {name: max(counts.values()) for name, counts in votes.items()}
        return sorted(slots, key=lambda slot: sum(most[name] - votes[name][value] for name, value in claims[slot]))

    def _report_names(self) -> None:
        for first, second in self._contents.clashes:
            both = f"{quoted(first.original)} and {quoted(second.original)}"
            self._faults.add("ambiguous", f"{both} are both named {quoted(first.name)}")
        for name, reason in self._plan.untyped:
            self._faults.add("untyped", f"{quoted(name)}: {reason}; put an example of it in `like`")
        unused = self._contents.unused()
        spare = [entry.name for entry in unused if not entry.is_static]
        missing = [slot for slot in self._plan.slots if slot.entry is None]
        for number, slot in enumerate(missing):
            if self._contents.is_positional:
                hint = f"; the file ends after {len(self._contents.entries):,}"
            else:
                hint = _suggest(slot.name, spare) if number * len(spare) < _COMPARISONS else ""
            self._faults.add("missing", f"{quoted(slot.name)}, {_wanted(slot)}{hint}")
        for entry in unused:
            if entry.is_static:
                found = f"a static field, {reprlib.repr(self._contents.statics[entry.key])}"
            else:
                found = describe(self._contents.checkpoint._type(entry.key))
            self._faults.add("surplus", f"{entry}, {found}")

    def _report_types(self) -> None:
        found = self._misfits(list(self.types))
        if found:
            # When a matrix and its bias disagree, either may be wrong. Blame the matrix if transposing it would do.
            other = self._misfits(sorted(self.types, key=lambda slot: len(self.types[slot].shape)))
            found = max(found, other, key=lambda misfits: sum(lines[-1].startswith(_TRANSPOSED) for lines in misfits))
        for kind, *lines in found:
            self._faults.add(kind, *lines)

    def _misfits(self, order: list[Slot]) -> list[list[str]]:
        """The kind and the lines of each fault, when earlier tensors are believed before later ones."""
        slots = {slot.name: slot for slot in order}
        faults = collections.defaultdict[tuple[str, str], list[Fault]](list)
        for fault in self._bound(order).faults:
            faults[fault.path, fault.kind].append(fault)
        for slot, (dtype, shape) in self.types.items():
            for kind, found in (("shape", shape), ("dtype", dtype)):
                if slot.example and getattr(slot.example, kind) != found:
                    faults[slot.name, kind] = []
        sizes = self._bound([slot for slot in order if (slot.name, "shape") not in faults]).sizes if faults else {}

        misfits = []
        for (path, kind), group in faults.items():
            told = dict.fromkeys(note for fault in group for note in fault.notes)
            notes = [note for note in told if not any(other.startswith(f"{note},") for other in told)]
            if kind == "precondition":
                broken = ", ".join(dict.fromkeys(fault.declared for fault in group))
                misfits.append(["misshapen", f"{path} requires `{broken}`, which does not hold", *notes])
            elif path not in slots:
                text = f"{quoted(path)} is {group[0].found}, but should be {group[0].declared}"
                misfits.append(["misshapen", text, *notes])
            else:
                slot = slots[path]
                label = f"{quoted(path)} (tensor {slot.entry})" if self._contents.is_positional else slot.entry
                text = f"{label} is {describe(self.types[slot])}, but should be {_wanted(slot)}"
                if kind == "dtype":
                    misfits.append(["mistyped", text, *(note for note in notes if note.startswith("`"))])
                else:
                    misfits.append(["misshapen", text, *notes, *_layout_hint(slot, self.types[slot], sizes)])
        return misfits


def _suggest(name: str, names: Any) -> str:
    close = near(name, names)[:2]
    return f"; did you mean {' or '.join(map(quoted, close))}?" if close else ""


def _wanted(slot: Slot) -> str:
    declared = slot.declared
    if slot.example is None:
        dtype_set = slot.names.resolve_dtype(declared)
        dtype_set = declared.dtype_set if isinstance(dtype_set, DTypeVariable) else dtype_set
        return str(dataclasses.replace(declared, axes=slot.names.resolve_axes(declared.axes), dtype_set=dtype_set))
    axes, sizes = declared.axes, list(map(str, slot.example.shape))
    if len(axes) == len(sizes):
        named = (axis.size is not None and not isinstance(axis.size, int) for axis in axes)
        sizes = [f"{a}={n}" if is_named else n for a, n, is_named in zip(axes, sizes, named, strict=True)]
    return f"{dtype_name(slot.example.dtype)}[{' '.join(sizes)}]"


def _layout_hint(slot: Slot, found: TensorType, sizes: Mapping[str, Any]) -> list[str]:
    """A repair for a tensor that has the right elements in another layout."""
    axes = slot.names.resolve_axes(slot.declared.axes)
    known = {n: sizes[n] for axis in axes if axis.size and not axis.variadic for n in names_in(axis.size) if n in sizes}

    def fits(shape: tuple[int, ...]) -> bool:
        if slot.example:
            return shape == slot.example.shape
        binder = Binder()
        for name, size in known.items():
            binder.bind_size(name, size, name)
        binder.bind_array(slot.declared, TensorType(found.dtype, shape), slot.name, slot.names)
        binder.settle()
        return all(fault.kind == "dtype" for fault in binder.faults)

    def repair(change: str) -> str:
        assert slot.entry is not None
        if slot.entry.transform:
            return f"end its transform with `{change.removeprefix('x')}`, or take out the one that it has"
        return f'map it to `("{slot.entry.name}", lambda x: {change})` in `rename`'

    rank = len(found.shape)
    orders = [o for o in itertools.permutations(range(rank if rank <= 5 else 0)) if o != tuple(range(len(o)))]
    if fitting := [order for order in orders if fits(tuple(found.shape[axis] for axis in order))]:
        change = "x.T" if rank == 2 else f"x.transpose({fitting[0]})"
        others = ", or to another order that fits" if len(fitting) > 1 else ""
        return [f"{_TRANSPOSED}: {repair(change)}{others}"]
    squeezed = tuple(size for size in found.shape if size != 1)
    if squeezed != found.shape and fits(squeezed):
        return [f"it fits as {show_shape(squeezed)}, without its axes of size 1: {repair('x.squash()')}"]
    return []


def _cast_dtype(slot: Slot, dtype: Any, cast: Any) -> Any:
    """The dtype that the caller asks for: one for all floats, or with True the declared one."""
    if cast is False or not isinstance(dtype, np.dtype) or dtype == STRING:
        return dtype
    if cast is not True:
        return cast if kind_of(dtype) is kind_of(cast) else dtype
    if slot.example:
        wanted = slot.example.dtype
        return wanted if isinstance(wanted, np.dtype) and wanted != STRING else dtype
    dtype_set = slot.names.resolve_dtype(slot.declared)
    allowed = dtype_set.variable if isinstance(dtype_set, DTypeVariable) else dtype_set
    # Of several, take the usual one of the stored kind, then any of that kind, then the usual float.
    options = (
        dtype,
        DEFAULTS[kind_of(dtype)],
        *(e.dtype for e in ELEMENTS[::-1] if kind_of(e.dtype) is kind_of(dtype)),
    )
    options += (DEFAULTS[Kind.FLOAT], DEFAULTS[Kind.INTEGER], *(e.dtype for e in ELEMENTS[::-1] if e.dtype != STRING))
    return next((o for o in options if slot.declared.in_category(o) and admits(allowed, o)), dtype)
