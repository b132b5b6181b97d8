"""Giving a transformed function a signature that is derived from the original's."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from dsl._compat.frames import Owner, owner_of, user_frame
from dsl._signatures.signature import Signature
from dsl._signatures.types import Type
from dsl._wrappers.contract import ATTRIBUTE, Contract, contract_of, local_names


class Original:
    """What a transform was given. A method is transformed unbound, and bound again afterwards."""

    def __init__(self, given: Callable[..., Any]) -> None:
        method: Any = given if inspect.isroutine(given) or isinstance(given, type) else given.__call__  # type: ignore[operator]
        is_bound = inspect.ismethod(method) and _keeps_signature(method.__func__)
        self.receiver = (method.__self__,) if is_bound else ()
        self.function: Callable[..., Any] = method.__func__ if is_bound else given
        self.has_signature = _keeps_signature(self.function)
        try:
            self.python = inspect.signature(self.function)
        except ValueError:  # written in C
            self.python = inspect.signature(lambda *args, **kwargs: None)
        parameters = self.python.parameters.values()
        self.positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)

    @property
    def is_typed(self) -> bool:
        """Whether calls of the function are checked."""
        contract = contract_of(self.function) if self.has_signature else None
        return contract is not None and contract.checks_calls

    def name_at(self, position: int) -> str:
        rest = position - len(self.positional)
        return self.positional[position] if rest < 0 else f"{self.variadic or 'args'}[{rest}]"

    def finish(
        self, name: str, call: Callable[..., Any], retype: Callable[[Signature], Signature], checks_calls: bool
    ) -> Any:
        """The transformed function. `retype` turns the original's signature into its own."""
        if not self.has_signature:
            # The annotations may be those of a function that another library has transformed.
            bare = [parameter.replace(annotation=parameter.empty) for parameter in self.python.parameters.values()]
            vars(call).pop("__wrapped__", None)
            vars(call)["__signature__"] = inspect.Signature(bare)
            call.__name__ = call.__qualname__ = name
            return call
        inner = inspect.unwrap(self.function)

        def derive(signature: Signature) -> Signature:
            written = {*signature.declared.names, *(signature.record.linkable if signature.record else ())}
            signature = retype(signature)
            added = frozenset(signature.declared.names) - written | signature.added
            declared = dataclasses.replace(signature.declared, name=f"{name}({signature.name})")
            return dataclasses.replace(signature, added=added, declared=declared)

        functools.update_wrapper(call, self.function)
        earlier = contract_of(self.function)
        where = earlier.where if earlier else ""
        contract = Contract(call, where, local_names(inner.__annotations__, user_frame()), derive)
        contract.checks_calls = checks_calls
        setattr(call, ATTRIBUTE, contract)
        return types.MethodType(call, *self.receiver) if self.receiver else call


def with_types(signature: Signature, types: Mapping[str, Type]) -> Signature:
    return dataclasses.replace(signature, declared=dataclasses.replace(signature.declared, types=types))


def _keeps_signature(function: Any) -> bool:
    """Whether a function is written in Python, under no decorators but ours."""
    while inspect.isfunction(function) and hasattr(function, "__wrapped__"):
        if owner_of(function.__code__.co_filename) is not Owner.LANGUAGE:
            return False
        function = function.__wrapped__
    return inspect.isfunction(function) and not hasattr(function, "__signature__")
