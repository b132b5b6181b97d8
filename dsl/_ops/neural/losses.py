"""Losses on logits: one value for each example, computed in f32 for 16-bit inputs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe, show_shape
from dsl._ops.axes import resolve_axis
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.layout.positions import Mode, clipped, guarded, read_mode, signed
from dsl._ops.neural.common import accumulator, kernel, real_option, same_shape, widen
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, F, I
from typeclasses import ShapeError


@operator
def cross_entropy(
    logits: Tensor[F], labels: Tensor[I], axis: Axis = -1, *, label_smoothing: float = 0.0, mode: Mode = None
) -> Tensor[F]:
    """`-log_softmax(logits)` at each example's label. Take its `mean` for a loss.

    `logits` is `[*batch, classes]`, or has its classes at `axis`; `labels` and the result are `[*batch]`.
    `label_smoothing` spreads that share of each label evenly over all the classes.

    A label outside `0 <= label < classes` is an `IndexError`. With `mode="fill"` its loss is NaN and has no
    gradient, so `where` can drop padding; with `"clip"` it counts as the nearest class.

    >>> cross_entropy(dsl.tensor([[0.0, 200.0], [0.0, 200.0]]), dsl.tensor([1, 0])).tolist()
    [0.0, 200.0]
    """
    position = resolve_axis("cross_entropy", logits, axis)
    classes, batch = logits.shape[position], logits.shape[:position] + logits.shape[position + 1 :]
    if not same_shape(labels.shape, batch):
        notes = [f"logits is {describe(logits)}, with `{classes}` classes; labels has one integer for each example"]
        if labels.ndim == logits.ndim:
            notes.append("for one-hot labels take their `argmax`; drop an axis of size 1 with `[..., 0]`")
        raise ShapeError(f"cross_entropy needs labels to be {show_shape(batch)}, but it is {describe(labels)}", *notes)
    if classes == 0:
        raise ShapeError(f"cross_entropy needs at least one class, but logits is {describe(logits)}", code="empty")
    if not read_mode("cross_entropy", mode):
        _check_known_labels(labels.array, classes)
    words = "cross_entropy got the label ", f", but the `{classes}` classes count from 0"
    targets = guarded(labels.array, 0, classes, *words, mode)
    targets = clipped(signed("cross_entropy", targets, classes), 0, classes) if mode == "clip" else targets
    return Tensor(_cross_entropy(logits.array, targets, _smoothing(label_smoothing, logits), position))


@operator
def binary_cross_entropy(logits: Tensor[F], labels: Tensor[F]) -> Tensor[F]:
    """`-labels * log(p) - (1 - labels) * log(1 - p)` for `p = sigmoid(logits)`, elementwise.

    `labels` holds probabilities, usually 0 and 1, and has exactly the shape of `logits`.
    """
    if not same_shape(logits.shape, labels.shape):
        raise ShapeError(
            f"binary_cross_entropy needs one shape, but logits is {describe(logits)} and labels is {describe(labels)}",
            "a loss does not broadcast: drop an axis of size 1 with `[..., 0]`",
        )
    return Tensor(_binary_cross_entropy(logits.array, labels.array))


def _check_known_labels(labels: jax.Array, classes: int) -> None:
    if isinstance(labels, jax.core.Tracer) or not labels.is_fully_addressable or labels.size == 0:
        return
    values = np.asarray(labels)
    for label in (int(values.min()), int(values.max())):
        if label < 0 or label >= classes:
            raise IndexError(f"cross_entropy got the label {label}, but the `{classes}` classes count from 0")


def _smoothing(share: Any, logits: Any) -> Any:
    """None for no smoothing, which spares a pass over the logits and lets them hold `-inf`."""
    checked = real_option("cross_entropy", share, accumulator(logits.dtype))
    if isinstance(checked, jax.core.Tracer):
        return checked
    if not 0 <= share <= 1:
        raise ValueError(f"cross_entropy needs label_smoothing between 0 and 1, but got {share}")
    return checked if share else None


@kernel(3)
def _cross_entropy(logits: jax.Array, labels: jax.Array, smoothing: Any, axis: int) -> jax.Array:
    # An unsigned label too large for its signed twin turns negative, and so stays out of range.
    index = jnp.expand_dims(labels.astype(np.int64 if labels.dtype.itemsize == 8 else np.int32), axis)
    loss = _loss_at(widen(logits), index, smoothing, axis)
    in_range = (index >= 0) & (index < jnp.asarray(logits.shape[axis]))
    return jax.lax.squeeze(jnp.where(in_range, loss, jnp.nan), [axis]).astype(logits.dtype)


@lowered_by(choice.cross_entropy)
def _loss_at(wide: jax.Array, index: jax.Array, smoothing: Any, axis: int) -> jax.Array:
    top = jnp.max(jax.lax.stop_gradient(wide), axis, keepdims=True)
    target = jnp.take_along_axis(wide, index, axis, mode="clip") - top
    if smoothing is not None:
        target = (1 - smoothing) * target + smoothing * jnp.mean(wide - top, axis, keepdims=True)
    return jnp.log(jnp.sum(jnp.exp(wide - top), axis, keepdims=True)) - target


@kernel()
def _binary_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    wide, share = widen(logits), widen(labels)
    return (share * jax.nn.softplus(-wide) + (1 - share) * jax.nn.softplus(wide)).astype(logits.dtype)
