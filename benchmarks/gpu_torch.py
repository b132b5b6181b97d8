"""PyTorch's part of `gpu.py`, which starts it with the weights, the inputs and the expected values in a file."""

import functools
import json
import sys

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.gpu_timing import ATTENTION, FORWARD, STEP, measure, sampled


def attend(q, k, v):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


def features(weights, ids, heads, attend=attend, start=0):
    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"].T, weights[f"{name}.bias"])

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = F.embedding(ids, weights["tokens"]) + weights["positions"][start : start + ids.shape[1]]
    for block in [name.removesuffix(".qkv.bias") for name in weights if name.endswith(".qkv.bias")]:
        fused = linear(f"{block}.qkv", norm(f"{block}.attention_norm", x))
        x = x + linear(f"{block}.merge", attend(*fused.unflatten(-1, (3, heads, -1)).unbind(2)).flatten(2))
        hidden = linear(f"{block}.up", norm(f"{block}.mlp_norm", x))
        x = x + linear(f"{block}.down", F.gelu(hidden, approximate="tanh"))
    return norm("norm", x)


def logits(weights, ids, heads):
    return F.linear(features(weights, ids, heads), weights["tokens"])


def loss(weights, ids, heads):
    return F.cross_entropy(logits(weights, ids[:, :-1], heads).float().flatten(0, 1), ids[:, 1:].flatten())


def works(prepare, qkv, weights, ids, heads, rate):
    trained = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    optimizer, run_loss = torch.optim.SGD(trained.values(), rate), prepare(loss)

    def step():
        optimizer.zero_grad()
        run_loss(trained, ids, heads).backward()
        optimizer.step()
        return trained["blocks.0.attention_norm.weight"].grad

    forward = functools.partial(prepare(logits), weights, ids[:, :-1].contiguous(), heads)
    return {ATTENTION: functools.partial(prepare(attend), *qkv), FORWARD: forward, STEP: step}


def main(file, heads, rate, device):
    arrays = np.load(file)

    def part(prefix):
        names = (name for name in arrays if name.startswith(prefix))
        return {name.removeprefix(prefix): torch.tensor(arrays[name]).to(device, torch.bfloat16) for name in names}

    ids = torch.tensor(arrays["ids"]).to(device, torch.int64)
    inputs = [*part("qkv.").values()], part("weights."), ids, int(heads), float(rate)
    rivals = {
        f"PyTorch {torch.__version__}": works(lambda function: function, *inputs),
        "torch.compile": works(torch.compile, *inputs),
    }
    expected = {work: arrays[f"expected.{work}"] for work in (ATTENTION, FORWARD, STEP)}
    wait = getattr(torch, device).synchronize
    print(json.dumps(measure(rivals, expected, lambda x: sampled(x).float().cpu().numpy(), lambda _: wait())))


if __name__ == "__main__":
    main(*sys.argv[1:])
