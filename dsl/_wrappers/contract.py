"""What `@typed` keeps for a function: what it needs to read the signature."""

import contextlib
import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from dsl._core.proof import state
from dsl._signatures.attributes import has_annotated_state
from dsl._signatures.decorators import is_opted_out, is_ours
from dsl._signatures.owners import Owner, find_owner
from dsl._signatures.promises import Promise
from dsl._signatures.signature import Signature, read_signature
from dsl._signatures.validating import states_shapes
from dsl._signatures.variants import constructor_of, overloads_of

ATTRIBUTE = "__dsl_contract__"


def is_enclosed(function: Any) -> bool:
    """Whether a function is being defined in a typed call, and uses its values. That call's proof then covers it."""
    return state.scope is not None and bool(getattr(inspect.unwrap(function), "__closure__", None))


class Contract:
    def __init__(
        self,
        function: Callable[..., Any],
        where: str = "",
        names: Mapping[str, Any] | None = None,
        *transforms: Callable[[Signature], Signature],
    ) -> None:
        earlier = contract_of(function)
        self.function = function
        self.where = where
        self.names: dict[str, Any] = {**(names or {}), **(earlier.names if earlier else {})}
        """The local names that string annotations use."""
        self.transforms: tuple[Any, ...] = (*(earlier.transforms if earlier else ()), *transforms)
        """What `vmap` and `grad` make of the signature that is written, innermost first."""
        self.promises: tuple[Promise, ...] = ()
        self.checks_calls = True
        self.is_compiled: bool = earlier is not None and earlier.is_compiled
        self.is_trusted: bool = earlier is not None and earlier.is_trusted
        self.boxes_receiver = False
        """Whether `self` has leaves that cannot be traced, as an Equinox module with an activation does."""
        self.wrapper: Any = None
        """What `typed` made of the function."""
        self.compiled: Any = None
        """What `jit` made of that."""
        self.skipped: str | None = None
        """Why it cannot be checked, if it stands for a `def` that nothing can call."""
        self._outer: Any = function
        self._receiver: type | None = None
        self._signature: Signature | None = None
        self._overloads: list[Signature] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_signature": None, "_overloads": None, "compiled": None}

    @property
    def is_opted_out(self) -> bool:
        """Whether `typing.no_type_check` is among the decorators, inside ours or around them."""
        return any(map(is_opted_out, filter(None, (self._outer, self.wrapper, self.compiled))))

    def called_as(self, outer: Any, receiver: Any) -> "Contract":
        """The contract of the object that users call: under more decorators, or as the method of a subclass."""
        called = copy.copy(self)
        called._outer = self.function if outer is self.wrapper else outer  # a check does what `typed` does
        called._receiver = None if receiver is None else receiver if isinstance(receiver, type) else type(receiver)
        if called._outer is not self._outer or called._receiver is not self._receiver:
            called._signature = called._overloads = None
        return called

    def signature(self, first_argument: Any = None) -> Signature:
        """Read late, since a method's class and the names in string annotations do not exist at definition."""
        if self._signature is None:
            self._signature = self._read(self._owner(first_argument))
        return self._signature

    def signature_for(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Signature:
        """The first overload that takes a call. Without one, the function's own shapes decide, if it has any."""
        signature = self.signature(args[0] if args else None)
        if self._overloads is None:
            self._overloads = self._read_overloads(signature.owner)
        if not self._overloads:
            return signature
        fitting = []
        for overload in self._overloads:
            with contextlib.suppress(TypeError):
                if overload.admits(overload.arguments(args, kwargs)):
                    return overload
                fitting.append(overload)
        return signature if not fitting or any(map(states_shapes, signature.declared.types.values())) else fitting[0]

    def variants(self) -> list[Signature]:
        """The signatures to prove, when no call is given."""
        signature = self.signature()
        owner = signature.owner
        if owner and signature.name.endswith(".__post_init__") and (constructor := constructor_of(owner.cls)):
            return [dataclasses.replace(self._read(owner, constructor), is_constructor=True)]
        if owner and has_annotated_state(owner.cls):
            signature = self._read(owner := owner._replace(reads_fields=True))
        return self._read_overloads(owner) or [signature]

    def _read_overloads(self, owner: Owner | None) -> list[Signature]:
        """They count only if they have shapes."""
        found: list[Signature] = []
        for python in overloads_of(inspect.unwrap(self.function)):
            found.append(dataclasses.replace(self._read(owner, python), earlier=tuple(found)))
        return found if any(states_shapes(t) for overload in found for t in overload.declared.types.values()) else []

    def _owner(self, first_argument: Any) -> Owner | None:
        owner = find_owner(self.function, self._receiver or first_argument)
        if owner and self._receiver and self._receiver is not owner.cls and issubclass(self._receiver, owner.cls):
            return owner._replace(cls=self._receiver, written_in=owner.cls)
        return owner

    def _read(self, owner: Owner | None, python: inspect.Signature | None = None) -> Signature:
        signature = read_signature(inspect.unwrap(self.function), self.where, owner, self.names, python)
        for transform in self.transforms:
            signature = transform(signature)
        signature = dataclasses.replace(signature, promises=self.promises)
        signature.validate()
        is_held = self._outer is self.function or is_ours(self._outer)
        return dataclasses.replace(
            signature,
            function=self._outer,
            is_compiled=self.is_compiled and is_held,
            is_trusted=self.is_trusted,
            described=self.function if is_held else None,
        )


def contract_of(function: Any) -> Contract | None:
    """The contract of a function under `@typed`, through any other decorators."""
    found = getattr(inspect.unwrap(function, stop=lambda f: hasattr(f, ATTRIBUTE)), ATTRIBUTE, None)
    return found if isinstance(found, Contract) else None


def local_names(annotations: Mapping[str, Any], frame: FrameType | None) -> dict[str, Any]:
    """The locals that string annotations mention, from the frame of a definition and the functions around it."""
    wanted = set(re.findall(r"[^\W\d]\w*", " ".join(map(str, annotations.values()))))
    names: dict[str, Any] = {}
    module = frame.f_globals if frame else None
    while frame is not None and frame.f_globals is module and frame.f_locals is not module:
        # A local that merely shares its name with a dimension may be a tensor, which must not be kept alive.
        kept = {n: v for n, v in frame.f_locals.items() if n in wanted and not hasattr(type(v), "__dlpack__")}
        names = kept | names
        frame = frame.f_back
    return names
