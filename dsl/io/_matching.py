"""Holding a checkpoint's index to a plan."""

import collections
import dataclasses
import reprlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dsl._compat.jaxprs import equations
from dsl._core.precision import as_body, flag_on_if_widened, widening
from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl._signatures.binding import Binder, Fault
from dsl._signatures.namespace import DTypeVariable
from dsl.io._advice import TRANSPOSED, dimensions_of, fits, fitting_orders, from_equinox, rearranging
from dsl.io._errors import listed, quoted
from dsl.io._faults import Faults, suggest_in_layer, suggest_stack
from dsl.io._layouts import changes, of_last_axes, permuted
from dsl.io._names import Entry, Names
from dsl.io._plan import ABSENT, Plan, Slot
from dsl.io._positions import assign_by_position
from dsl.io._settings import Settings
from dsl.io._statics import Given
from dsl.io._trees import is_hollow, steps
from dsl.io._types import STRING, TensorType
from typeclasses import DTypeError, TensorTypeError
from typeclasses._elements import ELEMENTS, dtype_name
from typeclasses._fitting import DEFAULTS, Kind, kind_of
from typeclasses._sets import admits

_COMPARISONS = 40_000  # with more than that, names differ by a rule, and the first suggestions show it
_TORCH_ONLY = {"num_batches_tracked", "in_proj_weight", "in_proj_bias", "weight_ih_l0"}
_FROM_TORCH = 'if the file is from PyTorch or Equinox, pass `layout="torch"` to convert its names and its axis order'
_TWICE = 'if you pass `layout="torch"`, remove your own transposes of the layers from `rename`, or both will apply'
_EITHER = 'pass `layout="torch"` if the file has PyTorch\'s order, as Equinox\'s do, or `layout="dsl"` if it has ours'


class Matching:
    """Gives each slot its entry and each setting its value. `types` has what each tensor will be, once read."""

    def __init__(self, plan: Plan, contents: Names, given: Given, cast: Any, faults: Faults) -> None:
        self.types: dict[Slot, TensorType] = {}
        self._plan, self._contents, self._faults = plan, contents, faults
        self._transposed: set[Entry] = set()  # by the caller's own transforms
        self._assign()
        for slot in plan.slots:
            if slot.entry and (tensor := self._type_of(slot.entry)) and (tensor := self._arranged(slot, tensor)):
                if contents.is_plain_value(slot.entry) and tensor.dtype != STRING:  # a Python number has no dtype
                    self.types[slot] = TensorType(_cast_dtype(slot, DEFAULTS[kind_of(tensor.dtype)], True), ())
                else:
                    self.types[slot] = TensorType(_cast_dtype(slot, tensor.dtype, cast), tensor.shape)
        settings = Settings(plan, contents, given, faults)
        settings.fill(lambda: self._bound(list(self.types)).sizes, len(self.types) == len(plan.slots))
        self._report_names()
        if not self._report_types() and plan.layout is None:
            self._report_unknown_orders()
        if plan.layout == "torch":
            self._report_saved_layers()
            self._report_transposed_convolutions()
        elif any(slot.torch_order and slot.entry in self._transposed for slot in self.types):
            faults.advise(_TWICE)

    def _assign(self) -> None:
        if self._contents.is_positional:
            for setting in assign_by_position(self._plan, self._contents):
                ends = f"the file ends after {len(self._contents.entries):,}"
                self._faults.add("missing", f"a number for {quoted(setting.name)}; {ends}")
            return
        for slot in self._plan.slots:
            slot.entry = self._contents.take(slot.name, is_static=False)

    def _type_of_stack(self, stack: Entry) -> TensorType | None:
        types = [tensor for tensor in map(self._type_of, stack.layers) if tensor]
        if len(types) < len(stack.layers):
            return None
        usual = collections.Counter(types).most_common(1)[0][0]
        like = f"{quoted(stack.layers[types.index(usual)].original)} is {describe(usual)}"
        for layer, tensor in zip(stack.layers, types, strict=True):
            if tensor != usual:
                text = f"{quoted(layer.original)} is {describe(tensor)}, but {like}"
                self._faults.add("unstackable", f"{text}, and both go into {quoted(stack.name)}")
        if self._transposed.issuperset(stack.layers):
            self._transposed.add(stack)
        return TensorType(usual.dtype, (len(types), *usual.shape)) if len(set(types)) == 1 else None

    def _type_of(self, entry: Entry) -> TensorType | None:
        if entry.layers:
            return self._type_of_stack(entry)
        self._contents.checkpoint._check_readable(entry.key)
        stored = self._contents.checkpoint._type(entry.key)
        if (transform := entry.transform) is None:
            return stored
        if stored.dtype == STRING:
            raise TypeError(f"rename cannot transform {entry}: strings cannot be traced, so map them after loading")
        abstract = Tensor(jax.ShapeDtypeStruct(stored.shape, stored.dtype))

        def trace() -> Any:
            with flag_on_if_widened():
                return jax.make_jaxpr(as_body(transform), return_shape=True)(abstract)

        try:
            jaxpr, result = widening("rename", trace, abstract)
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
        if any(equation.primitive.name == "transpose" for equation in equations(jaxpr)):
            self._transposed.add(entry)
        return TensorType(result.dtype, result.shape)

    def _arranged(self, slot: Slot, tensor: TensorType) -> TensorType | None:
        """The type of a tensor once `layout` has split and transposed it."""
        assert slot.entry is not None
        shape = list(tensor.shape)
        if slot.entry.piece:
            count, axis = slot.entry.piece[1], slot.first_own_axis(len(shape))
            if not shape or shape[axis] % count:
                self._faults.add(
                    "misshapen", f"{slot.entry} is {describe(tensor)}, which does not split into {count} equal parts"
                )
                return None
            shape[axis] //= count
        if self._plan.layout == "torch" and slot.torch_order:
            return TensorType(tensor.dtype, permuted(tuple(shape), of_last_axes(slot.torch_order, len(shape))))
        return TensorType(tensor.dtype, tuple(shape))

    def _bound(self, slots: list[Slot], types: Mapping[Slot, TensorType] | None = None) -> Binder:
        binder, types = Binder(), types or self.types
        for record, names in self._plan.records:
            binder.bind_entries(record, {}, names)
        for setting in self._plan.settings:
            if setting.value is ABSENT or setting.is_example or is_hollow(setting.value):
                continue
            if setting.size is None or setting.value is None:
                binder.bind(setting.declared, setting.value, setting.name, setting.names)
            else:
                binder.bind_size(setting.size, setting.value, setting.name)
        for slot in self._majority_first([slot for slot in slots if slot.example is None]):
            binder.bind_array(slot.declared, types[slot], slot.name, slot.names)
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
            self._faults.advise('to stack numbered layers, write their number as `*` in `rename`: `{"h.*": "blocks"}`')
        for text in self._contents.bad_stacks:
            self._faults.add("unstackable", text)
        for name, reason in self._plan.untyped:
            self._faults.add("untyped", f"{quoted(name)}: {reason}; put an instance of it in `like`")
        for name, cls in self._plan.unlike:
            text = f"{quoted(name or 'like')} has other static data than the {quoted(cls)} that was saved"
            self._faults.add("unlike", f"{text}; build the template with the same options")
        if self._plan.has_torch_names:
            self._faults.advise(_FROM_TORCH)
        unused = self._contents.unused()
        spare = [entry.name for entry in unused if not entry.is_static]
        missing = [slot for slot in self._plan.slots if slot.entry is None]
        sizes = self._bound(list(self.types)).sizes if missing else {}
        for number, slot in enumerate(missing):
            if self._contents.is_positional:
                hint = f"; the file ends after {len(self._contents.entries):,}"
            else:
                hint = suggest_in_layer(slot.name, spare) if number * len(spare) < _COMPARISONS else ""
                if not spare and number * len(self.types) < _COMPARISONS // 10:
                    hint = self._suggest_tie(slot, sizes)
            self._faults.add("missing", f"{quoted(slot.name)}, {_wanted(slot)}{hint}")
        if missing and (stacking := suggest_stack([slot.name for slot in missing], spare)):
            self._faults.advise(stacking)
        if (missing or unused) and (idle := list(self._contents.renaming.unused_keys)):
            self._faults.advise(f"no name in the file starts with these keys of `rename`: {listed(idle)}")
        for entry in unused:
            if entry.is_static:
                found = f"a static field, {reprlib.repr(self._contents.statics[entry.key])}"
            else:
                found = describe(self._contents.stored_type(entry))
            self._faults.add("surplus", f"{entry}, {found}")

    def _suggest_tie(self, slot: Slot, sizes: Mapping[str, Any]) -> str:
        """Transformers stores a weight that two layers share under one name, and notes nothing."""
        twins = []
        for other, (_, shape) in self.types.items():
            if other.entry and len(shape) > 1 and other.entry.is_as_stored:
                shape = self._contents.stored_type(other.entry).shape
                if self._plan.layout == "torch" and slot.torch_order:
                    shape = permuted(shape, of_last_axes(slot.torch_order, len(shape)))
                if fits(slot, shape, sizes):
                    twins.append(other.entry)
        if len(twins) != 1:
            return ""
        both = f'["{twins[0].name}", "{slot.name}"]'
        return f"; if it is tied to {quoted(twins[0].original)}, map that to `{both}` in `rename`"

    def _report_types(self) -> bool:
        """Whether any shape is at fault."""
        found = self._misfits(list(self.types))
        if found:
            # When a matrix and its bias disagree, either may be wrong. Blame the matrix if transposing it would do.
            other = self._misfits(sorted(self.types, key=lambda slot: len(self.types[slot].shape)))
            found = max(found, other, key=lambda misfits: sum(TRANSPOSED in "".join(lines) for lines in misfits))
        is_misshapen = any(kind == "misshapen" for kind, *_ in found)
        is_layout = is_misshapen and self._fits_with(self._in_other_layout())
        if is_layout:  # advice on single weights would leave the square ones as they are
            found = [lines[: next((i for i, s in enumerate(lines) if TRANSPOSED in s), None)] for lines in found]
            as_stored = 'the layers\' weights fit without being transposed, so pass `layout="dsl"`'
            self._faults.advise(as_stored if self._plan.layout == "torch" else _FROM_TORCH)
        elif any(TRANSPOSED in "".join(lines) for lines in found):
            self._advise_on_the_rest()
        for kind, *lines in found:
            self._faults.add(kind, *lines)
        return is_misshapen

    def _in_other_layout(self) -> dict[Slot, TensorType]:
        """The types that the layers' weights would have in the other layout, unless the caller transposes them."""
        types = {}
        for slot, (dtype, shape) in self.types.items():
            if slot.torch_order and slot.entry not in self._transposed:
                order = of_last_axes(slot.torch_order, len(shape))
                if self._plan.layout == "torch":
                    order = tuple(map(order.index, range(len(order))))
                if changes(order, shape):
                    types[slot] = TensorType(dtype, permuted(shape, order))
        return types

    def _fits_with(self, other: dict[Slot, TensorType]) -> bool:
        if not other:
            return False
        types = self.types | other
        if any(slot.example and slot.example.shape != shape for slot, (_, shape) in types.items()):
            return False
        return all(fault.kind == "dtype" for fault in self._bound(list(types), types).faults)

    def _is_from_torch(self) -> bool:
        """PyTorch's writers need not say so. Its names and ties tell too, as does a weight transposed by hand."""
        checkpoint = self._contents.checkpoint
        if checkpoint._metadata.get("format") == "pt" or checkpoint._ties:
            return True
        if any(_TORCH_ONLY & {*steps(key)[-1:]} for key in checkpoint):
            return True
        uses = collections.Counter(slot.entry.key for slot in self.types if slot.entry)
        by_hand = [s.entry for s in self.types if s.torch_order and s.entry in self._transposed and s.entry]
        return any(uses[entry.key] == 1 for entry in by_hand)  # a tied weight is transposed in any layout

    def _report_unknown_orders(self) -> None:
        """Without a sign of PyTorch, one weight that fits in our order alone speaks for the whole file."""
        is_from_torch, checkpoint = self._is_from_torch(), self._contents.checkpoint
        other = {
            slot: tensor
            for slot, tensor in self._in_other_layout().items()
            if slot.entry
            and not slot.is_in_saved_record
            and (is_from_torch or not checkpoint._has_our_order(slot.entry.key, len(slot.torch_order or ())))
        }
        all_fit = self._fits_with(other)
        if not (all_fit or is_from_torch):
            return
        sizes = self._bound(list(self.types)).sizes
        uses = collections.Counter(name for slot in self.types for name in dimensions_of(slot))
        shared = {name: size for name, size in sizes.items() if uses[name] != 1}
        for slot, (_, shape) in other.items():
            if all_fit or (fits(slot, shape, shared) and self._has_no_new_faults(slot, other[slot])):
                text = (
                    f"{slot.entry} is {describe(self.types[slot])}, which fits both in PyTorch's axis order and in ours"
                )
                self._faults.add("ambiguous", text)
                self._faults.advise(_EITHER)

    def _report_saved_layers(self) -> None:
        for slot in self._in_other_layout():
            if slot.is_in_saved_record:
                self._faults.add(
                    "misordered", f"{slot.entry} is already in our axis order, since `dsl.io.save` wrote it"
                )
                self._faults.advise('leave out `layout="torch"`, which would transpose it')

    def _report_transposed_convolutions(self) -> None:
        for slot in self.types if self._contents.checkpoint._lists_pytree_leaves else ():
            if lines := from_equinox(slot):
                self._faults.add("misordered", *lines)

    def _has_no_new_faults(self, slot: Slot, tensor: TensorType) -> bool:
        if tensor == self.types[slot]:
            return True
        return all(fault.kind == "dtype" for fault in self._bound(list(self.types), self.types | {slot: tensor}).faults)

    def _advise_on_the_rest(self) -> None:
        """Name the tensors that fit either way round, since no error will remain to show that they are wrong."""
        sizes = self._bound(sorted(self.types, key=lambda slot: len(self.types[slot].shape))).sizes
        names = [
            slot.name
            for slot, (_, shape) in self.types.items()
            if slot.entry not in self._transposed
            and not (slot.torch_order and self._plan.layout == "torch")
            and len(set(shape)) < len(shape)
            and fits(slot, shape, sizes)
            and any(permuted(shape, order) == shape for order in fitting_orders(slot, shape, sizes))
        ]
        if names:
            self._faults.advise(f"these fit transposed as well, so check whether they need it too: {listed(names)}")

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
                    is_arranged = slot.torch_order and self._plan.layout == "torch"
                    repair = [] if is_arranged else rearranging(slot, self.types[slot].shape, sizes)
                    after = ['that is its shape after `layout="torch"`'] if is_arranged else []
                    misfits.append(["misshapen", text, *after, *notes, *repair])
        return misfits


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
