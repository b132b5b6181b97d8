"""A call of a program: its sizes and options, and the arguments that they make."""

import contextlib
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

import dsl
from tests.checker.programs.grammar import Option

DTYPES = {
    **{"f16": np.float16, "bf16": jnp.bfloat16, "f32": np.float32, "f64": np.float64, "bool": np.bool_},
    **{"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64, "c64": np.complex64, "c128": np.complex128},
}
WIDE = ("f64", "i64", "c128")
OMITTED = object()


@dataclasses.dataclass(frozen=True)
class Call:
    sizes: dict[str, int]
    picks: dict[str, Option]
    state_size: int | None = None
    """The size of the argument that has no type, if it does not follow `a`."""

    def __str__(self):
        picks = {name: option.text or "(left out)" for name, option in self.picks.items()}
        return ", ".join(f"{name}={value}" for name, value in (self.sizes | picks).items())

    @property
    def is_wide(self):
        return any(repr(dtype) in (option.text or "") for option in self.picks.values() for dtype in WIDE)

    def values(self, program, names, is_real):
        """The sizes, the dtype and the other choices by name, and then the arguments."""
        scope = names | self.sizes | {"OMITTED": OMITTED, "state_size": self.state_size or self.sizes["a"]}
        dtype = self.picks["dtype"].word

        def array(*shape, dtype=dtype):
            if is_real:
                data = np.zeros(shape, DTYPES[dtype])  # so that every index is in range
                return jax.device_put(data) if program.is_plain else dsl.tensor(data)
            data = jax.lax.full(shape, 1, DTYPES[dtype])
            return data if program.is_plain else dsl.Tensor(data)

        def host(*shape, dtype=dtype):
            return np.broadcast_to(np.ones((), DTYPES[dtype]), shape)

        scope |= {"array": array, "host": host}
        keywords = {}
        for feature in program.features:
            for choice in reversed(feature.choices):
                text = self.picks[choice.name].text
                scope[choice.name] = OMITTED if text is None else eval(_compiled(text), scope)
            if (value := scope[feature.choices[0].name]) is not OMITTED:
                keywords[feature.choices[0].name] = value
            keywords |= eval(_compiled(f"dict({feature.extra})"), scope)
        a, b, c = (self.sizes[name] for name in "abc")
        return scope, (array(a, b), array(b, c), array(a)), keywords


@functools.cache
def _compiled(text):
    return compile(text, "<argument>", "eval")


def abstractly(work, is_wide):
    """Run `work` where arrays have shapes and no data. JAX traces 64 bits only with its flag on."""
    found = []
    with jax.enable_x64(True) if is_wide else contextlib.nullcontext():
        jax.eval_shape(lambda: found.append(work()))
    return found[0]


def dtype_name(array):
    return next((name for name, dtype in DTYPES.items() if getattr(array, "array", array).dtype == dtype), None)


def holds(condition, sizes):
    return not condition or bool(eval(condition, {}, dict(sizes)))
