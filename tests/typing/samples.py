"""Programs for a static checker. A strict one fails on an ignore comment that silences nothing."""

import dataclasses
from typing import Annotated, Any, Generic, TypeVar, assert_type

from jaxtyping import Float, Shaped

import dsl
from dsl import Tensor, bf16, bool_, c64, f32, i32, nn
from typeclasses import Floating

T = TypeVar("T", bound=Floating)


def accepted(x: Tensor[f32], n: Tensor[i32], z: Tensor[c64]) -> None:
    assert_type(dsl.exp(x), Tensor[f32])
    assert_type(2 * x + x @ x / 3, Tensor[f32])
    assert_type(n // 2, Tensor[i32])
    assert_type(x < 0, Tensor[bool_])
    assert_type(dsl.where(x < 0, x, 0), Tensor[f32])
    assert_type(dsl.sum(n, "... [d]"), Tensor[i32])
    assert_type(dsl.argmax(x, -1), Tensor[i32])
    assert_type(dsl.abs(z), Tensor[f32])
    assert_type(dsl.abs(n), Tensor[i32])
    assert_type(dsl.top_k(x, 2).values, Tensor[f32])
    assert_type(dsl.qr(z).Q, Tensor[c64])
    assert_type(dsl.exp(n.astype(bf16)), Tensor[bf16])


def generic(x: Shaped[Tensor[T], "batch d"]) -> Shaped[Tensor[T], "batch"]:
    return dsl.mean(dsl.tanh(x) * x, "batch [d]")


def bare(x: Float[Tensor, "batch d"]) -> Float[Tensor, "batch d"]:
    return dsl.exp(x) / 2 + dsl.abs(x)


def rejected(x: Tensor[f32], h: Tensor[bf16], n: Tensor[i32], mask: Tensor[bool_]) -> None:
    dsl.exp(n)  # type: ignore[type-var]
    _ = x + h  # type: ignore[operator]
    _ = x @ h  # type: ignore[operator]
    dsl.divide(n, n)  # type: ignore[type-var]
    dsl.sum(mask)  # type: ignore[type-var]
    dsl.cholesky(h)  # type: ignore[type-var]
    dsl.where(x, x, x)  # type: ignore[arg-type]
    dsl.exp(1.0)  # type: ignore[arg-type]
    generic(n)  # type: ignore[type-var]


def built(x: Tensor[f32], n: Tensor[i32]) -> None:
    key = dsl.random.key(0)
    assert_type(dsl.tensor([1], bf16), Tensor[bf16])
    assert_type(dsl.zeros(3), Tensor[f32])
    assert_type(dsl.arange(3), Tensor[i32])
    assert_type(dsl.random.normal(key, 3, bf16), Tensor[bf16])
    assert_type(dsl.one_hot(n, 3), Tensor[f32])
    assert_type(dsl.concat([n.T, n[1:].reshape(-1)]), Tensor[i32])
    assert_type(dsl.cross_entropy(dsl.softmax(-x), n), Tensor[f32])
    dsl.random.normal(key, 3, i32)  # type: ignore[type-var]
    dsl.cross_entropy(x, x)  # type: ignore[type-var]
    dsl.take(x, x)  # type: ignore[arg-type]
    dsl.split_to_sequence(n, x)  # type: ignore[arg-type]
    n.mean()  # type: ignore[misc]
    _ = n / n  # type: ignore[misc]
    x[0] = 1  # type: ignore[index]


@dsl.record
class Point:
    position: Float[Tensor, "d"]
    label: str = ""


@dsl.record(where="d % 2 == 0")
class Scaled(Generic[T]):
    layer: Annotated[nn.Linear[T], dsl.dims(d_in="d", d_out="d")]
    scale: Shaped[Tensor[T], "d"]

    @dsl.jit
    def __call__(self, x: Shaped[Tensor[T], "d"]) -> Shaped[Tensor[T], "d"]:
        return self.layer(x) * self.scale


def records(x: Tensor[f32], h: Tensor[bf16]) -> None:
    point = Point(x, label="origin")
    assert_type(dataclasses.replace(point, label=""), Point)
    assert_type(Scaled(nn.Linear(h), h)(h), Tensor[bf16])
    assert_type(dsl.io.load("point.safetensors", like=Point), Point)
    assert_type(dsl.io.load("run.safetensors", like={"point": Point, "step": 0}), Any)
    Point()  # type: ignore[call-arg]
    Point(x, 3)  # type: ignore[arg-type]
    point.label = ""  # type: ignore[misc]


def layers(x: Tensor[f32], h: Tensor[bf16]) -> nn.Linear[Floating]:
    key = dsl.random.key(0)
    linear = nn.Linear.init(key, 2, 3, dtype=bf16)
    assert_type(linear, nn.Linear[bf16])
    assert_type(linear(h), Tensor[bf16])
    assert_type(nn.MLP.init(key, 2, 3, 2, dtype=bf16).up, nn.Linear[bf16])
    nn.LayerNorm.init(2)(x)
    linear(x)  # type: ignore[arg-type]
    nn.Linear.init(key, 2, 3, dtype=i32)  # type: ignore[type-var]
    return linear


def loops(x: Tensor[f32], point: Point) -> None:
    def add(total: Tensor[f32], row: Tensor[f32]) -> tuple[Tensor[f32], None]:
        return total + row, None

    assert_type(dsl.scan(add, 0.0, x), tuple[Tensor[f32], None])
    assert_type(dsl.scan(lambda point, _: (point, None), point, length=3)[0], Point)
    dsl.scan(lambda total, row: (total + row, row), 0.0, x)[0].item()
    dsl.while_loop(lambda pair: pair[0] < 3, lambda pair: (pair[0] + 1, pair[1] * 2), (0, x))[0].item()
    assert_type(dsl.cond(x.sum() > 0, lambda: x.sum(), lambda: 0.0), Tensor[f32])
    assert_type(dsl.cond(x.sum() > 0, lambda: point, lambda: point), Point)
    dsl.fori_loop(0, 3, lambda i, total: total + i, 0).item()
    dsl.fori_loop(0, 3, lambda i, pair: (pair[0] + i, pair[1] * 2), (0, x))[0].item()
    dsl.switch(1, [lambda: x.sum(), lambda: 0.0]).item()


def stateful_layers(h: Tensor[bf16]) -> None:
    key = dsl.random.key(0)
    assert_type(nn.BatchNorm.init(2, dtype=bf16).train(h), tuple[Tensor[bf16], nn.BatchNorm[bf16]])
    assert_type(nn.Conv2d.init(key, 2, 2, 3, dtype=bf16), nn.Conv2d[bf16])
    attention = nn.GroupedQueryAttention.init(key, 8, 4, 2, 2, dtype=bf16)
    assert_type(attention.extend(h, attention.empty_cache(1, 9)), tuple[Tensor[bf16], nn.KVCache[bf16]])
