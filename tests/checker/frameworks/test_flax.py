import dataclasses

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float, Int

import dsl
from tests.checker.frameworks.support import refuted_at
from tests.checker.support import verdict

nn = pytest.importorskip("flax.linen", exc_type=ImportError)
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

Rows = Float[Array, "b d"]
X = jax.ShapeDtypeStruct((4, 4), "float32")


class Block(nnx.Module):
    def __init__(self, d: int, hidden: int, rngs):
        self.up, self.down = nnx.LinearGeneral(d, hidden, rngs=rngs), nnx.Linear(hidden, d, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(d, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.calls, self.d = nnx.Variable(jnp.array(0)), d

    def __call__(self, x: Float[Array, "b {self.d}"]) -> Float[Array, "b {self.d}"]:
        self.calls[...] += 1
        return x + self.dropout(self.down(self.up(self.norm(x))))

    def wrong_in_eval(self, x: Rows) -> Rows:
        return x.T if self.norm.use_running_average else x


def test_an_nnx_module_is_checked_as_built_and_in_eval_mode():
    assert verdict(Block.__call__) == "proved"
    assert verdict(Block.wrong_in_eval) == "refuted"


def test_an_attribute_is_not_taken_for_the_argument_of_its_name():
    class Heads(nnx.Module):
        def __init__(self, d: int, heads: int):
            self.d, self.scale = d * heads, jnp.ones(d)

        def __call__(self, x: Float[Array, "{self.d}"]) -> Float[Array, "{self.d}"]:
            return x * self.scale

    assert verdict(Heads.__call__) != "proved"


class Layer(nnx.Module):
    def __init__(self, d: int, heads: int, rngs: nnx.Rngs):
        assert d % heads == 0
        self.norm = nnx.LayerNorm(d, rngs=rngs)


class Stack(nnx.Module):
    def __init__(self, d: int, heads: int, depth: int, rngs: nnx.Rngs):
        self.layers = nnx.List([Layer(d, heads, rngs) for _ in range(depth)])

    def __call__(self, x: Rows) -> Rows:
        return sum(layer.norm(x) for layer in self.layers)

    def transposes(self, x: Rows) -> Rows:
        return x + self(x).T


def test_a_number_of_layers_gets_one_value_and_the_sizes_stay_symbolic():
    assert dsl.check(Stack.__call__).reason == "`depth` bounds a loop, and was checked only at 3"
    assert refuted_at(Stack.transposes) == "return x + self(x).T"


def test_a_call_leaves_an_nnx_module_as_it_was():
    block = nnx.eval_shape(lambda: Block(4, 2, nnx.Rngs(0)))
    block.calls = nnx.Variable(jnp.array(0))

    assert dsl.check(block, X).verdict == "proved"
    assert block.calls[...] == 0


@dataclasses.dataclass
class Config:
    vocab: int = 100
    d: int = 16


class Table(nnx.Module):
    def __init__(self, config: Config, *, rngs: nnx.Rngs):
        self.embed = nnx.Embed(config.vocab, config.d, rngs=rngs)

    def __call__(self, x: Rows) -> Float[Array, "b vocab"]:
        return self.embed.attend(x)

    def forgets_the_head(self, ids: Int[Array, "b"]) -> Float[Array, "b vocab"]:
        return self.embed(ids)


def test_the_ints_of_a_config_are_the_dimensions_of_their_names():
    assert verdict(Table.__call__) == "proved"
    assert verdict(Table.forgets_the_head) != "proved"


def test_a_training_step_gets_an_optimiser_for_its_model():
    @nnx.jit
    def step(model: Table, optimizer: nnx.Optimizer, x: Rows) -> Float[Array, "b"]:
        optimizer.update(model, nnx.grad(lambda model: model(x).sum())(model))
        return x.sum(0)

    assert refuted_at(step) == "return x.sum(0)"


class Decoder(nnx.Module):
    def __init__(self, d: int, rngs: nnx.Rngs):
        self.attention = nnx.MultiHeadAttention(1, d, rngs=rngs)

    def __call__(self, x: Float[Array, "b 1 d"]) -> Float[Array, "b 1 d"]:
        return self.attention(x, decode=True)


def test_an_object_that_a_caller_prepares_otherwise_is_no_counterexample():
    def trains_nothing(model: Table, optimizer: nnx.Optimizer, x: Rows) -> Rows:
        optimizer.update(model, nnx.State({}))  # as for `wrt=nnx.Nothing()`
        return x

    def of_bound(model: Totals, x: Rows) -> Rows:
        model.put_variable("cache", "last", x)
        return x

    def chained(layers: nnx.Sequential, x: Rows) -> Float[Array, "b"]:
        return layers(x)

    assert {verdict(f) for f in (trains_nothing, of_bound, chained, Decoder.__call__, Cached.read)} == {"skipped"}


def test_a_layer_of_the_framework_is_a_guess_in_every_plan():
    def f(x: Rows, unused, layer: nnx.Linear) -> Rows:
        return x * layer.bias.sum()

    assert "default options" in dsl.check(f).reason


class Cached(nn.Module):
    def read(self, x: Rows) -> Rows:
        return jnp.add(x, self.get_variable("cache", "last"))


class Coder(nn.Module):
    d: int
    z: int

    def setup(self):
        self.down, self.up = nn.Dense(self.z), nn.Dense(self.d)

    def encode(self, x: Rows) -> Float[Array, "b z"]:
        return self.down(x) + jax.random.normal(self.make_rng("noise"), (self.z,))

    def __call__(self, x: Rows) -> Rows:
        return self.up(self.encode(x))

    def shares_a_layer(self, x: Rows) -> Rows:
        return self(x) + self.up(x)


class Strided(nn.Module):
    d: int

    @nn.compact
    def __call__(self, x: Float[Array, "t d"]) -> Float[Array, "t d"]:
        return x + nn.Conv(self.d, (3,), strides=2)(x)

    @property
    def ramp(self) -> Float[Array, "d"]:
        return jnp.arange(self.d) / self.d


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x: Rows, train: bool, deterministic: bool | None = None) -> Rows:
        return nn.Dropout(0.1)(nn.BatchNorm(use_running_average=not train)(x), deterministic)


class Totals(nn.Module):
    @nn.compact
    def __call__(self, x: Rows) -> Rows:
        total = self.variable("cache", "total", jnp.zeros, x.shape[1])
        if not self.is_initializing():
            total.value += x.sum(1)
        return x


def test_a_linen_method_is_initialised_and_then_applied():
    assert verdict(Coder.encode) == "proved"
    assert refuted_at(Coder.shares_a_layer) == "return self(x) + self.up(x)"
    assert refuted_at(Totals.__call__) == "total.value += x.sum(1)"
    assert (verdict(Strided.__call__), verdict(vars(Strided)["ramp"])) == ("refuted", "proved")


def test_an_option_that_linen_refuses_is_no_fault():
    report = dsl.check(Normed.__call__)

    assert report.verdict == "tested"
    assert "deterministic" in report.reason


def test_a_call_of_a_linen_module_has_the_variables_that_it_is_given():
    coder, key = Coder(4, 2), jax.random.key(0)
    variables = jax.eval_shape(coder.init, key, X)

    report = dsl.check(coder.apply, variables, X, method="encode", rngs={"noise": key})

    assert (report.name, report.verdict, report.covers["held"]) == ("Coder.encode", "proved", ["d == 4", "z == 2"])
    assert dsl.check(Totals(), X).verdict == "refuted"
