"""In compiled code, an index or a divisor is proved, or else checked as it runs."""

import os
import subprocess
import sys
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float32, Int32

import dsl
from dsl import Tensor

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def index(*values):
    return dsl.tensor(np.array(values, np.int32))


def lowered(function, *args):
    return jax.jit(function).lower(*args).as_text()


def compiled_operations(function, *args):
    text = jax.jit(function).lower(*args).compiler_ir("hlo").as_hlo_text()
    lines = (line.partition(" = ")[2] for line in text.splitlines())
    return sorted(line.partition("(")[0] for line in lines if line and "parameter" not in line and "call" not in line)


USES = {
    "subscript": lambda x, i, **mode: x[i],
    "column": lambda x, i: x.T[1:, i],
    "take": lambda x, i, **mode: dsl.take(x, i, axis=0, **mode),
    "take_along_axis": lambda x, i, **mode: dsl.take_along_axis(x, i[:, None], 0, **mode),
    "scatter": lambda x, i, **mode: dsl.scatter(x, i, 7.0, combine="add", **mode),
    "set": lambda x, i, **mode: x.set(i, 7.0, **mode),
    "one_hot": lambda x, i, **mode: dsl.one_hot(i, 4, **mode),
    "cross_entropy": lambda x, i, **mode: dsl.cross_entropy(x.T[:2], i, **mode),
    "segment_sum": lambda x, i, **mode: dsl.segment_sum(x[:2], i, 4, **mode),
    "dynamic_slice": lambda x, i, **mode: dsl.dynamic_slice(x, i[1], 1, axis=0, **mode),
    "dynamic_update_slice": lambda x, i, **mode: dsl.dynamic_update_slice(x, -x[:1], i[1], axis=0, **mode),
}
WITH_MODES = [name for name in USES if name not in ("subscript", "column")]


@pytest.mark.parametrize("name", USES)
def test_an_index_out_of_range_raises_at_its_line(name):
    compiled, x = dsl.jit(lambda x, i: USES[name](x, i)), dsl.tensor(X)

    np.testing.assert_array_equal(compiled(x, index(0, 3)), USES[name](x, index(0, 3)))
    with pytest.raises(IndexError, match=rf"(?s) 4\b.*test_guards.py:{USES[name].__code__.co_firstlineno}\n"):
        compiled(x, index(0, 4))
    with pytest.raises(IndexError):
        compiled(x, index(0, -5))
    np.testing.assert_array_equal(compiled(x, index(1, 2)), USES[name](x, index(1, 2)))


@pytest.mark.parametrize("compile_", [dsl.jit, lambda function: function])
@pytest.mark.parametrize("name", WITH_MODES)
def test_clip_takes_the_nearest_position(name, compile_):
    result = compile_(lambda x, i: USES[name](x, i, mode="clip"))(dsl.tensor(X), index(-9, 9))

    np.testing.assert_array_equal(result, USES[name](dsl.tensor(X), index(0, 3)))


@pytest.mark.parametrize("compile_", [dsl.jit, lambda function: function])
@pytest.mark.parametrize("mode", ["fill", "drop"])
@pytest.mark.parametrize("name", WITH_MODES)
def test_fill_and_drop_do_what_a_bare_jit_does(name, mode, compile_):
    result = compile_(lambda x, i: USES[name](x, i, mode=mode))(dsl.tensor(X), index(1, 9))

    np.testing.assert_array_equal(result, jax.jit(USES[name])(dsl.tensor(X), index(1, 9)))


def test_a_bare_jit_reads_nan_and_drops_writes():
    read, written = jax.jit(lambda x, i: (x[i], x.set(i, 0.0)))(dsl.tensor(X), index(9))

    assert np.isnan(read).all()
    np.testing.assert_array_equal(written, X)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match='"clip", "fill" or "drop", but got \'wrap\''):
        dsl.take(dsl.tensor(X), index(0), axis=0, mode="wrap")


def total(x, i):
    return x[i].sum()


TRANSFORMED = {
    "grad": dsl.grad(total),
    "grad of jit": dsl.grad(dsl.jit(total)),
    "vmap": lambda x, i: dsl.vmap(lambda one: x[one])(i),
    "vmap of jit": lambda x, i: dsl.vmap(lambda one: dsl.jit(total)(x, one))(i),
    "scan": lambda x, i: dsl.scan(lambda c, one: (c, x[one]), 0, i)[1],
    "grad of scan": dsl.grad(lambda x, i: dsl.scan(lambda c, one: (c + x[one].sum(), None), 0.0, i)[0]),
    "checkpoint": dsl.grad(dsl.checkpoint(total)),
    "while": lambda x, i: dsl.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, x[i[s[0]]]), (0, x[0]))[1],
    "cond": lambda x, i: dsl.cond(i[0] >= 0, lambda: x[i], lambda: x[:2]),
}


@pytest.mark.parametrize("compile_", [dsl.jit, lambda function: function])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_transforms_keep_the_check(name, compile_):
    function = compile_(lambda x, i: TRANSFORMED[name](x, i))

    expected = jax.jit(TRANSFORMED[name])(dsl.tensor(X), index(1, 3))
    np.testing.assert_array_equal(function(dsl.tensor(X), index(1, 3)), expected)
    with pytest.raises(IndexError, match="got index 4"):
        function(dsl.tensor(X), index(1, 4))


@pytest.mark.parametrize("read", [Tensor.tolist, np.asarray, repr, "save"])
def test_under_jaxs_own_transform_the_error_comes_no_later_than_a_reading(read, tmp_path):
    gradient = jax.grad(lambda x, i: dsl.jit(total)(x, i).array)

    with pytest.raises((IndexError, ValueError, jax.errors.JaxRuntimeError), match="got index 4"):  # noqa: PT012
        result = gradient(dsl.tensor(X), index(1, 4))
        dsl.io.save(tmp_path / "x.safetensors", {"x": result}) if read == "save" else read(result)


def safely(x, i):
    return dsl.cond(i < 4, lambda: dsl.jit(total)(x, i), lambda: x[0, 0] - 1)


def walk(x, i):
    return dsl.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] + x[s[0], 0]), (i, 0.0))[1]


def walk_in_plain_jax(x, i):
    return jax.lax.while_loop(lambda s: s[0].array < 4, lambda s: (s[0] + 1, s[1] + x[s[0], 0]), (i, x[0, 0]))[1]


def in_plain_jax(x, i):
    return dsl.tensor(jax.lax.cond(i.array < 4, lambda: total(x, i).array, lambda: -1.0))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (safely, [12, -1]),
        (dsl.jit(in_plain_jax), [12, -1]),
        (in_plain_jax, [12, -1]),
        (walk, [18, 0]),
        (walk_in_plain_jax, [18, 0]),
        (
            lambda x, i: dsl.cond(
                i < 4, lambda: dsl.vmap(lambda j: walk(x, j))(dsl.where(i < 4, i, -i)[None])[0], lambda: 0.0
            ),
            [18, 0],
        ),
        (lambda x, i: dsl.fori_loop(i, 4, lambda j, c: c + x[j, 0], 0.0), [18, 0]),
        (lambda x, i: dsl.switch(i // 4, [lambda: total(x, i), lambda: x[0, 0] - 1]), [12, -1]),
    ],
)
@pytest.mark.parametrize("compile_", [dsl.jit, lambda function: function])
def test_under_vmap_a_branch_that_is_not_taken_does_not_raise(function, expected, compile_):
    mapped = compile_(lambda x, i: dsl.vmap(lambda one: function(x, one))(i))

    assert mapped(dsl.tensor(X), index(1, 9)).tolist() == expected
    with pytest.raises(IndexError):
        mapped(dsl.tensor(X), index(-9, 9))


@jax.custom_vjp
def with_backward_rule(x, i):
    return x.sum()


with_backward_rule.defvjp(
    lambda x, i: (x.sum(), (x, i)),
    lambda kept, g: (jnp.full(3, g * dsl.tensor(kept[0])[dsl.tensor(kept[1])].array), None),
)


@jax.custom_jvp
def with_forward_rule(x, i):
    return x.sum()


with_forward_rule.defjvp(
    lambda at, by: (with_forward_rule(*at), by[0].sum() * dsl.tensor(at[0])[dsl.tensor(at[1])].array)
)


@pytest.mark.parametrize("function", [with_backward_rule, with_forward_rule])
@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_under_vmap_the_rule_for_a_derivative_raises_only_in_a_branch_that_is_taken(function, is_mapped_first):
    def safe(x, i):
        return jax.lax.cond(i < 3, function, lambda x, i: 0.0, x, i)

    @dsl.jit
    def gradient(x, at):
        if is_mapped_first:
            return jax.grad(lambda x: jax.vmap(safe, (None, 0))(x, at).sum())(x)
        return jax.vmap(jax.grad(safe), (None, 0))(x, at).sum(0)

    x = jnp.array([1.0, 2.0, 3.0])
    assert gradient(x, jnp.array([1, 2])).tolist() == [5, 5, 5]
    assert gradient(x, jnp.array([1, 7])).shape == (3,)
    with pytest.raises(IndexError, match="got index -7"):
        gradient(x, jnp.array([1, -7]))


TWINS = {
    "argmax": (lambda x, i: x[dsl.argmax(x, 0)], lambda x, i: x[jnp.argmax(x, 0)]),
    "take": (
        lambda x, i: dsl.take(x, dsl.minimum(dsl.maximum(i, 0), 3), axis=0),
        lambda x, i: jnp.take(x, jnp.minimum(jnp.maximum(i, 0), 3), axis=0),
    ),
    "remainder": (lambda x, i: x.set(i % 4, 0.0), lambda x, i: x.at[i % 4].set(0.0)),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_proved_index_has_no_check(name):
    ours, twin = TWINS[name]

    assert "callback" not in lowered(dsl.jit(ours), dsl.tensor(X), index(1, 2))
    np.testing.assert_array_equal(dsl.jit(ours)(dsl.tensor(X), index(-7, 9)), twin(jnp.array(X), jnp.array([-7, 9])))


def test_a_proved_subscript_lowers_as_in_plain_jax():
    ours, twin = dsl.jit(lambda x: x[dsl.arange(3)]), jax.jit(lambda x: x[jnp.arange(3)])

    assert compiled_operations(ours, dsl.tensor(X)) == compiled_operations(twin, X)


def test_a_caller_proves_what_its_callee_could_not():
    callee = dsl.jit(total)

    assert "callback" not in lowered(dsl.jit(lambda x: callee(x, dsl.arange(4))), dsl.tensor(X))
    with pytest.raises(IndexError):
        callee(dsl.tensor(X), index(0, 1, 2, 4))


def test_a_loops_counter_needs_no_check():
    @dsl.jit
    def rows(x):
        return dsl.scan(lambda i, _: (i + 1, x[i]), 0, length=4)[1]

    assert "callback" not in lowered(rows, dsl.tensor(X))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_the_error_has_the_index_whatever_its_dtype(dtype):
    largest = np.iinfo(dtype).max

    with pytest.raises(IndexError, match=f"got index {largest} for"):
        dsl.jit(total)(dsl.tensor(X), dsl.tensor(np.array([0, largest], dtype)))


@pytest.mark.parametrize("divide", [dsl.floor_divide, dsl.remainder])
def test_integer_division_by_a_traced_zero_raises(divide):
    compiled = dsl.jit(lambda a, b: divide(a, b))

    assert compiled(index(7, -7), index(2, 2)).tolist() == divide(index(7, -7), index(2, 2)).tolist()
    with pytest.raises(ZeroDivisionError, match=r"(?s)holds a 0.*test_guards.py"):
        compiled(index(7, 7), index(2, 0))
    assert "callback" not in lowered(dsl.jit(lambda a, b: divide(a, dsl.where(b == 0, 1, b))), index(7), index(0))


def test_checks_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("DSL_CHECK", "off")

    assert np.isnan(dsl.jit(total)(dsl.tensor(X), index(9)).item())
    assert np.isnan(TRANSFORMED["scan"](dsl.tensor(X), index(9))).all()


@dsl.jit
def embed(
    table: Float32[Tensor, "vocab d"], ids: Annotated[Int32[Tensor, "t"], dsl.within("vocab")]
) -> Float32[Tensor, "t d"]:
    return table[ids]


def test_a_bounded_parameter_is_checked_once_at_the_call():
    assert lowered(embed, dsl.tensor(X), index(1, 2)).count("stablehlo.custom_call") == 1
    with pytest.raises(IndexError, match=r'embed got -1 in `ids`, which is declared within\("vocab"\)'):
        embed(dsl.tensor(X), index(1, -1))


@pytest.mark.parametrize("decorate", [dsl.typed, dsl.jit])
def test_every_call_checks_the_values_of_plain_arrays_and_of_fields(decorate):
    @dsl.record
    class Batch:
        scores: Float32[Array, "t n"]
        labels: Annotated[Int32[Array, "t"], dsl.within("1", "n+1", also=-100)]

    @decorate
    def count(batch: Batch) -> Int32[Array, ""]:
        return (batch.labels > 0).sum()

    assert count(Batch(jnp.array(X), jnp.array([1, 3, -100, 2]))) == 3
    for wrong in (0, 4):
        with pytest.raises(IndexError, match=rf"got {wrong} in `batch.labels`"):
            count(Batch(jnp.array(X), jnp.array([1, 3, -100, wrong])))


def test_a_bounded_parameter_is_checked_even_if_it_is_not_used():
    @dsl.jit
    def ignore(x: Float32[Tensor, "n d"], ids: Annotated[Int32[Tensor, "t"], dsl.within("n")]):
        return x

    with pytest.raises(IndexError, match="got 4 in `ids`"):
        ignore(dsl.tensor(X), index(4))


def test_no_index_is_in_range_of_an_empty_axis():
    with pytest.warns(dsl.TensorTypeWarning), pytest.raises(IndexError, match="whose size is `0`"):
        dsl.jit(total)(dsl.zeros((0, 3)), index(0))


def test_an_export_has_no_check():
    @dsl.jit
    def read(x: Float32[Tensor, "n d"], i: Int32[Tensor, "t"]) -> Float32[Tensor, "t d"]:
        return x[i]

    raw = jax.export.export(jax.jit(lambda x, i: read(dsl.tensor(x), dsl.tensor(i)).array))(X, np.array([9], np.int32))

    assert np.isnan(raw.call(X, np.array([9], np.int32))).all()
    assert "callback" not in dsl.export(read).mlir_module()


def windows(x, i):
    moved = dsl.dynamic_update_slice(x, dsl.dynamic_slice(x, i[0], 2, axis=0) ** 2, i[1], axis=0)
    return dsl.where(moved == moved, moved, 0.0)


UNGUARDED = {
    "windows": windows,
    "their gradient": dsl.grad(lambda x, i: (dsl.dynamic_update_slice(x, x[:2] * 3, i[0], axis=0) * x).sum()),
    "mapped": lambda x, i: dsl.vmap(lambda one: dsl.dynamic_slice(x, one, 2, axis=0))(i),
    "division": lambda x, i: dsl.stack([7 // (i - 3), 7 % (i - 3)]),
    "a read that a bound proves": lambda x, i: embed(x, i + 1),
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_jaxs_own_export_does_what_a_bare_jit_does(name):
    compiled, i = dsl.jit(lambda x, i: UNGUARDED[name](x, i), prove=False), np.array([3, 1], np.int32)

    exported = jax.export.export(jax.jit(lambda x, i: compiled(dsl.tensor(x), dsl.tensor(i)).array))(X, i)

    if name == "their gradient":  # of rows 0 to 2 squared, and of 3 * row 0 * row 3
        expected = np.concatenate([2 * X[:1] + 3 * X[3:], 2 * X[1:3], 3 * X[:1]])
    elif name == "a read that a bound proves":
        expected = [[np.nan] * 3, X[2]]
    else:
        expected = jax.jit(UNGUARDED[name])(dsl.tensor(X), dsl.tensor(i))
    np.testing.assert_array_equal(exported.call(X, i), expected)


SHARDED = """
import jax, numpy as np, pytest, dsl
from jaxtyping import Float32, Int32

def total(table: Float32[dsl.Tensor, "n d"], ids: Int32[dsl.Tensor, "batch"]) -> Float32[dsl.Tensor, ""]:
    return table[ids].sum()

mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
specs = jax.sharding.PartitionSpec(), jax.sharding.PartitionSpec("data")
summed = lambda *both: jax.lax.psum(total(*both).array, "data")
by_hand = jax.shard_map(summed, mesh=mesh, in_specs=specs, out_specs=specs[0])
for sharded in (dsl.shard(total, mesh, batch="data"), dsl.jit(lambda table, ids: dsl.tensor(by_hand(table, ids)))):
    table = dsl.ones((3, 2))
    with pytest.raises(IndexError, match="got index 3"):
        sharded(table, dsl.tensor([0, 1, 2, 3]))
    assert sharded(table, dsl.tensor([0, 1, 2, 2])).item() == 8
"""


def test_a_sharded_function_raises_and_can_be_called_again():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}

    done = subprocess.run([sys.executable, "-c", SHARDED], env=environment, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr


def test_under_vmap_a_checkpoint_in_a_branch_that_is_not_taken_does_not_raise():
    def square_at(x, i):
        return dsl.cond(i < 3, dsl.checkpoint(lambda: x[i] ** 2), lambda: dsl.tensor(0.0))

    def total(x, at):
        return dsl.vmap(square_at, in_axes=(None, 0))(x, at).sum()

    assert dsl.jit(dsl.grad(total))(dsl.tensor([1.0, 2.0, 3.0]), dsl.tensor([1, 5])).tolist() == [0, 4, 0]


def test_a_guard_that_two_branches_share_stays_unless_both_prove_it():
    def read(x, i):
        return x[i]

    either = dsl.jit(lambda x, i: jax.lax.cond((i.array >= 0) & (i.array < 4), read, read, x, i))

    assert either(dsl.tensor(X), dsl.tensor(3)).tolist() == X[3].tolist()
    with pytest.raises(IndexError, match="got index 4"):
        either(dsl.tensor(X), dsl.tensor(4))


def test_a_mapped_index_is_checked_while_jit_is_disabled():
    with jax.disable_jit(), pytest.raises(IndexError, match="got index 4"):
        dsl.jit(lambda x, i: jax.vmap(lambda j: x[j])(i))(dsl.tensor(X), index(0, 4))
