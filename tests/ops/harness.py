"""Holds operators to NumPy, reading the dtypes to try from each operator's declaration.

    CASES = [
        Case(dsl.add, np.add, T("a b"), T("b"), returns="a b"),
        Case(dsl.add, np.add, T("a b"), 2, dtypes=dsl.f32),
        Case(dsl.take, np.take, T("a b"), T("c", low=0, high="b"), axis=1, returns="a c"),
        Case(dsl.concat, np.concatenate, [T("a c"), T("b c")], returns="a+b c"),
    ]
    TestOperators = operator_tests(CASES)

Every dtype costs a compilation, so give an operator one case over its whole set, and `dtypes=` in the rest.
"""

import contextlib
import dataclasses
import inspect
import typing
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Shaped

import dsl
from dsl._core.precision import WIDE
from dsl._core.tensor import dtype_set_of
from dsl._ops.declare import OPERATORS
from typeclasses._elements import ELEMENTS, element_of
from typeclasses._sets import members

SIZES = {"a": 2, "b": 3, "c": 5, "d": 4, "e": 7, "k": 2, "m": 6, "n": 4}
TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-11}
COVERED = set()
"""The declarations that have a case."""


@dataclasses.dataclass(eq=False)
class T:
    """A tensor argument with seeded values, distinct where the range allows.

    `shape` is in jaxtyping's syntax, over the names in `SIZES`. Values lie in `[low, high)`, and a bound may
    be an expression in sizes. `then` reworks the NumPy array (to sort it, say). `dtype` pins the dtype.
    """

    shape: str
    low: float | str | None = None
    high: float | str | None = None
    then: Callable | None = None
    dtype: Any = None


@dataclasses.dataclass(eq=False)
class Size:
    """An `int` argument, given as an expression in the tensors' sizes, so that it is symbolic in the proof."""

    expression: str


class DType:
    """A `dtype=` argument that runs through its set. The oracle gets a NumPy dtype."""


class Case:
    """One call of an operator. `oracle` gets the same arguments as NumPy arrays, floats widened to 64 bits.

    The result's dtype must be the declared one or, where the declaration does not say, the oracle's, narrowed
    again. These keywords are the case's own; the others go to the operator and to the oracle.

    dtypes     try only this dtype set for the first operand, and one dtype for the others
    returns    the result's shape, which the proof must reach; a tuple of shapes for several results
    where      preconditions for the proof
    sizes      more sizes, or other values for those in `SIZES`
    through    applied to both results, as NumPy arrays, before their values are compared
    slack      a factor on the tolerance
    prove      False if the operator needs its operands' values, and so cannot be traced
    """

    def __init__(
        self, operator, oracle, /, *args,
        dtypes=None, returns=None, where=None, sizes=None, through=None, slack=1, prove=True, **kwargs,
    ):  # fmt: skip
        self.operator, self.oracle = operator, oracle
        self.dtypes, self.returns, self.where = dtypes, returns, where
        self.through, self.slack, self.prove = through, slack, prove
        self.sizes = SIZES | (sizes or {})
        self.declaration = next(d for d in OPERATORS if d.kernel is inspect.unwrap(operator))
        self.arguments = (args, kwargs)
        self.slots = {
            leaf: slot
            for slot in self.declaration.slots
            for leaf in jax.tree.leaves(slot.value(args, kwargs))
            if isinstance(leaf, DType) or (isinstance(leaf, T) and leaf.dtype is None)
        }
        self.groups = {_group(slot): members(slot.dtype_set) for slot in self.slots.values()}
        """The element types of each set of operands that share one."""
        if dtypes is not None:
            first = next(iter(self.groups))
            self.groups = {g: members(dtypes) if g == first else (_usual(es),) for g, es in self.groups.items()}
        COVERED.add(self.declaration)

    def usual(self):
        return {group: _usual(elements) for group, elements in self.groups.items()}

    def variants(self):
        """Each group at each of its element types, with the other groups at their usual ones."""
        usual = self.usual()
        return [usual] + [usual | {g: e} for g, elements in self.groups.items() for e in elements if e is not usual[g]]

    def elements(self, variant):
        """The element type of each placeholder."""
        leaves = jax.tree.leaves(self.arguments)
        pinned = {leaf: element_of(leaf.dtype) for leaf in leaves if isinstance(leaf, T) and leaf.dtype is not None}
        return pinned | {leaf: variant[_group(slot)] for leaf, slot in self.slots.items()}

    def size(self, expression):
        return eval(expression, {}, self.sizes) if isinstance(expression, str) else expression

    def shape(self, text):
        return tuple(self.size(axis) for axis in text.split())

    def arrays(self, elements):
        rng = np.random.default_rng(zlib.crc32(self.declaration.name.encode()))
        return {
            leaf: _draw(self, leaf, element.dtype, rng) for leaf, element in elements.items() if isinstance(leaf, T)
        }

    def call(self, function, values, sizes=None):
        def fill(leaf):
            if isinstance(leaf, Size):
                return eval(leaf.expression, {}, sizes or self.sizes)
            return values[leaf] if isinstance(leaf, T | DType) else leaf

        args, kwargs = jax.tree.map(fill, self.arguments)
        return function(*args, **kwargs)


def operator_tests(cases):
    """A test class for a table of cases. Bind it to a name that starts with `Test`."""

    def over(chosen):
        return pytest.mark.parametrize("case", chosen, ids=lambda case: case.declaration.name)

    class Tests:
        @over(cases)
        def test_agrees_with_numpy_at_every_dtype(self, case):
            check_values(case)

        @over([case for case in cases if case.dtypes is None] or cases)
        def test_refuses_every_other_dtype(self, case):
            check_refusals(case)

        @over([case for case in cases if case.prove])
        def test_is_proved_for_all_sizes(self, case):
            check_proof(case)

    return Tests


def check_values(case):
    """Values, shapes and dtypes match the oracle's with `jax_enable_x64` off, and the types stay with it on.

    The usual dtype, strings and 64-bit dtypes run eagerly. The rest share one `jax.jit`, which halves the time.
    """
    variants = dict(enumerate(case.variants()))
    elements = {i: case.elements(variant) for i, variant in variants.items()}
    arrays = {i: case.arrays(elements[i]) for i in variants}
    tensors = {i: [dsl.tensor(array) for array in arrays[i].values()] for i in variants}

    def run(inputs):
        results = {}
        for i, given in inputs.items():
            with _naming(variants[i]):
                result = case.call(case.operator, elements[i] | dict(zip(arrays[i], given, strict=True)))
                results[i] = [leaf.array for leaf in _results(result)]
        return results

    traceable = {
        i: tensors[i]
        for i in variants
        if case.prove and (WIDE | {dsl.string.dtype}).isdisjoint(element.dtype for element in elements[i].values())
    }
    compiled = {i: given for i, given in traceable.items() if i > 0}
    results = run({i: tensors[i] for i in variants if i not in compiled})
    results |= jax.jit(run)(compiled) if compiled else {}
    with jax.enable_x64(True):
        with_x64 = jax.eval_shape(run, traceable)

    for i, variant in variants.items():
        with _naming(variant):
            _compare(case, variant, arrays[i], results[i])
            types = _types(with_x64.get(i, results[i]))
            assert types == _types(results[i]), f"with jax_enable_x64 the result is {types}"


@contextlib.contextmanager
def _naming(variant):
    try:
        yield
    except Exception as error:
        error.add_note(f"at {', '.join(element.__name__ for element in variant.values())}")
        raise


def _types(arrays):
    return [(array.shape, array.dtype) for array in arrays]


def _compare(case, variant, arrays, actual):
    with np.errstate(all="ignore"):
        widened = {leaf: element.dtype for leaf, element in case.elements(variant).items()}
        widened |= {leaf: _widen(array) for leaf, array in arrays.items()}
        expected = [np.asarray(leaf) for leaf in _results(case.call(case.oracle, widened))]

    types = _types(actual)
    wanted = [(leaf.shape, _result_dtype(case, variant, leaf.dtype)) for leaf in expected]
    assert types == wanted, f"the result is {types}, not {wanted}"
    assert not any(getattr(leaf, "weak_type", False) for leaf in actual), "the result is weakly typed"

    tolerance = case.slack * max((_tolerance(leaf.dtype) for leaf in actual), default=0)
    # Integers wrap round, where NumPy may have promoted them.
    expected = [e if _is_inexact(a.dtype) else e.astype(a.dtype) for a, e in zip(actual, expected, strict=True)]
    compared = [[_widen(np.asarray(leaf)) for leaf in side] for side in (actual, expected)]
    if case.through is not None:
        compared = [_results(case.through(*side)) for side in compared]
    for ours, theirs in zip(*compared, strict=True):
        if _is_inexact(theirs.dtype):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_refusals(case):
    """Each operand is refused at each dtype outside its set, and operands that share a variable must agree."""
    usual = case.elements(case.usual())

    def refusal(elements):
        values = {
            leaf: element if isinstance(leaf, DType) else dsl.tensor(_blank(case.shape(leaf.shape), element))
            for leaf, element in elements.items()
        }
        with pytest.raises(dsl.DTypeError) as caught:
            case.call(case.operator, values)
        assert caught.value.summary.startswith(case.declaration.name), caught.value
        return caught.value.code

    for leaf, slot in case.slots.items():
        allowed = members(slot.dtype_set)
        for element in ELEMENTS:
            if element not in allowed:
                assert refusal(usual | {leaf: element}) == "dtype-set", f"{slot.name} as {element.__name__}"
        peers = [other for other, its in case.slots.items() if other is not leaf and _group(its) == _group(slot)]
        if peers and isinstance(slot.dtype_set, typing.TypeVar):
            another = next(element for element in allowed if element is not usual[leaf])
            assert refusal(usual | {leaf: another}) == "dtype-mismatch", f"{slot.name} as {another.__name__}"


def check_proof(case):
    """`dsl.check` proves a function that makes the call at symbolic sizes."""
    elements = case.elements(case.usual())
    leaves = [leaf for leaf in elements if isinstance(leaf, T)]

    def body(*tensors):
        given = dict(zip(leaves, tensors, strict=True))
        sizes = {
            name: size for leaf in leaves for name, size in zip(leaf.shape.split(), given[leaf].shape, strict=True)
        }
        result = case.call(case.operator, elements | given, case.sizes | sizes)
        return tuple(_results(result)) if isinstance(case.returns, tuple) else result

    names = [f"x{i}" for i in range(len(leaves))]
    function = eval(f"lambda {', '.join(names)}: body({', '.join(names)})", {"body": body})
    function.__name__ = function.__qualname__ = case.declaration.name
    annotations = {n: Shaped[dsl.Tensor[elements[leaf]], leaf.shape] for n, leaf in zip(names, leaves, strict=True)}
    if isinstance(case.returns, tuple):
        annotations["return"] = tuple[tuple(Shaped[dsl.Tensor, shape] for shape in case.returns)]
    elif case.returns is not None:
        annotations["return"] = Shaped[dsl.Tensor, case.returns]
    function.__annotations__ = annotations

    report = dsl.check(dsl.typed(where=case.where)(function) if case.where else function)

    assert report.verdict == "proved", report


def _group(slot):
    return slot.dtype_set if isinstance(slot.dtype_set, typing.TypeVar) else slot.name


def _usual(elements):
    return next(element for element in (dsl.f32, dsl.i32, *elements) if element in elements)


def _results(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def _is_inexact(dtype):
    return jnp.issubdtype(dtype, jnp.inexact)


def _widen(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) if _is_inexact(array.dtype) else array


def _tolerance(dtype):
    return TOLERANCES[jnp.finfo(dtype).dtype.name] if _is_inexact(dtype) else 0


def _blank(shape, element):
    return np.full(shape, "" if element is dsl.string else 0, element.dtype)


def _result_dtype(case, variant, oracle_dtype):
    hint = case.declaration.hints.get("return")
    if typing.get_origin(hint) is list or ... in typing.get_args(hint):
        hint = typing.get_args(hint)[0]
    declared = dtype_set_of(hint)
    if declared in variant:
        return variant[declared].dtype
    if declared in ELEMENTS:
        return declared.dtype
    first = next(iter(variant.values()), dsl.f32).dtype
    if _is_inexact(oracle_dtype) and _is_inexact(first):
        return np.result_type(first, np.complex64) if oracle_dtype.kind == "c" else jnp.finfo(first).dtype
    return element_of(oracle_dtype).dtype


def _draw(case, leaf, dtype, rng):
    shape, low, high = case.shape(leaf.shape), case.size(leaf.low), case.size(leaf.high)
    count = int(np.prod(shape))
    if dtype.kind == "O":
        values = np.array([f"wörd {i}" for i in rng.permutation(count)], object)
    elif dtype.kind == "b":
        values = rng.permutation(count) % 2 == 0
    elif dtype.kind in "iu":
        pool = np.arange(int(max(-60 if low is None else low, np.iinfo(dtype).min)), int(61 if high is None else high))
        pool = pool if low == 0 else pool[pool != 0]
        values = rng.choice(pool, count, replace=count > len(pool))
        if dtype.itemsize == 8 and high is None:
            values = values * (2**40 + 1)  # lost by any step through 32 bits
    else:
        low, high = -2 if low is None else low, 2 if high is None else high
        # One value in each of `count` equal bins, so that they stay distinct in 16 bits.
        real, imag = (
            low + (high - low) * (rng.permutation(count) + rng.uniform(0.3, 0.7, count)) / count for _ in "ri"
        )
        values = real + 1j * imag if dtype.kind == "c" else real
    values = values.reshape(shape)
    return np.asarray(values if leaf.then is None else leaf.then(values)).astype(dtype)
