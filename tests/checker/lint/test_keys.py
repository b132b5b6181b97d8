import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.random import fold_in, key_data, normal, randint, split, uniform
from jaxtyping import Float32, Key

import dsl
from dsl import Tensor
from tests.checker.lint.harness import codes, findings, table


def two(first, second):
    return normal(first) * uniform(second)


def noisy(x, key):
    return x + normal(key, x.shape)


def walk(advance):
    def run(key, x):
        def step(carry, _):
            following, drawn = advance(carry[0])
            return (following, noisy(carry[1], drawn)), None

        return lax.scan(step, (key, x), length=5)[0][1]

    return run


def until(advance):
    def run(key, x):
        def step(carry):
            following, drawn = advance(carry[0])
            return following, noisy(carry[1], drawn)

        return lax.while_loop(lambda carry: carry[1].sum() < 9, step, (key, x))[1]

    return run


def layers(keys, x):
    for key in keys:
        x = noisy(jnp.tanh(x), key)
    return x


def stepped(x, key_at):
    return lax.fori_loop(0, x.shape[0], lambda i, y: noisy(y, key_at(i)), x)


def sometimes(key, x, is_due, choose=lax.cond):
    return lax.scan(lambda y, i: (choose(is_due(i), lambda: noisy(y, key), lambda: y), None), x, jnp.arange(9))[0]


def either(flag, first, second):
    return jnp.where(flag, first(), second())


def flagged(key, x, following):
    def step(state, _):
        return (following(state[0]), lax.cond(state[0], lambda y: noisy(y, key), jnp.tanh, state[1])), None

    return lax.scan(step, (True, x), length=9)[0][1]


def after_scan(keys, scanned):
    return lax.map(normal, scanned).sum() + normal(keys[-1])


REUSED = {
    "two draws": (lambda k, x: two(k, k), lambda k, x: two(*split(k))),
    "draw and split": (lambda k, x: two(k, split(k)[0]), lambda k, x: two(split(k)[1], split(k)[0])),
    "split twice": (lambda k, x: two(split(k)[1], split(k, 3)[1]), lambda k, x: two(split(k)[0], split(k, 3)[2])),
    "a draw that splits": (lambda k, x: randint(k, (), 0, 9) + normal(k), lambda k, x: randint(k, (), 0, 9)),
    "two draws that split": (
        lambda k, x: randint(k, (), 0, 9) + randint(k, (), 0, 5),
        lambda k, x: randint(fold_in(k, 0), (), 0, 9) + randint(fold_in(k, 1), (), 0, 5),
    ),
    "one number folded in": (
        lambda k, x: two(fold_in(k, 1), fold_in(k, 1)),
        lambda k, x: two(fold_in(k, 1), fold_in(k, 2)),
    ),
    "one value folded in": (
        lambda k, x: two(fold_in(k, x.argmax()), fold_in(k, x.argmax())),
        lambda k, x: two(fold_in(k, x.argmax()), fold_in(k, x.argmax() + 1)),
    ),
    "overlapping slices": (
        lambda k, x, n: jax.vmap(two)(split(k, n)[1:], split(k, n)[:-1]),
        lambda k, x, n: jax.vmap(normal)(split(k, n)[1:]) + normal(split(k, n)[0]),
    ),
    "returned": (lambda k, x: (noisy(x, k), k), lambda k, x: (noisy(x, split(k)[0]), split(k)[1])),
    "parent returned": (lambda k, x: (noisy(x, split(k)[0]), k), lambda k, x: (noisy(x, fold_in(k, x.argmax())), k)),
    "Python loop": (lambda k, x: layers([k] * 3, x), lambda k, x: layers(split(k, 3), x)),
    "compiled callee": (
        lambda k, x: jax.jit(noisy)(jax.jit(noisy)(x, k), k),
        lambda k, x: jax.jit(noisy)(jax.jit(noisy)(x, split(k)[0]), split(k)[1]),
    ),
    "scan that hands its key on": (walk(lambda k: (k, split(k)[1])), walk(split)),
    "scan that draws from the next key": (walk(lambda k: (split(k)[0],) * 2), walk(lambda k: split(k)[::-1])),
    "while": (until(lambda k: (k, k)), until(split)),
    "counter": (
        lambda k, x: stepped(x, lambda i: fold_in(k, 0)),
        lambda k, x: stepped(x, lambda i: fold_in(k, i)),
    ),
    "indexed": (
        lambda k, x, n: stepped(x, lambda i: split(k, n)[0]),
        lambda k, x, n: stepped(x, lambda i: split(k, n)[i]),
    ),
    "scanned and used again": (
        lambda k, x: after_scan(split(k, 6), split(k, 6)),
        lambda k, x: after_scan(split(k, 6), split(k, 6)[:-1]),
    ),
    "inner loop starts afresh": (
        lambda k, x: lax.scan(lambda y, _: (walk(split)(k, y), None), x, length=3)[0],
        lambda k, x: lax.scan(lambda y, own: (walk(split)(own, y), None), x, split(k, 3))[0],
    ),
    "before a cond": (
        lambda k, x: lax.cond(uniform(k) < 0.5, normal, lambda _: 0.0, k),
        lambda k, x: lax.cond(x[0] < 0.5, normal, uniform, k),
    ),
    "at some turns": (
        lambda k, x: sometimes(k, x, lambda i: i % 8 == 0),
        lambda k, x: sometimes(k, x, lambda i: i == 0),
    ),
    "kept at some turns": (
        lambda k, x: sometimes(k, x, lambda i: i > 6, either),
        lambda k, x: sometimes(k, x, lambda i: i > 7, either),
    ),
    "while a flag holds": (lambda k, x: flagged(k, x, jnp.logical_not), lambda k, x: flagged(k, x, lambda _: False)),
    "both sides of a where": (
        lambda k, x: jnp.where(uniform(k) < 0.5, normal(k), 0),
        lambda k, x: jnp.where(x[0] < 0.5, normal(k), uniform(k)),
    ),
    "not mapped": (
        lambda k, x: jax.vmap(noisy, (0, None))(x, k),
        lambda k, x, n: jax.vmap(noisy)(x, split(k, n)),
    ),
    "mapped by one vmap of two": (
        lambda k, x, n: jax.vmap(lambda own: jax.vmap(noisy, (0, None))(x, own))(split(k, n)),
        lambda k, x, n: jax.vmap(lambda own: jax.vmap(noisy)(x, split(own, n)))(split(k, n)),
    ),
    "not mapped, compiled": (
        lambda k, x: jax.vmap(jax.jit(noisy), (0, None))(x, k),
        lambda k, x, n: jax.vmap(jax.jit(noisy))(x, split(k, n)),
    ),
    "copies": (
        lambda k, x: jax.vmap(normal)(jnp.broadcast_to(k, (3, *k.shape))),
        lambda k, x: jax.vmap(lambda i: normal(fold_in(k, i)))(jnp.arange(3)),
    ),
    "under grad": (
        lambda k, x: jax.grad(lambda y: (layers([k, k], y) ** 2).sum())(x),
        lambda k, x: jax.grad(jax.checkpoint(lambda y: (layers(split(k), y) ** 2).sum()))(x),
    ),
    "shuffles": (
        lambda k, x: [jax.random.permutation(k, 9) for _ in range(2)],
        lambda k, x: (jax.random.permutation(k, jnp.arange(9)), jax.random.permutation(k, jnp.ones((9, 2)))),
    ),
    "one seed": (
        lambda k, x: two(jax.random.key(0), jax.random.key(0)),
        lambda k, x: two(jax.random.key(0), jax.random.key(1)),
    ),
}
MEANT = {
    "clone": lambda k, x: two(k, jax.random.clone(k)),
    "clone under vmap": lambda k, x: jax.vmap(lambda y: noisy(y, jax.random.clone(k)))(x),
    "a next state for each state": lambda k, x: (lambda first, second: second[first[0]])(
        *jax.vmap(lambda own: jax.vmap(lambda row: jax.random.categorical(own, row))(jnp.eye(3)))(split(k))
    ),
    "one draw, broadcast": lambda k, x: x + normal(k),
    "a draw that nothing needs": lambda k, x: (uniform(k), normal(k))[1],
    "a draw and a fold": lambda k, x: two(k, fold_in(k, 7)),
    "Jacobian": lambda k, x: jax.jacfwd(lambda y: noisy(y, k) ** 2)(x),
    "Hessian": lambda k, x: jax.hessian(lambda y: (noisy(y, k) ** 3).sum())(x),
    "value beside its gradient": lambda k, x: (noisy(x, k), jax.grad(lambda y: (noisy(y, k) ** 2).sum())(x)),
    "cond under vmap": lambda k, x, n: jax.vmap(lambda y, own: lax.cond(y > 0, normal, uniform, own))(x, split(k, n)),
    "one turn": lambda k, x: lax.scan(lambda y, _: (noisy(y, k), None), x, length=1)[0],
    "a key's bits, read": lambda k, x: (normal(k), key_data(k).sum()),
}
SAMPLERS = {
    "poisson": lambda k, x: jax.random.poisson(k, x),
    "binomial": lambda k, x: jax.random.binomial(k, 9, x),
    "beta": lambda k, x: jax.random.beta(k, x, x),
    "dirichlet": lambda k, x: jax.random.dirichlet(k, x),
    "t": lambda k, x: jax.random.t(k, 3.0),
    "ball": lambda k, x: jax.random.ball(k, 3),
    "multinomial": lambda k, x: jax.random.multinomial(k, 5, x),
    "permutation": lambda k, x: jax.random.permutation(k, 5000),
    "orthogonal": lambda k, x: jax.random.orthogonal(k, 3),
    "whole range": lambda k, x: dsl.random.randint(k, (), 0, 2**31),
}
kinds = pytest.mark.parametrize("arguments", ["key, n", "u32: 2, n"], ids=["typed", "raw"])


@kinds
@table(("bug", "fix"), REUSED)
def test_a_reused_key_warns_and_its_repair_does_not(arguments, bug, fix):
    assert set(codes(arguments, bug)) == {"key-reuse"}
    assert codes(arguments, fix) == []


@kinds
@table("function", MEANT | SAMPLERS)
def test_what_is_meant_stays_quiet(arguments, function):
    assert findings(arguments, function) == []


def test_the_warning_names_both_calls():
    def twice(key, x):
        x = noisy(x, key)
        return noisy(x, key)

    (finding,) = findings("key, n", twice)

    line = twice.__code__.co_firstlineno
    assert finding.message.endswith(f"already drawn from at test_keys.py:{line + 1}")
    assert finding.notes[0].endswith(f"test_keys.py:{line + 2}")


@dsl.record
class Walker:
    position: Float32[Tensor, "d"]
    key: Key[jax.Array, ""]


@dsl.typed
def jitter(key: Key[jax.Array, ""], x: Float32[Tensor, "d"]) -> Float32[Tensor, "d"]:
    return x + dsl.random.normal(key, x.shape)


def test_a_key_is_followed_through_records_and_typed_callees():
    def stale(walker: Walker) -> Walker:
        return Walker(jitter(walker.key, walker.position), walker.key)

    def fresh(walker: Walker) -> Walker:
        key, subkey = dsl.random.split(walker.key)
        return Walker(jitter(subkey, walker.position), key)

    assert [diagnostic.code for diagnostic in dsl.check(stale).diagnostics] == ["key-reuse"]
    assert dsl.check(stale).verdict == "proved"
    assert dsl.check(fresh).diagnostics == []


def test_our_own_transforms_warn_as_jaxs_do():
    def derivatives(key: Key[jax.Array, ""], x: Float32[Tensor, "d"]) -> tuple[Float32[Tensor, "d d"], ...]:
        first, second = dsl.random.split(key)
        jacobian = dsl.jacobian(lambda y: jitter(first, y) ** 2)(x)
        return jacobian, dsl.hessian(lambda y: (jitter(second, y) ** 3).sum())(x)

    def shared(key: Key[jax.Array, ""], x: Float32[Tensor, "n d"]) -> Float32[Tensor, "n d"]:
        return dsl.vmap(lambda row: jitter(key, row))(x)

    def mapped(key: Key[jax.Array, ""], x: Float32[Tensor, "n d"]) -> Float32[Tensor, "n d"]:
        return dsl.vmap(jitter)(dsl.random.split(key, x.shape[0]), x)

    reports = [dsl.check(function) for function in (derivatives, shared, mapped)]

    assert [report.verdict for report in reports] == ["proved"] * 3
    assert [[x.code for x in report.diagnostics] for report in reports] == [[], ["key-reuse"], []]


def test_each_read_of_a_mutable_array_may_be_another_key():
    def counted(key):
        count = jax.new_ref(jnp.uint32(0))
        first = fold_in(key, count[...])
        count[...] += 1
        return two(first, fold_in(key, count[...]))

    assert codes("key", counted) == []
