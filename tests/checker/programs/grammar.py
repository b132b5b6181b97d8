"""What a random program is made of. Everything is source text, so a program and a call of it can be shown and rerun.

In a template, `{p}` and `{q}` are values, `{m}` and `{n}` sizes, `{k}` and `{i}` small numbers, and `lib` the library.
A pair gives the spelling for tensors and then for plain JAX, and None says that there is none.
"""

import dataclasses
import itertools

NAMES = ("a", "b", "c")
AXES = (*NAMES, "1", "2", *(f"{n}{step}" for n in NAMES for step in ("+1", "-1", "*2", "//2", "+2")))
AXES += tuple(f"{m}{op}{n}" for m, n in itertools.combinations_with_replacement(NAMES, 2) for op in "+*")
CONDITIONS = ("{m} == {n}", "{m} > {n}", "{m} == {k}", "{m} >= {k}", "{m} % 2 == 0", "{m} % {n} == 0", "{m} + {n} < 6")
CONDITIONS += ("f'n={{{m}}}' in ('n={k}',)", "{m} in (3, 4)")
PRECONDITIONS = ("{m} >= {k}", "{m} % 2 == 0", "{m} <= {n}", "{m} % {n} == 0", "{m} == {n}")

IMPORTS = """\
import dataclasses, functools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar
import jax, jax.numpy as jnp, numpy as np
from jaxtyping import Array, ArrayLike, BFloat16, Bool, Complex64, Float, Float16, Float32, Float64, Int, Int32, Int64
from jaxtyping import Shaped
import dsl
from dsl import Tensor
from typeclasses import Floating, Inexact, Signed
T, S = TypeVar("T", bound=Floating), TypeVar("S", bound=Floating)
X, I = TypeVar("X", bound=Inexact), TypeVar("I", bound=Signed)
"""

SHAPE_STEPS = (
    *("{p} + {q}", "{p} * {q}", "{p} @ {q}", "{p}.T", "{p} @ {q}.T", "lib.tanh({p})", "{p} * {m} ** -0.5"),
    *("{p}.sum({axis})", "{p}.mean({axis}, keepdims=True)", "{p}.max({axis})", "{p}[None]", "{p}[..., None]"),
    *("{p}[{i}]", "{p}[{i}:]", "{p}[:{i}]", "{p}[::2]", "{p}[1::2]", "{p}[:{m}]", "{p}[-{m}:]", "{p}[..., {m} - 1]"),
    *("{p}.reshape(-1)", "{p}.reshape({m}, -1)", "{p}.reshape(-1, 2)", "{p}.reshape({m}, {n})"),
    *("{p}.reshape({m} // 2, 2, -1)", "lib.zeros(({m} - 1, {n}))", "lib.eye({m})", "lib.ones(({m} - {n},))"),
    *("lib.concat([{p}, {q}], axis={axis})", "lib.stack([{p}, {q}])", "lib.flip({p}, axis={axis})"),
    *("lib.roll({p}, {i}, axis={axis})", "lib.repeat({p}, 2, axis={axis})", "lib.tile({p}, (2,))", "lib.tril({p})"),
    *("lib.where({p} > 0, {p}, {q})", "lib.squeeze({p}, {axis})", "lib.sort({p}, axis={axis})", "lib.outer({p}, {q})"),
    *("lib.broadcast_to({p}, ({m}, {n}))", "lib.split({p}, 2, axis={axis})[0]", "lib.cumulative_sum({p}, axis={axis})"),
    *("lib.pad({p}, [(1, {m})] * {p}.ndim)", "lib.diagonal({p})", "lib.tensordot({p}, {q}, axes=1)"),
    ("dsl.einsum('i j, k j -> i k', {p}, {q})", "jnp.einsum('ij,kj->ik', {p}, {q})"),
    ("dsl.softmax({p}, {axis})", "jax.nn.softmax({p}, {axis})"),
    ("dsl.top_k({p}, {k})[0]", "jax.lax.top_k({p}, {k})[0]"),
    ("dsl.solve({p}, {q})", "jnp.linalg.solve({p}, {q})"),
    ("{p}.set({i}, {q})", "{p}.at[{i}].set({q})"),
    ("{p}.set(slice(0, {m}), {q})", "{p}.at[:{m}].set({q})"),
    (
        "dsl.dynamic_slice({p}, [0] * {p}.ndim, [{m}] * {p}.ndim)",
        "jax.lax.dynamic_slice({p}, [0] * {p}.ndim, [{m}] * {p}.ndim)",
    ),
)

DTYPE_STEPS = (
    *("{p} + lib.ones({p}.shape)", "{p} + lib.ones({p}.shape, {p}.dtype)", "lib.zeros_like({p})", "{p} * 0.5"),
    *("{p} + 1000", "lib.where({p} == 0, -1e9, {p})", "lib.abs({p})", "lib.maximum({p}, 0)", "{p} / 2"),
    ("{p}.astype(dsl.f32)", "{p}.astype(jnp.float32)"),
    ("{p}.astype(dsl.f16).astype({p}.dtype)", "{p}.astype(jnp.float16).astype({p}.dtype)"),
    ("dsl.argmax({p}, {axis})", "jnp.argmax({p}, {axis})"),
    ("Tensor(jnp.sinc({p}.array))", "jax.lax.add({p}, jnp.ones({p}.shape))"),
    ("Tensor(-{p}.array)", "{p} * np.float32(2)"),
    ("{p} + Tensor(jnp.zeros({p}.shape))", "{p} + np.ones(1)"),
)


@dataclasses.dataclass(frozen=True)
class Option:
    """One way to make a call: a dtype, or the text of an argument. With no text, the argument is left out."""

    text: str | None
    word: str = ""
    """What `covers` calls it. If the choice has an entry there, the entry says whether this option is covered."""
    is_promised: bool = True
    """Whether the manual says that the proof of a signature covers it."""
    is_assumable: bool = False
    """Whether it is a number that may not fit the dtype, which a report may set aside if it says so."""


@dataclasses.dataclass(frozen=True)
class Choice:
    name: str
    options: tuple[Option, ...]
    """The usual one comes first."""
    label: str = ""
    """Its entry in `covers`."""
    kind: str = "option"
    """A "dtype", a "length", a "number", a private "size", or any other "option"."""


def options(*texts):
    return tuple(text if isinstance(text, Option) else Option(text) for text in texts)


def dtypes(name, label, promised, others=""):
    listed = [Option(repr(dtype), dtype, dtype in promised.split()) for dtype in (*promised.split(), *others.split())]
    return Choice(name, tuple(listed), label, "dtype")


@dataclasses.dataclass(frozen=True)
class Element:
    """The dtype of a program's arrays: how it is annotated, and what that admits."""

    annotation: str
    choice: Choice
    is_category: bool = False

    def of(self, shape, kind):
        return f"{self.annotation.format(kind=kind)}, {shape!r}]"


FLOAT = Element("Float[{kind}", dtypes("dtype", "Float", "f32", "f16 bf16"), is_category=True)
EXACT = {
    dtype: Element(name + "[{kind}", dtypes("dtype", "", dtype))
    for dtype, name in {
        **{"f16": "Float16", "bf16": "BFloat16", "f32": "Float32", "f64": "Float64"},
        **{"i32": "Int32", "i64": "Int64", "c64": "Complex64", "bool": "Bool"},
    }.items()
}
ARRAY_ELEMENTS = {FLOAT: 10, EXACT["f32"]: 3, EXACT["bf16"]: 2, EXACT["i32"]: 1}
TENSOR_ELEMENTS = ARRAY_ELEMENTS | {
    EXACT["f64"]: 1.5,
    EXACT["i64"]: 0.5,
    Element("Shaped[Tensor[T]", dtypes("dtype", "T", "f32 f16 bf16 f64")): 6,
    Element("Shaped[Tensor[X]", dtypes("dtype", "X", "f32 f16 bf16 f64 c64 c128")): 0.7,
    Element("Shaped[Tensor[I]", dtypes("dtype", "I", "i32 i8 i16 i64")): 0.7,
}


@dataclasses.dataclass(frozen=True)
class Feature:
    """A parameter besides the three arrays. In its text, `<a b>` is an array of the program's dtype."""

    declaration: str | tuple
    choices: tuple[Choice, ...]
    """The first gives the argument, and may use the others by name."""
    steps: tuple
    conditions: tuple[str, ...] = ()
    definitions: str = ""
    extra: str = ""
    """A second argument, as in a call."""


def argument(name, *texts, kind="option", label=""):
    return Choice(name, options(*texts), label or name, kind)


def lengths(*containers):
    texts = (f"{container}(array(a, b) for _ in range(length))" for container in containers)
    counts = (*(Option(str(n), str(n)) for n in (2, 1, 3)), Option("4", "4", is_promised=False))
    return argument("xs", *texts), Choice("length", counts, "length of every list", "length")


LIST_STEPS = ("sum(xs, {p})", "xs[1] + {p}", "xs[-1]", "lib.stack(list(xs)).sum(0)", "lib.concat(xs, axis={axis})")
LIST_STEPS += ("lib.stack(xs + [xs[0]])[0]", "lib.stack([*xs, {p}]).max(0)", "functools.reduce(lib.add, xs)")
INT_STEPS = (
    "{p}[k:]",
    "{p}[:-k]",
    "{p} + k",
    "{p} * k",
    "lib.roll({p}, k, axis=0)",
    "{p}.sum(k)",
    "lib.flip({p}, axis=k)",
)
FLOAT_STEPS = ("{p} * scale", "{p} + lib.full({p}.shape, scale)", "lib.where({p} == 0, {p}, scale)", "{p} - scale")
INTS = ("1", "0", "-1", "2", "3", "-2", "7")
FLOATS = ("0.5", "2.0", "-1.5", "0.0", "2")
NUMPY = Option("host(b, dtype='f32')", "ndarray")
NUMBERS = (Option("0.5", "float"), Option("2", is_promised=False))
NUMPY_SCALARS = (Option("host(dtype='f32')", "ndarray"), Option("np.float32(1)", is_promised=False))

LAYER = """\
{head}
    weight: <b m>
    shift: <m> | None

    def apply(self, x):
        return x @ self.weight if self.shift is None else x @ self.weight + self.shift
"""
HALVING_LAYER = """
@dsl.record
class Halving(Layer):
    def apply(self, x):
        return (x @ self.weight)[..., ::2]
"""
LAYER_STEPS = ("{p} @ layer.weight @ layer.weight.T", "layer.apply({p}) @ layer.weight.T", "layer.apply({p})")
LAYER_STEPS += ("{p} @ layer.weight + layer.shift", "layer.weight[:, 1]", "layer.weight.sum(1)", "{p} @ layer.weight.T")
LAYERS = ("Layer(array(b, m), array(m))", "Layer(array(b, m), None)")
PRIVATE = Choice("m", options("3", "1", "2", "b", "4", "a", "c"), kind="size")

FEATURES = {
    "optional": [
        Feature(
            declaration,
            (argument("bias", "array(b)", missing),),
            ("{p} if bias is None else {p} + bias", "{p} + bias", "{p} * (1 if bias is None else bias)"),
            ("bias is None",),
        )
        for declaration, missing in [("bias: <b> | None = None", None), ("bias: <b> | None", "None")]
    ],
    "flag": [
        Feature("flag: bool = False", (argument("flag", None, "True"),), ("{p}.sum(0, keepdims=flag)",), ("flag",)),
        Feature(
            "mode: Literal['same', 'valid', 'full'] = 'same'",
            (argument("mode", None, "'valid'", "'full'"),),
            ("{{'same': {p}, 'valid': -{p}, 'full': {q}}}[mode]",),
            ("mode == 'full'", "mode != 'valid'"),
        ),
    ],
    "int": [
        Feature("k: int", (argument("k", *INTS, kind="number"),), INT_STEPS, ("k > 2",)),
        Feature("k: int = 0", (argument("k", *INTS, None, kind="number"),), INT_STEPS, ("k == 0",)),
        *(
            Feature(
                f"rim: int = {default}, padded: <a+2*rim>",
                (argument("rim", "1", None, "2", "3", kind="size"),),
                ("padded[rim:-rim]", "padded[rim : rim + a]", "padded[2 * rim :]"),
                extra=f"padded=array(a + 2 * ({default} if rim is OMITTED else rim))",
            )
            for default in (0, 1)
        ),
    ],
    "float": [
        Feature("scale: float", (argument("scale", *FLOATS, kind="number"),), FLOAT_STEPS, ("scale > 1",)),
        Feature("scale: float = 0.5", (argument("scale", None, *FLOATS, kind="number"),), FLOAT_STEPS, ("scale",)),
        Feature(
            "scale: float = -1e9",
            (argument("scale", "0.5", Option(None, is_assumable=True), "2", kind="number"),),
            FLOAT_STEPS,
        ),
    ],
    "record": [
        Feature(
            "layer: Layer",
            (argument("layer", *LAYERS, Option("Halving(array(b, m), None)", is_promised=False)), PRIVATE),
            LAYER_STEPS,
            ("layer.shift is None",),
            LAYER.format(head="@dsl.record\nclass Layer:") + HALVING_LAYER,
        ),
        *(
            Feature("layer: Layer", (argument("layer", *LAYERS), PRIVATE), LAYER_STEPS, (), LAYER.format(head=head))
            for head in (
                "class Layer(NamedTuple):",
                "@jax.tree_util.register_dataclass\n@dataclasses.dataclass\nclass Layer:",
            )
        ),
    ],
    "list": [
        Feature("xs: list[<a b>]", lengths("list"), LIST_STEPS, ("len(xs) == 3", "len(xs) > 1")),
        Feature("xs: Sequence[<a b>]", lengths("list", "tuple"), LIST_STEPS, ("isinstance(xs, list)",)),
        Feature("xs: tuple[<a b>, ...]", lengths("tuple"), LIST_STEPS, ("len(xs) == 1",)),
    ],
    "union": [
        *(
            Feature(
                (None, f"u: {annotation}"),
                (argument("u", usual, NUMPY),),
                ("{p} + u", "u.at[0].set(1)", "jnp.asarray(u)", "u * 2", "u[::-1]"),
            )
            for annotation, usual in [
                ("<b> | Float[np.ndarray, 'b']", "array(b)"),
                ("Float[ArrayLike, 'b']", "array(b, dtype='f32')"),
            ]
        ),
        *(
            Feature(
                declaration,
                (argument("gain", *values),),
                ("{p} * gain", "{p} * gain.sum()", "{p} * gain.astype({p}.dtype)", "{p} + gain * 2"),
                ("isinstance(gain, float)",),
            )
            for declaration, *values in [
                ("gain: <> | float", "array()", *NUMBERS),
                ((None, "gain: Float[ArrayLike, '']"), "array(dtype='f32')", *NUMBERS, *NUMPY_SCALARS),
            ]
        ),
    ],
    "taken for an array": [
        Feature(
            (None, declaration),
            (argument("given", usual, *(Option(text, is_promised=False) for text in others)),),
            ("{p} * given", "{p} * given.sum()", "given.at[...].set(1)", "{p} + given.astype({p}.dtype)"),
        )
        for declaration, usual, *others in [
            ("given: <>", "array()", "0.5", "host()"),
            ("given: <b>", "array(b)", "host(b)"),
        ]
    ],
    "second dtype": [
        *(
            Feature(
                (f"ids: {name}[Tensor, 'c']", f"ids: {name}[Array, 'c']" if dtype == "i32" else None),
                (argument("ids", f"array(c, dtype={dtype!r})"),),
                (
                    *("lib.take({p}, ids, axis=0)", "{p} + ids.astype({p}.dtype)", "ids + lib.arange(c)", "ids * 2"),
                    ("dsl.tensor(jax.nn.one_hot(ids.astype(dsl.i32).array, 4))", "jax.nn.one_hot(ids, 4)"),
                    ("dsl.one_hot(ids, b)", "{p}[ids]"),
                ),
            )
            for name, dtype in [("Int", "i32"), ("Int64", "i64")]
        ),
        Feature(
            ("other: Shaped[Tensor[S], 'b']", None),
            (argument("other", "array(b, dtype=second)"), dtypes("second", "S", "f32 f16 bf16 f64")),
            ("{p} + other", "{p} * other.astype({p}.dtype)"),
        ),
        Feature(
            ("cast: type[S]", None),
            (argument("cast", "getattr(dsl, second)"), dtypes("second", "S", "f32 f16 bf16 f64")),
            ("{p}.astype(cast).astype({p}.dtype)", "{p} + dsl.ones((), cast)"),
        ),
    ],
    "variadic": [
        Feature(
            "stacked: <*batch b>",
            (
                argument("stacked", "array(*batch, b)"),
                Choice(
                    "batch",
                    tuple(
                        Option(str(sizes), str(len(sizes)), len(sizes) < 3)
                        for sizes in [(11,), (), (2, 3), (1,), (1, 1), (2,), (2, 1), (1, 2), (2, 2), (2, 3, 4)]
                    ),
                    "rank of *batch",
                    "length",
                ),
            ),
            (
                "stacked @ y",
                "stacked.sum(-1)",
                "stacked - stacked.max(-1, keepdims=True)",
                "stacked.sum(0)",
                "stacked.T",
            ),
        )
    ],
    "untyped": [
        *(
            Feature("state", (argument("state", text),), (f"{{p}} + {array}", f"{{p}} * {array}.sum()"))
            for text, array in [
                ("array(state_size)", "state"),
                ("dict(mean=array(state_size), count=3)", "state['mean']"),
                ("(lambda weights: lambda: weights)(array(state_size))", "state()"),
            ]
        ),
        Feature("**more", (argument("axis", None, "0", "-1"),), ("{p}.sum(**more)",)),
    ],
}

# What a decorator does to the first argument, and to the result.
DECORATORS = (("x", "out"), ("x", "-out"), ("x[1:]", "out"), ("x[:1]", "out"), ("x * 2", "out"), ("x", "out[None]"))
DECORATORS += (("x", "out.sum()"), ("lib.concat([x, x])", "out"), ("x", "out.T"))
DECORATOR = """\
def adapted(function):
    @functools.wraps(function)
    def wrapper(x, *args, **kwargs):
        out = function({before}, *args, **kwargs)
        return {after}
    return wrapper
"""

# What a subclass does in the method that its parent calls.
OVERRIDES = ("x", "-x", "x * self.gain.astype(x.dtype)", "x[None]", "x[::2]", "x.T", "lib.concat([x, x])")

# The annotation of a result that holds the array `{}`, and how the body returns one.
RESULTS = {
    "array": ("{}", "{}"),
    "tuple": ("tuple[{}, int]", "{}, 1"),
    "named": ("tuple[{}, str]", "{}, 'done'"),
    "list": ("list[{}]", "[{}]"),
    "iterable": ("Iterable[{}]", "[{}]"),
    "dict": ("dict[str, {}]", "dict(value={})"),
    "optional": ("{} | None", "{}"),
    "or NumPy": ("{} | np.ndarray", "{}"),
    "variable": ("TypeVar('R', bound={})", "{}"),
}
