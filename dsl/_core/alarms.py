"""How a check that fails inside a compiled program becomes an exception of the caller's."""

import re
from typing import Any

import jax

from dsl._compat.lowering import keep_out_of_log

_CLASSES = {cls.__name__: cls for cls in (IndexError, ZeroDivisionError)}
_CARRIED = re.compile(rf"CheckFailed: ({'|'.join(_CLASSES)}): (.*)", re.DOTALL)

CARRIERS = (jax.errors.JaxRuntimeError, ValueError)
"""XLA keeps only the text of a callback's exception, and JAX raises that as one of these."""

_pending: list[Exception] = []
_programs: set[bool] = set()
"""For the programs with checks that have been compiled: whether they have to be waited for."""


class CheckFailed(Exception):
    """Stops a compiled program."""


keep_out_of_log(CheckFailed)


def expect(is_on_several_devices: bool) -> None:
    """Note a program with checks. A GPU runs a callback before the call returns, but a CPU may run it later."""
    _programs.add(is_on_several_devices or jax.default_backend() == "cpu")


def sound(error: Exception, is_on_several_devices: bool) -> None:
    """From a callback. One device of several must run on, or the others would wait for it for ever."""
    if not is_on_several_devices:
        raise CheckFailed(f"{type(error).__name__}: {error}")
    _pending.append(error)


def raise_carried(carrier: BaseException) -> None:
    """If one of JAX's errors stands for a check that failed, raise that."""
    if isinstance(carrier, CARRIERS) and (found := _CARRIED.search(str(carrier))):
        raise _CLASSES[found[1]](found[2].strip()) from None


def settle(results: Any) -> None:
    """Raise if a check failed while these arrays were computed."""
    if True in _programs:
        try:
            for leaf in jax.tree.leaves(results):
                if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
                    leaf.block_until_ready()
        except CARRIERS as carrier:
            raise_carried(carrier)
            raise
    if _pending:
        first, _pending[:] = _pending[0], []
        raise first
