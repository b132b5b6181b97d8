"""Axes that jaxtyping evaluates as Python: what is in braces comes from the arguments, and the rest from the sizes."""

import builtins
import dataclasses
import functools
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from dsl._core.sizes import is_symbolic
from dsl._signatures.shapes import BRACES, Axis, axis_of
from dsl._signatures.types import ArrayType, ScalarType, Type, map_parts, parts


def with_braces_read(type_: Type, entries: Mapping[str, Type], constants: Mapping[str, Any]) -> Type:
    """Put in the module's constants, as in `{WIDTH}`. An axis with a float or a string in braces is a formula."""
    if not isinstance(type_, ArrayType):
        return map_parts(type_, lambda part: with_braces_read(part, entries, constants))

    def paste(braces: re.Match[str]) -> str:
        root = re.split(r"\W", braces[1])[0]
        is_constant = root not in entries and root != "self" and root in constants
        value = eval(braces[1], dict(constants)) if is_constant else None
        return str(value) if isinstance(value, int | float) else braces[0]

    def read(axis: Axis) -> Axis:
        if "{" not in axis.text:
            return axis
        text = BRACES.sub(paste, axis.text)
        if any(entries.get(name) in (ScalarType(float), ScalarType(str)) for name in BRACES.findall(text)):
            return Axis(None, broadcasts=axis.broadcasts, formula=text, text=text)
        return axis_of(text, axis.broadcasts, axis.text)

    return dataclasses.replace(type_, axes=tuple(map(read, type_.axes)))


def axes_in(type_: Type) -> Iterator[Axis]:
    return (axis for part in parts(type_) if isinstance(part, ArrayType) for axis in part.axes)


def evaluate_formula(formula: str, entries: Mapping[str, Any], size_of: Callable[[str], Any]) -> Any:
    """The size, or None if it needs a name that has no value yet. `size_of` gives None for such a dimension."""
    arguments = {"self": types.SimpleNamespace(**entries), **entries}
    values: dict[str, Any] = {}

    def paste(braces: re.Match[str]) -> str:
        value = eval(_compiled(braces[1]), arguments)
        if not (is_symbolic(value) or isinstance(value, jax.core.Tracer)):
            return format(value)
        values[name := f"_{len(values)}"] = value
        return name

    try:
        code = _compiled(BRACES.sub(paste, formula))
        sizes = {name: size_of(name) for name in code.co_names if name not in values}
        return eval(code, {n: s for n, s in sizes.items() if s is not None} | values | {"__builtins__": builtins})
    except NameError:
        return None


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> types.CodeType:
    return compile(source.strip(), __file__, "eval")  # an error in it belongs to the check, and not to the user's body
