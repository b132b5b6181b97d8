"""A typed call accepts what `jaxtyped` accepts, on generated annotations and values.

For more than the suite has time for: `python -m tests.signatures.test_jaxtyping COUNT`.
"""

import collections
import functools
import inspect
import random
import re
import sys
from typing import Any, Optional

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, Scalar, ScalarLike, Shaped

import dsl


class Narrow(jaxtyping.AbstractDtype):
    dtypes = ("bfloat16", re.compile("u?int8"))


DTYPES = ("float32", "bfloat16", "float16", "int32", "int8", "uint8", "uint32", "bool", "complex64")
GROUPS = {
    **{jaxtyping.Float: DTYPES[:3], jaxtyping.Int: DTYPES[3:5], jaxtyping.UInt: DTYPES[5:7], Shaped: DTYPES},
    **{jaxtyping.Integer: DTYPES[3:7], jaxtyping.Real: DTYPES[:7], jaxtyping.Num: (*DTYPES[:7], "complex64")},
    **{jaxtyping.Inexact: ("float32", "complex64"), jaxtyping.Bool: ("bool",), jaxtyping.Float32: ("float32",)},
    Narrow: ("bfloat16", "int8", "uint8"),
}
NAMED = ("a", "b", "c", "a", "b", "#a", "#b", "rows=a", "_", "_any", "2", "#3", "cols=3")
SYMBOLIC = (
    *("a+1", "a*b", "2*a", "a+b-1", "a//2", "a/2", "a%2+1", "a**2", "min(a,b)", "max(a,2)", "#a+1", "(a+b)//2"),
    *("abs(a-b)", "int(a*0.5)", "a*0.5", "1<<a", "round(b/2)", "pow(a,2)"),
    *("{k}", "{k}+a", "{k+1}", "{k}*{k}", "a+abs({shift})", "{pair[1]}", "{len(pair)}", "{scale}*a"),
)
VARIADIC = ("*v", "*v", "*#v", "#*v", "...", "*_", "*w")
STRUCTURES = (None, "T", "T", "S", *["S T", "T T", "T ...", "... T"] * 2)
SKELETONS = (0, [0], (0, 0), [0, 0], {"x": 0, "y": (0, None)})
EXTRAS = {"k": 2, "shift": -1, "pair": (1, 3), "scale": 0.5}


@functools.cache
def zeros(shape, dtype):
    return jax.device_put(np.zeros(shape, jnp.dtype(dtype)))


class Call:
    """Annotations, each with a function that makes a value for it. A value fits, but for a slip now and then."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = {name: self.random.randint(1, 4) for name in "abc"}
        self.batches = {name: [self.random.randint(1, 3) for _ in range(self.random.randint(0, 2))] for name in "vw"}
        self.trees = {name: self.random.choice(SKELETONS) for name in "ST"}
        self.named = {"..."}
        self.leaf = 0
        self.is_first = True

    def slips(self):
        return self.random.random() < 0.03

    def sizes_of(self, axis):
        text = re.sub(r"^([#*?]|\w+=)*", "", axis)
        if axis in VARIADIC:
            sizes = self.batches.get(text, [2])
            sizes = sizes[self.random.randint(0, len(sizes)) :] if "#" in axis else sizes
        elif text.startswith("_"):
            sizes = [self.random.randint(0, 3)]
        else:
            sizes = [int(eval(eval(f"f'{text}'", dict(EXTRAS)), dict(self.sizes))) + self.leaf * ("?" in axis)]
        sizes = [1 if "#" in axis and self.random.random() < 0.5 else size for size in sizes]
        return [self.random.randint(0, 4) if self.slips() else size for size in sizes]

    def array(self, in_structure=False):
        choose = self.random.choice
        tokens = [*NAMED, *NAMED, *(() if self.is_first else SYMBOLIC), *["?a", "?b", "#?a"] * 6 * in_structure]
        axes = [choose(tokens) for _ in range(self.random.randint(0, 3))]
        axes, self.is_first = ["a", "b"] if self.is_first and self.random.random() < 0.9 else axes, False
        if self.random.random() < 0.4:
            axes.insert(self.random.randint(0, len(axes)), choose(VARIADIC))
        group, kind = choose(list(GROUPS)), choose([Array, Array, Array, np.ndarray, Any, ArrayLike])
        kind = Array if group is Narrow else kind  # jaxtyping cannot hold a pattern against Python's numbers
        cut = self.random.randint(0, len(axes)) if kind is Array and self.random.random() < 0.3 else 0
        annotation = group[kind, " ".join(axes[cut:])]
        annotation = Shaped[annotation, " ".join(axes[:cut])] if cut else annotation

        def make():
            if kind is ArrayLike and self.random.random() < 0.3:
                return choose([1.5, np.float32(1), 1j])
            shape = tuple(size for axis in axes for size in self.sizes_of(axis)) + (2,) * self.slips()
            array = zeros(shape, choose(DTYPES if self.slips() else GROUPS[group]))
            return np.asarray(array) if kind is np.ndarray or (kind is not Array and choose([0, 1])) else array

        return annotation, make

    def pair(self, in_structure=False):
        (first, make_first), (second, make_second) = self.array(in_structure), self.array(in_structure)
        return tuple[first, second], lambda: (make_first(), make_second())

    def union(self):
        (first, make_first), (second, make_second) = self.array(), self.array()
        if self.random.random() < 0.3:
            return Optional[first], lambda: self.random.choice([None, make_first()])  # noqa: UP045
        return first | second, lambda: self.random.choice([make_first, make_second])()

    def pytree(self):
        usable = [s for s in STRUCTURES if s in (None, "S", "T") or self.named >= {*s.split()}]
        self.named.add(structure := self.random.choice(usable))
        leaf, make_leaf = self.random.choice([self.array, self.array, self.pair])(structure is not None)

        def make():
            pieces = [self.trees.get(piece, [0]) for piece in (structure or "...").split()]
            pieces = [self.random.choice(SKELETONS)] if self.random.random() < 0.15 else pieces
            skeleton = functools.reduce(lambda outer, inner: jax.tree.map(lambda _: inner, outer), pieces)
            tree, leaves = jax.tree.structure(skeleton), []
            for self.leaf in range(tree.num_leaves):
                leaves.append(make_leaf())
            return tree.unflatten(leaves)

        return PyTree[leaf, structure] if structure else PyTree[leaf], make

    def alias(self):
        arrays = [zeros((), "float32"), zeros((1,), "float32"), zeros((2,), "uint32"), zeros((3,), "uint32")]
        keys = [jax.random.key(0), jax.random.key(0)[None]]
        annotation = self.random.choice([Scalar, ScalarLike, PRNGKeyArray, jaxtyping.Key[Array, "*v"]])
        return annotation, lambda: self.random.choice(arrays + keys * 3 + [2, 0.5] * (annotation == ScalarLike))

    def entries(self):
        kinds = [*[self.array] * 6, self.pair, self.union, self.union, *[self.pytree] * 4, self.alias]
        pairs = [self.array(), *(self.random.choice(kinds)() for _ in range(self.random.randint(1, 4)))]
        return [annotation for annotation, _ in pairs], [make() for _, make in pairs]


def function_of(annotations, result):
    names = [f"x{index}" for index in range(len(annotations) - 1)]
    scope = {"result": result, "__name__": __name__}
    exec(f"def function({', '.join([*names, *EXTRAS])}): return result", scope)
    extras = {"k": int, "shift": int, "pair": tuple[int, int], "scale": float}
    scope["function"].__annotations__ = dict(zip([*names, "return"], annotations, strict=True)) | extras
    return scope["function"]


def answer(function, arguments):
    try:
        function(*arguments, **EXTRAS)
    except jaxtyping.AnnotationError:  # a name is used before it is bound, and we bind in any order
        return None
    except (jaxtyping.TypeCheckError, dsl.TensorTypeError):
        return False
    return True


def compare(seed):
    annotations, (*arguments, result) = Call(seed).entries()
    function = function_of(annotations, result)
    theirs = answer(jaxtyping.jaxtyped(typechecker=beartype)(function), arguments)
    if theirs is not None and answer(dsl.typed(function, prove=False), arguments) != theirs:
        values = jax.tree.map(lambda leaf: f"{type(leaf).__name__} {jax.typeof(leaf)}", (arguments, result))
        pytest.fail(f"seed {seed}: jaxtyping says {theirs} of {inspect.signature(function)}\nfor {values}")
    return theirs


def test_a_typed_call_accepts_what_jaxtyping_accepts():
    answers = collections.Counter(map(compare, range(250)))

    assert min(answers[True], answers[False]) > 50


if __name__ == "__main__":
    print(collections.Counter(map(compare, range(int(sys.argv[1])))))
