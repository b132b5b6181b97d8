"""Run the rules on a function whose arguments are given in short: "n 1, u8: h w, key"."""

import inspect
import math
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl._checker import lint
from dsl._checker.ir.sizing import Sizing
from dsl._sizes.space import Space

PRIMES = (11, 13, 17, 19, 23, 29, 31, 37, 41)


def trace(arguments, function, primes=PRIMES):
    """Parameters past the arrays get the size of the dimension that they are named for."""
    sizes = {}

    def size(factor):
        return int(factor) if factor.isdigit() else sizes.setdefault(factor, primes[len(sizes)])

    def build(argument):
        if argument == "key":
            return jax.eval_shape(jax.random.key, 0)
        element, _, shape = argument.rpartition(":")
        dtype = np.dtype(getattr(dsl, {"": "f32", "bool": "bool_"}.get(element, element)))
        return jax.ShapeDtypeStruct([math.prod(map(size, axis.split("*"))) for axis in shape.split()], dtype)

    arrays = [build(argument.strip()) for argument in arguments.split(",")]
    wanted = [size(name) for name in list(inspect.signature(function).parameters)[len(arrays) :]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return jax.make_jaxpr(lambda *given: function(*given, *wanted))(*arrays), Sizing.concrete(
            Space(dict.fromkeys(sizes, 1)), sizes, ()
        )


def findings(arguments, function, primes=PRIMES, generic=True, home=__file__):
    jaxpr, sizing = trace(arguments, function, primes if generic else range(1, 9))
    with mock.patch.object(lint, "_TOLERATED", ()):  # a rule that crashes must not pass for a quiet one
        return lint.find_warnings(jaxpr, sizing, home)


def codes(arguments, function, **options):
    return [finding.code for finding in findings(arguments, function, **options)]


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


def f32(x):
    return x.astype(jnp.float32)


def i32(x):
    return x.astype(jnp.int32)
