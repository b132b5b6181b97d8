"""The first call of a compiled function: its proof and its callees' run while XLA compiles on other cores."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from dsl._checker.trace.lemmas import Lemmas
from dsl._core.precision import is_traced
from dsl._wrappers.contract import Contract, as_error, postponing_proofs


def prove_while_compiling(contract: Contract, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise if the function is refuted. JAX keeps the compiled program for the call itself."""
    if is_traced((args, kwargs)) or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return contract.require_sound()
    pool = ThreadPoolExecutor(1)
    callees: Iterable[Contract] = ()
    are_sound = False
    try:
        # The call itself meets any error again, after the proof has had its say.
        with contextlib.suppress(Exception), postponing_proofs() as callees:
            pool.submit(jitted.lower(*args, **kwargs).compile)
        error = contract.error(lemmas := Lemmas())
        are_sound = all(callee.error(lemmas) is None for callee in callees)
        if error is not None:
            raise as_error(error)
        pool.shutdown()
    finally:
        pool.shutdown(wait=False)
        if callees and not are_sound:
            jax.clear_caches()  # a refuted callee must raise, but traces that got past it would not reach it again
