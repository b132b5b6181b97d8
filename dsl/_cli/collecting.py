"""The functions of a module that have a tensor annotation. Every `def` with a shape and a body is among them."""

import dis
import gc
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, TypeGuard

from dsl._cli.definitions import Key, definitions_of, key_of
from dsl._signatures.owners import unwrap_member
from dsl._signatures.reading import holds_arrays
from dsl._signatures.signature import Signature, display_name
from dsl._signatures.validating import states_shapes
from dsl._signatures.variants import computes_arrays
from dsl._wrappers.checking import find_contract
from dsl._wrappers.contract import Contract, contract_of

_MOST_LINKS = 10
_MOST_OBJECTS = 100_000


def collect(module: ModuleType) -> list[Contract]:
    """In the order of the source."""
    found: dict[tuple[Key, Any], Contract] = {}
    named: dict[Key, Any] = {}
    for function, member in _named_functions(vars(module), module, set()):
        place = key_of(function.__code__)
        named.setdefault(place, member)
        if not _is_stub(function):
            # A function may also be bound bare, as `f = dsl.typed(where=...)(_f)` leaves it, or under `dsl.vmap`.
            own = contract_of(member)
            key, is_typed = (place, (function, own.transforms if own else ())), own is not None and own.checks_calls
            contract = find_contract(member)
            if is_typed or (key not in found and _has_tensors(contract)):
                found[key] = contract

    # Whatever else the source defines is looked for, and reported even if it is not found.
    places = {place for place, _ in found}
    missed = [one for one in definitions_of(module) if one.key not in places and not one.is_stub and one.has_shapes()]
    hidden = _hidden_functions(module) if any(not one.is_nested and one.key not in named for one in missed) else {}
    for definition in missed:
        member = named.get(definition.key, None if definition.is_nested else hidden.get(definition.key))
        if member is None:
            found[definition.key, None] = definition.as_contract()
        elif not _is_stub(unwrap_member(member)):
            found[definition.key, None] = find_contract(member)
    return [found[key] for key in sorted(found, key=lambda key: key[0][1])]


def _named_functions(names: Any, module: ModuleType, seen: set[int]) -> Iterator[tuple[FunctionType, Any]]:
    for name, member in list(names.items()):
        if isinstance(member, type):
            if member.__module__ == module.__name__ and id(member) not in seen:
                seen.add(id(member))
                yield from _named_functions(vars(member), module, seen)
        elif not isinstance(member, ModuleType):
            try:
                function = unwrap_member(member)
            except Exception:  # a proxy that computes its attributes
                continue
            if inspect.isfunction(function) and function.__name__ != name:
                function, member = _closed_over(function, name) or (function, member)
            if _is_of(module, function):
                yield function, member


def _closed_over(wrapper: FunctionType, name: str) -> tuple[Any, Any] | None:
    """The function that a decorator without `functools.wraps` stands for."""
    values = gc.get_referents(*wrapper.__closure__ or ())
    return next(((inspect.unwrap(f), f) for f in values if inspect.isfunction(f) and f.__name__ == name), None)


def _hidden_functions(module: ModuleType) -> dict[Key, Any]:
    """The functions that the module's objects hold, such as a setter, a partial or a table for dispatch.

    Each has the outermost of its decorators that say what they wrap.
    """
    found: dict[Key, Any] = {}
    namespaces = (getattr(other, "__dict__", None) for other in list(sys.modules.values()) if type(other) is ModuleType)
    seen, level = {id(vars(module)), *map(id, namespaces)}, list(vars(module).values())
    for _ in range(_MOST_LINKS):
        level = [item for item in {id(item): item for item in level}.values() if id(item) not in seen]
        seen.update(map(id, level))
        for function in (item for item in level if type(item) is FunctionType):
            if _is_of(module, written := inspect.unwrap(function)):
                found.setdefault(key_of(written.__code__), function)
        opened = (item for item in level if not issubclass(type(item), ModuleType) and not _is_foreign(item, module))
        level = gc.get_referents(*opened)[:_MOST_OBJECTS]
    return found


def _is_foreign(item: Any, module: ModuleType) -> bool:
    return issubclass(type(item), type) and item.__module__ != module.__name__


def _is_of(module: ModuleType, function: Any) -> TypeGuard[FunctionType]:
    return inspect.isfunction(function) and function.__code__.co_filename == module.__file__


def _is_stub(function: FunctionType) -> bool:
    """Whether a method only stands for those of subclasses."""
    if getattr(function, "__isabstractmethod__", False):
        return True
    steps = [i for i in dis.get_instructions(function) if i.opname not in ("RESUME", "NOP", "RETURN_VALUE")]
    is_empty = len(steps) == 1 and steps[0].argval is None and "." in display_name(function)
    return is_empty or (bool(steps) and steps[0].argval == "NotImplementedError")


def _has_tensors(contract: Contract) -> bool:
    try:
        signatures = contract.variants()
    except Exception:  # its report will say what is wrong
        return True
    return any(map(_takes_or_gives_arrays, signatures))


def _takes_or_gives_arrays(signature: Signature) -> bool:
    owner, types = signature.owner, list(signature.declared.types.values())
    if owner and signature.is_constructor:
        return computes_arrays(owner.cls)
    has_self = owner is not None and owner.receiver == "instance" and not signature.is_init
    return any(holds_arrays(type_) or states_shapes(type_) for type_ in types[has_self:])
