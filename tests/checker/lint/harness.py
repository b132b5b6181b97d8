"""Run the rules on a function whose arguments are given in short: "n 1, u8: h w, key"."""

import contextlib
import inspect
import math
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl._checker import lint
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.sizing import Sizing
from dsl._checker.trace.path import SymbolicPath
from dsl._compat.symbolic import watching
from dsl._core.guards import with_guards
from dsl._sizes.space import Space, primes


def trace(arguments, function, *, symbolic=False, least=5, sample=None):
    """A jaxpr and its sizing. Parameters past the arrays get the size of the dimension that they are named for."""
    arrays = [argument.strip().rpartition(":")[::2] for argument in arguments.split(",")]
    wanted = list(inspect.signature(function).parameters)[len(arrays) :]
    names = [name for _, shape in arrays if shape != "key" for name in re.findall(r"[a-z]+", shape)] + wanted
    space = Space(dict.fromkeys(names, least))
    sizes = sample = sample or dict(zip(space.minimums, primes(), strict=False))
    path = SymbolicPath(space, sample, ())

    def build(element, shape):
        if shape == "key":
            return jax.eval_shape(jax.random.key, 0)
        axes = [math.prod(int(f) if f.isdigit() else sizes[f] for f in axis.split("*")) for axis in shape.split()]
        return jax.ShapeDtypeStruct(axes, np.dtype(getattr(dsl, {"": "f32", "bool": "bool_"}.get(element, element))))

    with warnings.catch_warnings(action="ignore"), watching(path) if symbolic else contextlib.nullcontext():
        sizes = path.sizes() if symbolic else sample
        traced = jax.make_jaxpr(lambda *given: function(*given, *map(sizes.get, wanted)))
        with with_guards():
            jaxpr = traced(*(build(*array) for array in arrays))
    if symbolic:
        return jaxpr, Sizing.symbolic(space.assume(*path.branches), sample, path.expression)
    return jaxpr, Sizing.concrete(space, sample, function.__code__.co_consts)


def findings(arguments, function, **options):
    return lint.find_warnings(flatten(*trace(arguments, function, **options), __file__))


def codes(arguments, function):
    """The codes at concrete sizes. They must be the same at symbolic ones, wherever JAX can trace those."""
    found = [finding.code for finding in findings(arguments, function)]
    try:
        jaxpr, sizing = trace(arguments, function, symbolic=True)
    except (TypeError, IndexError, ValueError, NotImplementedError, jax.errors.InconclusiveDimensionOperation):
        return found
    assert [finding.code for finding in lint.find_warnings(flatten(jaxpr, sizing, __file__))] == found, (
        "at symbolic sizes"
    )
    return found


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


def f32(x):
    return x.astype(jnp.float32)


def i32(x):
    return x.astype(jnp.int32)
