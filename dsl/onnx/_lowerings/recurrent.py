"""RNN, GRU and LSTM, each as one `scan` for each direction."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

import dsl
from dsl._core.sizes import show_shape
from dsl._ops import Tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._guards import guard
from dsl.onnx._table import choose, lowering, one_of, require
from dsl.onnx._values import tensors_in

Activation = Callable[[jax.Array], jax.Array]
States = tuple[jax.Array, ...]
Cell = Callable[[int, Sequence[Activation], jax.Array, jax.Array, jax.Array, States], States]
"""From the direction's number, its activations, the input's share of the gates, R, R's bias and the states."""

_ACTIVATIONS: dict[str, tuple[Callable[..., jax.Array], tuple[float, ...]]] = {
    "relu": (jax.nn.relu, ()),
    "tanh": (jnp.tanh, ()),
    "sigmoid": (jax.nn.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (jax.nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: jnp.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * jnp.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: jnp.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (jax.nn.elu, (1.0,)),
    "softsign": (jax.nn.soft_sign, ()),
    "softplus": (jax.nn.softplus, ()),
}
"""Each with the defaults of its alpha and beta, as far as it takes them."""
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _read_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    given = iter(alphas), iter(betas)

    def read(name: str) -> Activation:
        function, defaults = choose("an activation", name.lower(), _ACTIVATIONS)
        parameters = [next(values, default) for values, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return [read(name) for name in names]


def _clipped(x: jax.Array, clip: float | None) -> jax.Array:
    return x if clip is None else jnp.clip(x, -clip, clip)


def _run(
    operator: str,
    cell: Cell,
    gates: int,
    usual_activations: Sequence[str],
    inputs: Sequence[Tensor | None],
    *,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    (x, w, r), (bias, lengths, *initial) = tensors_in(inputs[:3]), inputs[3:]
    one_of("layout", layout, 0, 1)
    reversals, each = choose("direction", direction, _DIRECTIONS), len(usual_activations)
    functions = _read_activations(
        activations or [*usual_activations] * len(reversals), activation_alpha, activation_beta
    )
    if len(functions) < each * len(reversals):
        raise ModelError(f"{operator} needs {each} activations for each direction, but got {len(functions)} in all")
    require(x.ndim == r.ndim == 3, f"{operator} needs three axes for X and R", x, r)
    x = dsl.moveaxis(x, layout, 0)
    (steps, batch, width), ways, hidden = x.shape, len(reversals), hidden_size or r.shape[2]
    state_shape = (batch, ways, hidden) if layout else (ways, batch, hidden)
    for name, tensor, shape in (
        ("W", w, (ways, gates * hidden, width)),
        ("R", r, (ways, gates * hidden, hidden)),
        ("B", bias, (ways, 2 * gates * hidden)),
        ("sequence_lens", lengths, (batch,)),
        *(("an initial state", state, state_shape) for state in initial),
    ):
        if tensor is not None:
            require(tensor.shape == shape, f"{operator} needs {show_shape(shape)} for {name}", tensor)
    ends = jnp.full(batch, steps, jnp.int32) if lengths is None else lengths.array
    if lengths is not None:
        guard((ends < 0) | (ends > steps), lambda: f"{operator} got a length outside its {steps} steps")
    biases = jnp.zeros((ways, 2 * gates * hidden), x.dtype) if bias is None else bias.array
    starts = [jnp.moveaxis(jnp.zeros(state_shape, x.dtype) if s is None else s.array, layout, 0) for s in initial]
    live = lax.iota(jnp.int32, steps)[:, None, None] < ends[None, :, None]

    def one_way(way: int) -> tuple[States, jax.Array]:
        def step(states: States, item: tuple[jax.Array, jax.Array]) -> tuple[States, jax.Array]:
            share, is_live = item
            new = cell(way, functions[way * each :], share, r.array[way], biases[way, None, gates * hidden :], states)
            return tuple(jnp.where(is_live, *pair) for pair in zip(new, states, strict=True)), jnp.where(
                is_live, new[0], 0
            )

        shares = x.array @ w.array[way].T + biases[way, None, None, : gates * hidden]
        return lax.scan(step, tuple(start[way] for start in starts), (shares, live), reverse=reversals[way])

    finals, histories = zip(*map(one_way, range(ways)), strict=True)
    history = jnp.stack(histories, 1)
    last = (Tensor(jnp.stack(parts, layout)) for parts in zip(*finals, strict=True))
    return Tensor(jnp.moveaxis(history, 2, 0) if layout else history), *last


@lowering("RNN")
def rnn(*inputs: Tensor, clip: float | None = None, **options: Any) -> tuple[Tensor, ...]:
    def cell(way: int, f: Sequence[Activation], share: Any, r: Any, bias: Any, states: States) -> States:
        return (f[0](_clipped(share + states[0] @ r.T + bias, clip)),)

    return _run("RNN", cell, 1, ["Tanh"], _padded(inputs, 6), **options)


@lowering("GRU")
def gru(*inputs: Tensor, linear_before_reset: int, clip: float | None = None, **options: Any) -> tuple[Tensor, ...]:
    def cell(way: int, f: Sequence[Activation], share: Any, r: Any, bias: Any, states: States) -> States:
        (h,), cut = states, 2 * r.shape[1]
        update, reset = jnp.split(f[0](_clipped(share[:, :cut] + h @ r[:cut].T + bias[:, :cut], clip)), 2, 1)
        if linear_before_reset:
            memory = reset * (h @ r[cut:].T + bias[:, cut:])
        else:
            memory = (reset * h) @ r[cut:].T + bias[:, cut:]
        return ((1 - update) * f[1](_clipped(share[:, cut:] + memory, clip)) + update * h,)

    return _run("GRU", cell, 3, ["Sigmoid", "Tanh"], _padded(inputs, 6), **options)


@lowering("LSTM")
def lstm(*given: Tensor, input_forget: int, clip: float | None = None, **options: Any) -> tuple[Tensor, ...]:
    *inputs, peepholes = _padded(given, 8)
    if peepholes is not None and given[2].ndim == 3:
        shape = given[2].shape[0], 3 * given[2].shape[2]
        require(peepholes.shape == shape, f"LSTM needs {show_shape(shape)} for P", peepholes)

    def cell(way: int, f: Sequence[Activation], share: Any, r: Any, bias: Any, states: States) -> States:
        h, c = states
        admit, show, forget, news = jnp.split(share + h @ r.T + bias, 4, 1)
        peeps: Any = (None,) * 3 if peepholes is None else jnp.split(peepholes.array[way, None], 3, 1)

        def gate(total: jax.Array, peep: Any, memory: jax.Array) -> jax.Array:
            return f[0](_clipped(total if peep is None else total + peep * memory, clip))

        admit = gate(admit, peeps[0], c)
        c = (1 - admit if input_forget else gate(forget, peeps[2], c)) * c + admit * f[1](_clipped(news, clip))
        return gate(show, peeps[1], c) * f[2](c), c

    return _run("LSTM", cell, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, **options)


def _padded(inputs: Sequence[Tensor], count: int) -> list[Tensor | None]:
    return [*inputs, *[None] * (count - len(inputs))]
