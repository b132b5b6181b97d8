import math
import re
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl import bf16, bool_, f16, f32, f64, i8, i32, i64, u8


def ones(*shape, dtype=f32):
    return dsl.tensor(np.ones(shape, dtype))


def message_of(error_class, call):
    with pytest.raises(error_class) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize(
    ("call", "texts"),
    [
        (lambda: ones(2) + ones(2, dtype=bf16), ["x1 is f32[2] and x2 is bf16[2]", "x2 with `.astype(dsl.f32)`"]),
        (lambda: ones(2, dtype=i32) * ones(2), ["x1 with `.astype(dsl.f32)`"]),
        (lambda: ones(2, dtype=i32) / ones(2, dtype=i32), ["i32[2]", "`//`", "`.astype(dsl.f32)`"]),
        (lambda: ones(2, dtype=bf16) * ones(2, dtype=bool_), ["x2", "bool[2]", "`.astype(dsl.bf16)`"]),
        (lambda: dsl.exp(ones(2, dtype=i32)), ["exp needs x to be Inexact (f16, bf16, f32, f64, c64, c128)"]),
        (lambda: dsl.sum(ones(2, dtype=bool_)), ["`dsl.count_nonzero`", "astype"]),
        (lambda: 1 - ones(2, dtype=bool_), ["`~mask`"]),
        (lambda: dsl.where(ones(2), 1, 0), ["condition", "`x != 0`"]),
        (lambda: ones(2, dtype=i32) + 0.5, ["0.5 as i32", "`.astype(dsl.f32)`"]),
        (lambda: ones(2) * 1j, ["`.astype(dsl.c64)`"]),
        (lambda: ones(2, dtype=f16) + -1e9, ["overflows", "`-math.inf`"]),
        (lambda: ones(2, dtype=u8) + 256, ["u8 holds 0 to 255"]),
        (lambda: ones(2, dtype=u8) * np.int64(-1), ["u8 holds 0 to 255"]),
        (lambda: ones(2) + 10**400, ["overflows"]),
        (lambda: dsl.where(ones(2, dtype=bool_), 2**40, 0), ["overflows"]),
        (lambda: ones(2, dtype=i32) ** -1, ["negative power"]),
        (lambda: ones(2) + np.ones(2, np.float32), ["raw NumPy array", "`dsl.tensor(...)`"]),
        (lambda: np.ones(2, np.float32) + ones(2), ["raw NumPy array"]),
        (lambda: jnp.ones(2) * ones(2), ["raw JAX array"]),
        (lambda: dsl.add(ones(2), [1, 2]), ["got list", "`dsl.tensor(...)`"]),
        (lambda: dsl.exp(1.0), ["exp needs a tensor for x, but got float", "`dsl.tensor(...)`"]),
        (lambda: dsl.exp(dsl.Tensor([1.0])), ["holds a list", "`dsl.tensor(...)`"]),
        (lambda: dsl.concat(ones(2) for _ in "ab"), ["got generator", "pass a list"]),
        (lambda: dsl.sort(dsl.tensor(["1"])), ["`x.map(float)`"]),
        (lambda: dsl.sort(dsl.tensor([1j])), ["`dsl.real(x)`"]),
        (lambda: ones(2).map(str), ["into strings"]),
        (lambda: dsl.maximum(1, 2), ["at least one tensor"]),
        (lambda: dsl.equal(dsl.tensor(["a"]), 1), ["cannot mix strings"]),
    ],
)
def test_a_dtype_error_names_the_cause_and_the_repair(call, texts):
    message = message_of(dsl.DTypeError, call)

    assert [text for text in texts if text not in message] == [], message


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: ones(3) - ones(3, 1), "the result would be"),
        (lambda: ones(3, 1) - ones(3), "the result would be"),
        (lambda: dsl.where(ones(3, 1, dtype=bool_), ones(3), 0), "the result would be"),
        (lambda: dsl.clip(ones(3, 1), ones(3)), "the result would be"),
        (lambda: ones(1, 2, 3) @ ones(4, 5, 3, 2) @ ones(3, 2, 2), "`5` is not `3`"),
        (lambda: ones(2, 3) + ones(2), "did you mean `[:, None]`?"),
        (lambda: ones(2, 3) + ones(3, 2), "did you mean `.T`?"),
        (lambda: ones(2, 3) @ ones(), "to scale a tensor, write `*`"),
        (lambda: dsl.vecdot(ones(2, 3), ones(2, 1)), "cannot contract `3` with `1`"),
        (lambda: dsl.tensordot(ones(2, 3), ones(3), 2), "cannot contract 2 axes"),
        (lambda: dsl.outer(ones(2, 3), ones(3)), "needs two vectors"),
        (lambda: dsl.solve(ones(3, 3), ones(2, 3)), "write `x2[..., None]`"),
        (lambda: dsl.inv(ones(2, 3)), "needs square matrices"),
        (lambda: dsl.svd(ones(3)), "needs a matrix"),
        (lambda: dsl.top_k(ones(3), 4), "k must be from 0 to `3`"),
        (lambda: dsl.cumulative_sum(ones(2, 3)), "needs an axis"),
        (lambda: dsl.sum(ones(2, 3), 2), "the axes are -2 to 1"),
        (lambda: dsl.sum(ones(2, 3), (0, -2)), "twice"),
        (lambda: dsl.sum(ones(2, 3), "[a] b c"), "names 3 axes"),
        (lambda: dsl.sum(ones(2, 3), "a b"), "marks no axis"),
        (lambda: dsl.sum(ones(2, 3), "a [b"), "does not close"),
        (lambda: dsl.argmax(ones(2, 3), "[a b]"), "works on one axis"),
    ],
)
def test_a_shape_error_names_the_cause(call, text):
    assert text in message_of(dsl.ShapeError, call)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: dsl.zeros((n, n)),
        lambda n: dsl.eye(n),
        lambda n: dsl.random.normal(dsl.random.key(0), (n, n)),
        lambda n: dsl.broadcast_to(ones(), (n, n)),
        lambda n: dsl.tile(ones(2, 2), (n, n)),
        lambda n: dsl.repeat(ones(4), n * 2**22),
        lambda n: dsl.pad(ones(2, 2), [(0, n), (0, n)]),
        lambda n: dsl.one_hot(ones(4, dtype=i32), n * 2**22),
    ],
)
def test_a_shape_too_large_to_count_is_refused(call):
    assert "the limit is 2**59 elements" in message_of(dsl.ShapeError, lambda: call(2**40))


@pytest.mark.parametrize("divide", [dsl.floor_divide, dsl.remainder])
def test_integers_cannot_be_divided_by_a_scalar_zero(divide):
    assert "i32[2] by 0" in message_of(ZeroDivisionError, lambda: divide(ones(2, dtype=i32), 0))
    assert not np.isfinite(divide(ones(), 0))


def test_a_contraction_error_quotes_the_operands_as_written():
    x, w = ones(4, 2), ones(3, 2)

    assert message_of(dsl.ShapeError, lambda: x @ w).splitlines() == [
        "matmul cannot contract `2` with `3`",
        "  = x: f32[4 2], w: f32[3 2]",
        "  = w has `2` last; did you mean `x @ w.T`?",
    ]
    assert "did you mean `x1 @ w.T`?" in message_of(dsl.ShapeError, lambda: dsl.matmul(x + 1, w))
    assert "did you mean `x1 @ x2.T`?" in message_of(dsl.ShapeError, eval("lambda: x @ w", {"x": x, "w": w}))


@pytest.mark.parametrize(
    ("left", "right"), [((2, 3), (3,)), ((2, 1), (1, 3)), ((2, 3), ()), ((1,), (2, 3)), ((0, 3), (1, 3))]
)
def test_shapes_that_may_broadcast_do_so_as_in_numpy(left, right):
    assert (ones(*left) + ones(*right)).shape == np.broadcast_shapes(left, right)


@pytest.mark.parametrize(
    ("dtype", "value"), [(bf16, 0.1), (f16, -math.inf), (f32, np.float64(0.1)), (f32, True), (i8, np.int64(-128))]
)
def test_a_scalar_takes_the_tensors_dtype(dtype, value):
    np.testing.assert_array_equal((ones(2, dtype=dtype) * value).array, np.full(2, value, dtype), strict=True)


def test_scalars_that_compare_equal_are_not_confused():
    one, whole = ones(), ones(dtype=i32)

    assert [math.copysign(1, (one * zero).tolist()) for zero in (0.0, -0.0, 0)] == [1, -1, 1]
    assert (whole * 2).tolist() == 2
    assert "2.0 as i32" in message_of(dsl.DTypeError, lambda: whole * 2.0)


@pytest.mark.parametrize(
    ("x1", "x2", "dtype"), [(True, False, bool_), (1, 0, i32), (0, -math.inf, f32), ("y", "n", object)]
)
def test_where_of_two_scalars_takes_the_higher_kind(x1, x2, dtype):
    result = dsl.where(dsl.tensor([True, False]), x1, x2)

    assert (result.dtype, result.tolist()) == (np.dtype(dtype), [x1, x2])


def test_a_float_argument_under_jit_is_a_scalar():
    result = jax.jit(lambda x, rate: x * rate)(ones(2, dtype=bf16), 0.5)

    assert (result.dtype, result.tolist()) == (np.dtype(bf16), [0.5, 0.5])


TRANSFORMED = {
    "jit": lambda x: jax.jit(lambda y: y * 1)(x),
    "jit of a closure": lambda x: jax.jit(lambda: dsl.sort(x, 0))(),
    "vmap": lambda x: jax.vmap(lambda y: y * 1)(x),
    "grad": lambda x: jax.grad(lambda y: dsl.sum(y * y / 2).array)(x),
}


@pytest.mark.parametrize("transform", TRANSFORMED)
def test_64_bits_under_jax_transforms_are_exact_or_name_the_flag(transform):
    data = [1 + 2**-40]
    with jax.enable_x64(True):
        assert TRANSFORMED[transform](dsl.tensor(data, f64)).tolist() == data

    try:
        outcome = TRANSFORMED[transform](dsl.tensor(data, f64)).tolist()
    except dsl.DTypeError as error:
        outcome = str(error)

    assert outcome == data or "jax_enable_x64" in outcome


def test_a_64_bit_scalar_keeps_its_bits():
    assert (dsl.tensor([1], i64) + 2**62).tolist() == [2**62 + 1]
    assert (dsl.tensor([1], f64) * 0.1).tolist() == [0.1]


@pytest.mark.parametrize(
    "call",
    [lambda: dsl.exp(ones(dtype=i32)), lambda: ones(2) + ones(3), lambda: 1j + ones(), lambda: dsl.sum(ones(2), 1.5)],
)
def test_the_traceback_ends_at_the_users_line(call):
    with pytest.raises(TypeError) as caught:
        call()

    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name) == (__file__, "<lambda>")


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.tanh(xp.matmul(x, x) + x[0]) * 2.0 - x**2,
        lambda xp, x: xp.where(x > 0, x, 0.0),
        lambda xp, x: xp.mean(x, 1) / xp.max(x, 0) + xp.sum(x) + xp.var(x, 0),
        lambda xp, x: xp.argmax(x, 1),
    ],
)
def test_operators_lower_to_the_same_operations_as_jax_numpy(call):
    def operations(namespace, x):
        lowered = jax.jit(lambda y: call(namespace, y)).lower(x).as_text()
        return [name for name in re.findall(r"stablehlo\.(\w+)", lowered) if name != "convert"]  # of weak scalars

    assert operations(dsl, ones(3, 3)) == operations(jnp, ones(3, 3).array)


def test_an_operator_that_has_run_still_refuses_other_shapes_in_the_same_words():
    column, row = dsl.ones((3, 1)), dsl.ones((3,))
    assert (row - row).tolist() == [0.0] * 3

    with pytest.raises(dsl.ShapeError, match="the result would be") as caught:
        column - row

    assert caught.value.__context__ is None
    assert not hasattr(caught.value, "__notes__")


def test_stopping_the_gradient_makes_no_copy():
    x = dsl.ones((3,))

    assert all(dsl.stop_gradient(x).array is x.array for _ in range(2))
