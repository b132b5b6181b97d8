import itertools
import random

import jax
import numpy as np
import pytest

import dsl

NAN = float("nan")


def random_index(rng, shape):
    """An index expression that NumPy accepts, in NumPy's terms."""
    entries, axis, length = [], 0, rng.randint(0, 3)
    has_ellipsis = has_mask = has_array = False
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        kind = rng.choice(["int", "slice", "slice", "new", "rest", "array", "array", "mask"])
        if kind == "int" and size:
            entries.append(rng.randrange(-size, size))
        elif kind == "array" and size and not has_mask:
            has_array, sizes = True, rng.choice([(length,), (2, 1), (1,), ()])
            positions = [rng.randrange(-size, size) for _ in range(int(np.prod(sizes)))]
            entries.append(np.array(positions, rng.choice([np.int8, np.int32, np.int64])).reshape(sizes))
        elif kind == "mask" and not (has_mask or has_array):
            has_mask, sizes = True, shape[axis : axis + rng.randint(1, 2)]
            entries.append(np.array([rng.random() < 0.6 for _ in range(int(np.prod(sizes)))], bool).reshape(sizes))
            axis += len(sizes) - 1
        elif kind == "new":
            entries.append(None)
            continue
        elif kind == "rest" and not has_ellipsis:
            has_ellipsis = True
            entries.append(...)
            axis = rng.randint(axis, len(shape))
            continue
        else:
            bounds = [rng.choice([None, None, rng.randint(-6, 6)]) for _ in "ab"]
            entries.append(slice(*bounds, rng.choice([None, 1, 2, -1, -3])))
        axis += 1
    return (*entries, *[slice(None)] * (len(shape) - axis if has_ellipsis else 0))


def in_tensors(index):
    return tuple(dsl.tensor(entry) if isinstance(entry, np.ndarray) else entry for entry in index)


def random_cases(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        shape = rng.choice([(), (5,), (3, 4), (2, 0, 3), (2, 3, 4), (2, 3, 4), (3, 1, 2, 4)])
        yield np.arange(np.prod(shape), dtype=np.int32).reshape(shape), random_index(rng, shape)


def test_random_indices_read_write_and_locate_as_in_numpy():
    for data, index in random_cases(0, 40):
        picked = np.asarray(data[index])
        written = data.copy()
        written[index] = -1 - picked

        def run(x, value, index=in_tensors(index)):  # noqa: B008
            return x[index], x.set(index, value), x.address(index, 100, 3)

        results = jax.jit(run)(dsl.tensor(data), dsl.tensor(np.asarray(-1 - picked)))

        for result, expected in zip(results, (picked, written, 100 + picked.reshape(-1) // 3), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True, err_msg=f"{data.shape} at {index}")


def test_ints_and_slices_read_eagerly_as_in_numpy():
    data = np.arange(24, dtype=np.int64).reshape(2, 3, 4) + 2**40
    entries = [0, -1, None, slice(None), slice(1, 9), slice(-2, -1), slice(2, 1), slice(None, None, -1)]

    for index in random.Random(2).sample([*itertools.product(entries, repeat=3)], 60):
        np.testing.assert_array_equal(dsl.tensor(data)[index], data[index], strict=True, err_msg=str(index))


def test_random_indices_agree_with_numpy_on_shapes_and_on_strings():
    for data, index in random_cases(1, 400):
        words, ours = data.astype(str).astype(object), in_tensors(index)
        expected = np.asarray(words[index], object)

        np.testing.assert_array_equal(dsl.tensor(words)[ours], expected, strict=True)
        assert dsl.tensor(words).set(ours, dsl.tensor(expected)).tolist() == words.tolist()
        assert jax.eval_shape(lambda x, ours=ours: x[ours], dsl.tensor(data)).shape == expected.shape, index


def test_tensors_on_both_sides_of_an_empty_ellipsis_put_their_axes_first():
    data, rows = np.arange(24, dtype=np.int32).reshape(2, 3, 4), np.array([0, 2, 1])

    np.testing.assert_array_equal(dsl.tensor(data)[:, rows, ..., rows], data[:, rows, ..., rows], strict=True)


@pytest.mark.parametrize(
    "index",
    [3, -4, 2**70, [0, 3], [2**70], (0, 0), dsl.tensor([[-4]]), dsl.tensor(2**32, dsl.i64), dsl.tensor(255, dsl.u8)],
)
@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: x.set(i, 0), lambda x, i: x.address(i)])
def test_a_known_index_out_of_range_is_an_index_error_even_under_jit(index, use):
    x = dsl.tensor([1.0, 2.0, 3.0])

    with pytest.raises(IndexError, match=r"f32\[3\]"):
        use(x, index)
    with pytest.raises(IndexError, match=r"f32\[3\]"):
        jax.jit(lambda x: use(x, index))(x)


@pytest.mark.parametrize(
    "use",
    [
        dsl.take,
        dsl.take_along_axis,
        lambda x, i: dsl.scatter(x, i, 0),
        lambda x, i: dsl.one_hot(i, 3),
        lambda x, i: dsl.dynamic_slice(x, i, 1),
        lambda x, i: dsl.dynamic_update_slice(x, x[:1], i),
        lambda x, i: x[dsl.tensor(i.tolist())],
    ],
)
@pytest.mark.parametrize("position", [3, -4])
def test_operators_refuse_a_known_position_out_of_range(use, position):
    index = dsl.tensor([position])

    with pytest.raises(IndexError):
        jax.jit(lambda x: use(x, index))(dsl.tensor([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("start", [2, -1])
def test_a_known_window_may_not_hang_over_the_edge(start):
    with pytest.raises(IndexError, match="window of `2`"):
        dsl.dynamic_slice(dsl.tensor([1, 2, 3]), start, 2)


@pytest.mark.parametrize(
    ("dtype", "position"),
    [
        (dsl.i32, 3),
        (dsl.i32, -4),
        (dsl.i32, -(2**31)),
        (dsl.i8, -128),
        (dsl.u8, 255),
        (dsl.u32, 2**32 - 1),
        (dsl.i64, 2**32 + 1),
        (dsl.i64, -(2**32)),
        (dsl.u64, 2**64 - 1),
    ],
)
def test_a_traced_index_out_of_range_reads_nan_and_writes_nothing(dtype, position):
    @jax.jit
    def run(x, i):
        reads = [x[i], x[i[None]], dsl.take(x, i), dsl.take_along_axis(x, i[None]), dsl.dynamic_slice(x, i, 1)]
        writes = [x.set(i, 9), dsl.scatter(x, i[None], 9, combine="add"), dsl.dynamic_update_slice(x, x[:1] + 9, i)]
        return reads, writes, [x.astype(dsl.i32)[i], (x > 0)[i], dsl.one_hot(i, 3)]

    with jax.enable_x64(dtype.dtype.itemsize == 8):
        reads, writes, zeros = run(dsl.tensor([1.0, 2.0, 3.0]), dsl.tensor(position, dtype))

    assert all(np.isnan(read).all() for read in reads)
    assert [write.tolist() for write in writes] == [[1, 2, 3]] * 3
    assert not any(np.any(zero) for zero in zeros)


def test_a_narrow_traced_index_counts_from_the_end_of_a_long_axis():
    x = dsl.tensor(np.arange(300, dtype=np.int32))

    picked = jax.jit(lambda i: [x[i], dsl.take(x, i), dsl.dynamic_slice(x, i, 1)])(dsl.tensor(-2, dsl.i8))

    assert [value.item() for value in picked] == [298] * 3


def test_an_index_past_one_axis_does_not_spill_into_the_next():
    x = dsl.tensor([[1.0, 2.0], [3.0, 4.0]])

    read, written = jax.jit(lambda *i: (x[i], x.set(i, 0)))(dsl.tensor([0, 1, 1]), dsl.tensor([2, -3, -1]))

    np.testing.assert_array_equal(read, [NAN, NAN, 4])
    assert written.tolist() == [[1, 2], [3, 0]]


def test_a_traced_index_into_an_empty_axis_is_out_of_range():
    x = dsl.tensor(np.zeros((2, 0), np.float32))

    *reads, written = jax.jit(
        lambda i: (x[:, i], dsl.take(x, i, 1), dsl.take_along_axis(x, i[None]), x.set((0, i), 1))
    )(dsl.tensor([0]))

    np.testing.assert_array_equal(reads, np.full((3, 2, 1), NAN))
    assert written.shape == (2, 0)


def test_a_traced_window_keeps_only_the_part_that_is_inside():
    data, update = np.arange(12, dtype=np.float32).reshape(3, 4), -np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    x, patch = dsl.tensor(data), dsl.tensor(update)
    run = jax.jit(lambda start: (dsl.dynamic_slice(x, start, (2, 3)), dsl.dynamic_update_slice(x, patch, start)))

    for start in itertools.product(range(-6, 5), range(-8, 6)):
        row, column = (10 + i + (n if i < 0 else 0) for i, n in zip(start, data.shape, strict=True))
        canvas = np.pad(data, 10, constant_values=NAN)
        window, written = run(dsl.tensor(start))

        np.testing.assert_array_equal(window, canvas[row : row + 2, column : column + 3])
        canvas[row : row + 2, column : column + 3] = update
        np.testing.assert_array_equal(written, canvas[10:-10, 10:-10])


def test_a_read_out_of_range_sends_no_gradient_to_another_element():
    def loss(x, i):
        return dsl.take(x, i).sum().array + dsl.dynamic_slice(x, i[0], 2).sum().array

    assert jax.jit(jax.grad(loss))(dsl.tensor([1.0, 2.0, 3.0]), dsl.tensor([2, 7])).tolist() == [0, 0, 2]


def test_a_traced_mask_or_slice_bound_names_the_operator_to_use():
    x = dsl.tensor([1, -2, 3])

    assert x[x > 0].tolist() == [1, 3]
    with pytest.raises(TypeError, match=r"dsl\.where"):
        jax.jit(lambda x: x[x > 0])(x)
    with pytest.raises(TypeError, match=r"dsl\.dynamic_slice"):
        jax.jit(lambda x: x[x[0] :])(x)


@pytest.mark.parametrize("index", [1.0, True, "a", dsl.tensor([0.0]), [0.5], {0}])
def test_an_index_of_another_kind_is_refused(index):
    with pytest.raises(dsl.DTypeError, match="as an index"):
        dsl.tensor([1, 2])[index]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x[dsl.tensor([True])], dsl.ShapeError),
        (lambda x: x[[0, 1], [0, 1, 2]], dsl.ShapeError),
        (lambda x: x[..., ...], IndexError),
        (lambda x: x[::0], ValueError),
        (lambda x: x.get(0), dsl.ShapeError),
        (lambda x: x.set(0, x[:, 0]), dsl.ShapeError),
        (lambda x: x.set(0, x[0].astype(dsl.f32)), dsl.DTypeError),
        (lambda x: x.set(0, 1.5), dsl.DTypeError),
        (lambda x: x.set(0, 2**40), dsl.DTypeError),
        (lambda x: x.address(0, page_size=0), ValueError),
    ],
)
def test_a_faulty_index_or_value_is_refused(call, error):
    with pytest.raises(error):
        call(dsl.tensor([[1, 2, 3], [4, 5, 6]]))


def test_get_gives_a_python_scalar_and_set_leaves_the_original():
    x = dsl.tensor([[1, 2], [3, 2**40 + 1]], dsl.i64)

    changed = x.set((0, -1), 2**50 + 1)

    assert (type(x.get((1, 1))), x.get((1, 1)), x.get((0, 1)), changed.get((0, 1))) == (int, 2**40 + 1, 2, 2**50 + 1)


def test_addresses_past_32_bits_are_i64():
    addresses = dsl.tensor([[0] * 3] * 2).address((slice(None), slice(None, None, -2)), base=2**40, page_size=2)

    np.testing.assert_array_equal(addresses, 2**40 + np.array([1, 0, 2, 1]), strict=True)
