"""Mistakes in a signature or a record itself: a misspelt name, or an annotation that cannot be evaluated."""

import re
from collections.abc import Container

from dsl._signatures.marks import item_types
from dsl._signatures.reading import Declared, hides_shapes, read_record
from dsl._signatures.shapes import SignatureError
from dsl._signatures.types import ArrayType, CollectionType, OtherType, RecordType, Type, dimension_names, parts

_REPAIRS = {
    "NameError": "import the name in its module, or define it there",
    "ModuleNotFoundError": "install what it imports under `if TYPE_CHECKING:`",
}


def _looks_shaped(type_: Type) -> bool:
    """Whether an annotation that cannot be evaluated seems to have a tensor or a shape in it."""
    return isinstance(type_, OtherType) and bool(
        type_.unresolved and re.search(r"Tensor|\[.*,\s*['\"]", str(type_.annotation))
    )


def states_shapes(type_: Type) -> bool:
    """Whether a shape is written in an annotation itself, be it one that cannot be checked."""
    return any(
        part.has_shape if isinstance(part, ArrayType) else hides_shapes(part) or _looks_shaped(part)
        for part in parts(type_)
    )


def validate(scope: Declared, known: Container[str] = ()) -> None:
    """`known` has the names that a precondition may use, beyond the scope's own."""
    for name, part in scope.unresolved:
        if _looks_shaped(part):
            repair = _REPAIRS.get(str(part.unresolved).partition(":")[0], "correct the annotation")
            summary = f"cannot evaluate the annotation of `{name}` in {scope.name}: {part.unresolved}"
            raise SignatureError(summary, repair, code="annotation")
    defined = {name for type_ in scope.types.values() for name in dimension_names(type_)}.union(scope.int_entries)
    every = [part for type_ in scope.types.values() for part in parts(type_)]
    chained = [item_types(part, 2, "") for part in every if isinstance(part, CollectionType) and part.chain]
    every += (part for items in chained for item in items for part in parts(item))
    for name in scope.likes:
        _validate_likes(scope, [name])
    for record in (part for part in every if isinstance(part, RecordType)):
        fields = read_record(record.cls)
        verb = f"dims or chain in {scope.name} names" if chained else f"dims in {scope.name} renames"
        defined |= fields.linkable
        for name in (name for name, _ in record.renames if name not in fields.linkable):
            raise SignatureError(
                f"{verb} `{name}`, but {fields.name} has no such dimension",
                f"its dimensions are {', '.join(fields.names) or 'none'}",
            )
    for name in scope.names:
        if name not in defined and name not in known and name.isidentifier():
            raise SignatureError(
                f"the precondition of {scope.name} names `{name}`, which is no dimension or `int` of it",
                f"the names are {', '.join(sorted(defined)) or 'none'}",
            )


def _validate_likes(scope: Declared, trail: list[str]) -> None:
    for source in (source.partition(".")[0] for like in scope.likes.get(trail[-1], ()) for source in like.sources):
        if source not in scope.types or source == "return":
            names = ", ".join(name for name in scope.types if name not in ("return", trail[-1])) or "none"
            summary = f"like in {scope.name} names `{source}`, which is no parameter or field of it"
            raise SignatureError(summary, f"the names are {names}")
        if source in trail:
            raise SignatureError(f"`{source}` in {scope.name} is like itself", "give one of them a type of its own")
        _validate_likes(scope, [*trail, source])
