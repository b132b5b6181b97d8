"""The call that made an equation: the user's frames, the functions that they called, and what their bytecode says."""

import dis
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsl._compat.frames import Owner, Site, owner_of
from dsl._compat.jaxprs import frames_of

_WRAPPERS = ("op", "meth", "prop", "__call__", "wrapper", "reraise_with_filtered_traceback")
_OUR_JACOBIANS = str(Path(__file__).parents[1] / "_wrappers" / "transforms" / "jacobians.py")
_PLUMBING = tuple(f"{os.sep}{x}.py" for x in ("pjit", "core", "partial_eval", "batching", "ad", "source_info_util"))


class Call:
    def __init__(self, equations: Sequence[Any], home: str) -> None:
        """`equations` has the equation and then those around it. `home` is the file of the checked function."""
        self.sites: list[Site] = []
        """The frames of the user's code and of their libraries, innermost first."""
        self.names: set[str] = set()
        """The functions between the innermost of these and the primitive."""
        self.jax_function = ""
        """The function of JAX that was called from outside JAX. It is empty if JAX inlined it."""
        self.caller: Owner | None = None
        """Whose code called JAX."""
        self.frames: list[Site] = []
        """All frames, JAX's and ours too."""
        for depth, equation in enumerate(equations):
            if depth and "name" in equation.params:
                self._enter(str(equation.params["name"]), Owner.JAX, "")
            for site in frames_of(equation):
                owner = owner_of(site.code.co_filename)
                self.frames.append(site)
                self.sites += [site] if owner is Owner.USER else []
                self._enter(site.code.co_name, owner, site.code.co_filename)
        self.own_sites = [site for site in self.sites if _library(site.code.co_filename) in (None, _library(home))]
        self.is_in_library = not self.own_sites or self.own_sites[0] != self.sites[0]
        self.is_derivative = any("transpose(" in str(equation.source_info.name_stack) for equation in equations)
        self.is_differentiated = any("jvp(" in str(equation.source_info.name_stack) for equation in equations)

    @property
    def vmaps(self) -> int:
        """How many calls of `vmap` are around it, apart from those that build a Jacobian, in JAX or in `dsl`."""
        codes = [site.code for site in self.frames if site.code.co_name != "reraise_with_filtered_traceback"]
        pairs = itertools.zip_longest(codes, codes[1:])
        callers = (caller for code, caller in pairs if code.co_name == "vmap_f")
        return sum(x is None or not (x.co_name == "jacfun" or x.co_filename == _OUR_JACOBIANS) for x in callers)

    def _enter(self, name: str, owner: Owner, file: str) -> None:
        if not self.sites:
            self.names.add(name)
        if self.caller is None and owner in (Owner.USER, Owner.LANGUAGE):
            self.caller = owner
        elif self.caller is None and owner is Owner.JAX and name not in _WRAPPERS and not file.endswith(_PLUMBING):
            self.jax_function = name

    def may_pass(self, *keywords: str) -> bool:
        """Whether the user's call has one of these keyword arguments, or `**kwargs` that could."""
        *_, previous, last = self._instructions()
        names = self.sites[0].code.co_consts[previous.arg or 0] if previous.opcode in dis.hasconst else ()
        return last.opname == "CALL_FUNCTION_EX" or (isinstance(names, tuple) and not set(names).isdisjoint(keywords))

    def last_literal(self) -> float | None:
        """The number that ends the user's operator or call. JAX casts it before the trace has it."""
        *before, _ = (i for i in self._instructions() if i.opname != "KW_NAMES" and type(i.argval) is not tuple)
        sign = -1 if before[-1].opname == "UNARY_NEGATIVE" and before.pop() else 1
        match before[-1].opname, before[-1].argval:
            case ("LOAD_CONST" | "LOAD_SMALL_INT", int(number) | float(number)):
                return sign * number
            case ("LOAD_ATTR", "inf" | "nan" as name):
                return sign * float(name)
        return None

    def _instructions(self) -> list[dis.Instruction]:
        """The user's instructions, up to the one that made the call."""
        code, lasti = self.sites[0]
        ran = list(itertools.takewhile(lambda instruction: instruction.offset <= lasti, dis.get_instructions(code)))
        return [i for i in ran[:-1] if i.opname not in ("EXTENDED_ARG", "PRECALL")] + ran[-1:]


@functools.lru_cache(maxsize=4096)
def _library(file: str) -> object:
    """The installed package that a file belongs to, if any. Its metadata tells it, whatever its folder is called."""
    path, ours = Path(file), Path(__file__).parents[1]
    if file.startswith("<@") or path.is_relative_to(ours):  # beartype's wrappers, and `dsl.nn`
        return ours
    return next((x for x in (path, *path.parents) if x.is_absolute() and any(x.parent.glob("*.dist-info"))), None)
