import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from tests.ops.harness import Case, Size, T, operator_tests


def numpy_scatter(x, indices, updates, axis=0, combine="set"):
    result, index = x.copy(), (slice(None),) * axis + (indices,)
    if combine == "set":
        result[index] = updates
    else:
        {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}[combine].at(
            result, index, updates
        )
    return result


def blank(x):
    return np.full_like(x, "" if x.dtype == object else 0)


def numpy_translate(x, shift, axis=None, fill=None):
    result = blank(x) if fill is None else np.full_like(x, fill)
    shifts = np.zeros(x.ndim, int)
    shifts[slice(None) if axis is None else axis] = shift
    for index in np.ndindex(x.shape):
        target = index + shifts
        if all(0 <= i < n for i, n in zip(target, x.shape, strict=True)):
            result[tuple(target)] = x[index]
    return result


def numpy_pad(x, widths, fill=None, mode="constant"):
    if mode != "constant":
        return np.pad(x, widths, mode)
    return np.where(
        np.pad(np.ones(x.shape, bool), widths), np.pad(x, widths), blank(x).flat[0] if fill is None else fill
    )


def numpy_update(x, update, start, axis):
    return numpy_scatter(x, int(start) + np.arange(update.shape[axis]), update, axis)


def triangle(function):
    return lambda x, k=0: np.where(function(np.ones(x.shape, bool), k), x, blank(x))


F32 = {"dtypes": dsl.f32}
CASES = [
    Case(dsl.reshape, np.reshape, T("a b c"), (Size("a*b"), -1), returns="a*b c"),
    Case(dsl.reshape, np.reshape, T("a n"), (Size("a"), 2, Size("n//2")), where="n % 2 == 0", **F32),
    Case(dsl.permute_dims, np.transpose, T("a b c"), (2, 0, -2), returns="c a b"),
    Case(dsl.matrix_transpose, np.matrix_transpose, T("a b c"), returns="a c b"),
    Case(dsl.moveaxis, np.moveaxis, T("a b c"), (0, -1), (1, 0), returns="c a b"),
    Case(dsl.expand_dims, np.expand_dims, T("a b"), (0, -2), returns="1 a 1 b"),
    Case(dsl.squeeze, np.squeeze, T("a 1 b"), 1, returns="a b"),
    Case(dsl.broadcast_to, np.broadcast_to, T("a 1"), (3, Size("a"), 4), returns="3 a 4"),
    Case(dsl.astype, lambda x, dtype: x.astype(dtype.dtype), T("a b"), dsl.i16, returns="a b", **F32),
    Case(dsl.concat, np.concatenate, [T("a c"), T("b c")], returns="a+b c"),
    Case(dsl.concat, np.concatenate, [T("a c"), T("b"), T("")], axis=None, dtypes=dsl.f32, returns="a*c+b+1"),
    Case(dsl.broadcast_arrays, np.broadcast_arrays, T("a 1"), T("b"), returns=("a b", "a b")),
    Case(dsl.stack, np.stack, [T("a b"), T("a b")], axis=-1, returns="a b 2"),
    Case(dsl.concat_from_sequence, np.concatenate, [T("a b"), T("a c")], axis=-1, returns="a b+c"),
    Case(dsl.unstack, np.unstack, T("a 2"), axis=1, returns=("a", "a")),
    Case(dsl.split, np.split, T("a n"), 2, axis=1, where="n % 2 == 0", returns=("a n//2", "a n//2")),
    Case(dsl.split, np.split, T("c a"), [1, -1], where="c >= 2", returns=("1 a", "c-2 a", "1 a"), **F32),
    Case(dsl.split_to_sequence, lambda x, _: [x[:1], x[1:]], T("c"), [1, Size("c-1")], returns=("1", "c-1")),
    Case(dsl.flip, np.flip, T("a b c"), (0, 2), returns="a b c"),
    Case(dsl.roll, np.roll, T("b c"), (-1, 7), (0, 1), returns="b c"),
    Case(dsl.roll, np.roll, T("b c"), 4, returns="b c", **F32),
    Case(dsl.roll, np.roll, T("b c"), T("", low=1, high=9), 1, returns="b c", **F32),
    Case(dsl.translate, numpy_translate, T("b c"), (1, -2), returns="b c"),
    Case(dsl.translate, numpy_translate, T("b c"), T("", low=1, high=3), 1, fill=9, returns="b c", **F32),
    Case(dsl.tile, np.tile, T("a b"), (2, 1, 3), returns="2 a 3*b"),
    Case(dsl.repeat, np.repeat, T("a b"), Size("a"), axis=1, returns="a a*b"),
    Case(dsl.repeat, np.repeat, T("a b"), 2, returns="2*a*b", **F32),
    Case(dsl.repeat, np.repeat, T("3 a"), [2, 0, 3], axis=0, returns="5 a", **F32),
    Case(dsl.pad, numpy_pad, T("a b"), [(1, 2), (0, Size("a"))], returns="a+3 a+b"),
    Case(dsl.pad, numpy_pad, T("a b"), [(1, 0), (0, 0)], fill=1.5, returns="a+1 b", **F32),
    *[
        Case(dsl.pad, numpy_pad, T("1 b c"), [(2, 1), (7, 8), (0, 0)], mode=mode, returns="4 b+15 c", **F32)
        for mode in ("edge", "reflect", "wrap")
    ],
    Case(dsl.tril, triangle(np.tril), T("a b c"), 1, returns="a b c"),
    Case(dsl.triu, triangle(np.triu), T("c b"), Size("b-c"), returns="c b"),
    Case(dsl.take, np.take, T("a c"), T("b d", low="-c", high="c"), axis=1, returns="a b d"),
    Case(dsl.take_along_axis, np.take_along_axis, T("a c"), T("a b", low="-c", high="c"), 1, returns="a b"),
    Case(dsl.take_along_axis, np.take_along_axis, T("a c"), T("1 b", low=0, high="c"), 1, returns="a b", **F32),
    Case(dsl.scatter, numpy_scatter, T("a c"), T("b", low=0, high="c"), T("a b"), axis=1, returns="a c"),
    *[
        Case(dsl.scatter, numpy_scatter, T("b a"), T("e", low=0, high="b"), T("a"), combine=combine, **F32)
        for combine in ("add", "multiply", "min", "max")
    ],
    Case(
        dsl.one_hot,
        lambda i, n: np.eye(n, dtype=np.float32)[i],
        T("a b", low=0, high=7),
        Size("a+5"),
        returns="a b a+5",
    ),
    Case(
        dsl.dynamic_slice,
        lambda x, start, size, axis: x[:, start : start + size],
        *(T("a c"), T("", low=1, high=3), 2),
        axis=1,
        where="c >= 2",
        returns="a 2",
    ),
    Case(
        dsl.dynamic_update_slice,
        numpy_update,
        *(T("a c"), T("a b"), T("", low=1, high=3)),
        axis=1,
        where="b <= c",
        returns="a c",
    ),
]
TestOperators = operator_tests(CASES)

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.reshape((4, 2)), "it has `6` elements, and the new shape has `8`"),
        (lambda x: x.reshape((4, -1)), "not a multiple of `4`"),
        (lambda x: x.reshape((-1, -1)), "except for one -1"),
        (lambda x: x.reshape((-2, -3)), "except for one -1"),
        (lambda x: x[:0].reshape((0, -1)), "could be any size"),
        (lambda x: x.transpose((0,)), "all 2 axes"),
        (lambda x: x.transpose((0, -2)), "lacks 1"),
        (lambda x: x[0].mT, "at least two axes"),
        (lambda x: dsl.moveaxis(x, (0, 1), 0), "2 axes to move, but 1"),
        (lambda x: dsl.expand_dims(x, (0, -4)), "same axis twice"),
        (lambda x: dsl.squeeze(x, 0), "axis 0 of f32[2 3] is `2`"),
        (lambda x: dsl.broadcast_to(x, (2, 4)), "`3` is not `4`"),
        (lambda x: dsl.broadcast_to(x, (3,)), "more axes"),
        (lambda x: dsl.concat([]), "list is empty"),
        (lambda x: dsl.concat([x, x.T]), "`3` is not `2` on axis 1"),
        (lambda x: dsl.stack([x, x[0]]), "ranks differ"),
        (lambda x: dsl.split(x, 2, axis=1), "into 2 equal parts"),
        (lambda x: dsl.split(x, 0), "into 0 equal parts"),
        (lambda x: dsl.split(x, [2, 1], axis=1), "increasing positions"),
        (lambda x: dsl.split_to_sequence(x, 0), "size 1 or more"),
        (lambda x: dsl.split_to_sequence(x, [1, 2]), "sum to `3`"),
        (lambda x: dsl.split_to_sequence(x, [3, -1]), "0 or more"),
        (lambda x: dsl.split_to_sequence(x, dsl.tensor([[2]])), "a scalar or a vector"),
        (lambda x: dsl.tile(x, (-1, 1)), "0 or more"),
        (lambda x: dsl.repeat(x, [1, 2], axis=1), "2 counts for `3`"),
        (lambda x: x.pad(0, [(1, 1)]), "each of the 2 axes"),
        (lambda x: x.pad(0, (1, 1)), "a pair (before, after)"),
        (lambda x: x.pad(0, [(1, 1), (0, -1)]), "0 or more"),
        (lambda x: dsl.pad(x[:0], [(1, 0), (0, 0)], mode="edge"), "nothing to copy"),
        (lambda x: dsl.translate(x, 1), "a shift for each of 2 axes"),
        (lambda x: dsl.tril(x[0]), "at least two axes"),
        (lambda x: dsl.take(x, dsl.tensor([0])), "needs an axis"),
        (lambda x: dsl.take_along_axis(x, dsl.tensor([0, 0])), "equal ranks"),
        (lambda x: dsl.take_along_axis(x, dsl.tensor([[0], [0], [0]])), "`2` with `3`"),
        (lambda x: dsl.dynamic_slice(x, 0, 4, axis=1), "window of `4`"),
        (lambda x: dsl.dynamic_update_slice(x, x[:1], 0, axis=1), "cannot write f32[1 3]"),
    ],
)
def test_a_broken_precondition_is_a_shape_error_that_names_the_cause(call, message):
    with pytest.raises(dsl.ShapeError, match=re.escape(message)):
        call(dsl.tensor(X))


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({}, [(2, 1)] * 7),
        ({"keepdims": False}, [(2,)] * 7),
        ({"split": 3}, [(2, 3), (2, 3), (2, 1)]),
        ({"split": 9}, [(2, 7)]),
        ({"split": 1, "keepdims": False}, [(2, 1)] * 7),
        ({"split": np.int64(4)}, [(2, 4), (2, 3)]),
        ({"split": dsl.tensor(4, dsl.i64)}, [(2, 4), (2, 3)]),
        ({"split": [0, 7, 0]}, [(2, 0), (2, 7), (2, 0)]),
        ({"split": dsl.tensor([7])}, [(2, 7)]),
        ({"split": dsl.tensor([2, 5], dsl.i64), "keepdims": False}, [(2, 2), (2, 5)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.complex128, str])
def test_a_sequence_has_the_chunks_that_onnx_defines_and_joins_again(options, shapes, dtype):
    x = dsl.tensor(np.arange(14).reshape(2, 7).astype(dtype))

    chunks = dsl.split_to_sequence(x, axis=-1, **options)

    assert [chunk.shape for chunk in chunks] == shapes
    assert dsl.concat_from_sequence(chunks, axis=1, new_axis=len(shapes[0]) == 1).equals(x)


def test_a_split_tensor_must_be_i32_or_i64():
    with pytest.raises(dsl.DTypeError, match=r"split to be i32 \| i64, but it is u8"):
        dsl.split_to_sequence(dsl.tensor(X), dsl.tensor(1, dsl.u8))


def test_an_empty_axis_splits_into_no_chunks():
    x = dsl.tensor(np.zeros((0, 2), np.float32))

    assert dsl.split_to_sequence(x) == dsl.split_to_sequence(x, 2) == list(dsl.unstack(x)) == list(x) == []


@pytest.mark.parametrize("keepdims", [True, False])
def test_hundreds_of_chunks_keep_their_order(keepdims):
    data = np.arange(600, dtype=np.int32).reshape(2, 300)

    chunks = dsl.split_to_sequence(dsl.tensor(data), axis=1, keepdims=keepdims)

    np.testing.assert_array_equal(np.reshape([chunk.tolist() for chunk in chunks], (300, 2)), data.T)
    np.testing.assert_array_equal(dsl.concat_from_sequence(chunks, 1, new_axis=not keepdims), data)


@pytest.mark.parametrize("shift", [-(2**31), -4, -1, 0, 2, 3, 2**31 - 1])
def test_a_traced_shift_moves_elements_as_a_known_one_does(shift):
    x = dsl.tensor(X)

    for move, oracle in ((dsl.translate, numpy_translate), (dsl.roll, np.roll)):
        traced = jax.jit(move, static_argnums=2)(x, dsl.tensor(shift), 1)

        assert traced.tolist() == move(x, shift, 1).tolist() == oracle(X, shift, 1).tolist()


@pytest.mark.parametrize(
    ("call", "primitives"),
    [
        (lambda x: x.reshape((3, -1)), ["reshape"]),
        (lambda x: x.T, ["transpose"]),
        (lambda x: dsl.tile(x, (2, 1)), ["broadcast_in_dim", "reshape"]),
        (lambda x: dsl.repeat(x, 2, axis=0), ["broadcast_in_dim", "reshape"]),
        (lambda x: x[1:, :2], ["slice"]),
    ],
)
def test_layout_operators_emit_plain_primitives(call, primitives):
    assert [equation.primitive.name for equation in jax.make_jaxpr(call)(dsl.tensor(X)).eqns] == primitives


@pytest.mark.parametrize(
    "dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn, jnp.int4, jnp.uint4, jnp.uint2]
)
def test_narrow_types_are_stored_moved_and_cast(dtype):
    data = np.array([[0, 1, 2], [3, 1, 0]], np.float32)
    x = dsl.tensor(data).astype(dtype)

    moved = dsl.concat([x.T[::-1], x.reshape((3, 2))[[2, 0]]]).set((0, 0), 1).pad(0, [(1, 0), (0, 0)])

    expected = np.concatenate([[[0, 0]], data.T[::-1], data.reshape(3, 2)[[2, 0]]])
    expected[1, 0] = 1
    assert moved.dtype == dtype
    assert moved.astype(dsl.f32).tolist() == moved.tolist() == expected.tolist()
    assert repr(x).startswith(np.dtype(dtype).name + "[2 3]")


@pytest.mark.parametrize(("value", "dtype"), [("1", dsl.i32), (1, dsl.string), (1j, dsl.f32)])
def test_astype_refuses_text_and_the_loss_of_an_imaginary_part(value, dtype):
    with pytest.raises(dsl.DTypeError, match="astype cannot convert"):
        dsl.tensor([value]).astype(dtype)


def test_strings_cannot_be_added_by_scatter():
    with pytest.raises(dsl.DTypeError, match="Numeric"):
        dsl.scatter(dsl.tensor(["a", "b"]), dsl.tensor([0]), "b", combine="add")


def test_permutations_apply_invert_and_compose_as_transposes_do():
    data = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    x, p, q = dsl.tensor(data), dsl.Permutation([2, 0, 1]), dsl.Permutation([0, -1, 1])

    np.testing.assert_array_equal(p.compose(q).apply(x), data.transpose(0, 2, 1).transpose(2, 0, 1), strict=True)
    assert p.inverse().apply(x.transpose(p)).equals(x)
    assert p.apply(x.shape) == (4, 2, 3)
    assert {p.compose(p.inverse())} == {dsl.Permutation(range(3))}


@pytest.mark.parametrize("order", [[0, 0], [1, 2], [0, -3]])
def test_a_permutation_lists_each_axis_once(order):
    with pytest.raises(dsl.ShapeError, match="each of the axes 0 to 1 once"):
        dsl.Permutation(order)


@pytest.mark.parametrize("take", [dsl.take, dsl.take_along_axis])
def test_a_second_eager_lookup_of_floats_compiles_nothing(take, caplog):
    x, indices = dsl.tensor([1.0, 2.0, 3.0]), dsl.tensor([2, 0])
    take(x, indices, 0)

    with jax.log_compiles():
        assert take(x, indices, 0).tolist() == [3, 1]

    assert not any("Compiling" in message for message in caplog.messages)
