"""Operators that have a lowering for the CPU beside plain JAX and PyTorch, in f32, forward and with their gradients.

pip install torch
python -m benchmarks.kernels [NAME...]
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from torch.nn import functional as F

import dsl
from benchmarks.rivals import compare
from benchmarks.timing import Row, show

IMAGE, KERNEL, HEADS = (0, 3, 1, 2), (3, 2, 0, 1), (0, 2, 1, 3)


class Work(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    ours: Callable
    plain: Callable
    torch: Callable
    orders: tuple[tuple[int, ...], ...] = ()
    """PyTorch's order of each operand's axes. Its result has the first one's."""


def attention(batch, seq):
    return Work(
        f"attention {batch}x{seq}",
        [(batch, seq, 12, 64)] * 3,
        functools.partial(dsl.attention, causal=True),
        functools.partial(jax.nn.dot_product_attention, is_causal=True),
        functools.partial(F.scaled_dot_product_attention, is_causal=True),
        (HEADS,) * 3,
    )


def conv(name, side, channels, window, groups):
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": groups}
    return Work(
        f"{name} {side}x{channels}",
        [(8, side, side, channels), (window, window, channels // groups, channels)],
        functools.partial(dsl.conv, padding="same", groups=groups),
        lambda x, kernel: lax.conv_general_dilated(x, kernel, (1, 1), "SAME", **layout),
        functools.partial(F.conv2d, padding="same", groups=groups),
        (IMAGE, KERNEL),
    )


def max_pool(side):
    return Work(
        f"max_pool {side}x64",
        [(8, side, side, 64)],
        lambda x: dsl.max_pool(x, (3, 3), stride=2),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID"),
        lambda x: F.max_pool2d(x, 3, 2),
        (IMAGE,),
    )


def along_rows(name, plain, theirs, *shapes):
    ours = functools.partial(getattr(dsl, name), axis=1)
    return [Work(f"{name} {rows}x{size}", [(rows, size)], ours, plain, theirs) for rows, size in shapes]


WORKS = [
    *(attention(batch, seq) for batch, seq in [(8, 128), (1, 512), (1, 2048)]),
    conv("conv", 14, 256, 3, 1),
    conv("conv", 56, 64, 3, 1),
    conv("depthwise", 14, 384, 7, 384),
    conv("depthwise", 56, 96, 3, 96),
    conv("grouped", 14, 256, 3, 32),
    *map(max_pool, (16, 112)),
    *along_rows("sort", jnp.sort, lambda x: x.sort().values, (64, 64), (64, 8192)),
    *along_rows("cumulative_sum", lambda x: x.cumsum(1), lambda x: x.cumsum(1), (64, 1024), (512, 8192)),
    *along_rows("softmax", jax.nn.softmax, lambda x: x.softmax(1), (256, 256), (4096, 1024)),
]


def rows_of(work: Work) -> Iterator[Row]:
    data = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(work.shapes)]
    orders = work.orders or [(0, 1)]
    leaves = [
        torch.tensor(x.transpose(order).copy(), requires_grad=True) for x, order in zip(data, orders, strict=True)
    ]
    arrays, back = jax.device_put(data), np.argsort(orders[0]).tolist()
    forward = [jax.jit(lambda xs: work.ours(*map(dsl.Tensor, xs)).array), jax.jit(lambda xs: work.plain(*xs))]
    gradients = [jax.jit(jax.grad(lambda xs, f=f: jnp.square(f(xs)).sum())) for f in forward]
    yield from compare(
        work.name,
        *(functools.partial(f, arrays) for f in forward),
        torch.no_grad()(lambda: work.torch(*leaves).permute(back)),
        rounds=5,
    )
    yield from compare(
        f"{work.name}, gradient",
        *(lambda f=f: jax.block_until_ready(f(arrays))[0] for f in gradients),
        lambda: torch.autograd.grad(work.torch(*leaves).square().sum(), leaves)[0].permute(back),
        rounds=5,
    )


if __name__ == "__main__":
    chosen = (work for work in WORKS if work.name.startswith(tuple(sys.argv[1:]) or ""))
    sys.exit(show(*(functools.partial(rows_of, work) for work in chosen)))
