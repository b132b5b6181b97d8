"""`examples/resnet.py` and its twins in plain JAX and PyTorch.

Each gives two calls: one for the logits, and one that finds the gradient of all the weights and returns the first
kernel's. Batch normalisation uses its stored statistics.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from torch.nn import functional as F

import dsl
from dsl import nn
from examples.resnet import Block, Halving, ResNet18


def untrained():
    keys = iter(dsl.random.split(dsl.random.key(0), 21))

    def unit(c_in, c_out, window=3, stride=1):
        conv = nn.Conv2d.init(next(keys), c_in, c_out, window, stride=stride, padding=window // 2, bias=False)
        return conv, nn.BatchNorm.init(c_out)

    def block(c):
        return Block(*unit(c, c), *unit(c, c))

    def halving(c):
        return Halving(*unit(c, 2 * c, 3, 2), *unit(2 * c, 2 * c), unit(c, 2 * c, 1, 2))

    layers = [(block(64), block(64)), *((halving(c), block(2 * c)) for c in (64, 128, 256))]
    return ResNet18(*unit(3, 64, 7, 2), *layers, nn.Linear.init(next(keys), 512, 1000))


def weights_of(model):
    def unit(conv, norm):
        return [x.array for x in (conv.weight, norm.scale, norm.bias, norm.mean, norm.variance)]

    def units(block):
        skip = [unit(*block.downsample)] if isinstance(block, Halving) else []
        return [unit(block.conv1, block.bn1), unit(block.conv2, block.bn2), *skip]

    blocks = map(units, (*model.layer1, *model.layer2, *model.layer3, *model.layer4))
    return unit(model.conv1, model.bn1), list(blocks), [model.fc.weight.array, model.fc.bias.array]


def logits(weights, x, unit, relu, pool, spatial):
    stem, blocks, (matrix, bias) = weights
    x = pool(relu(unit(x, 2, *stem)))
    for first, second, *skip in blocks:
        y = unit(relu(unit(x, 2 if skip else 1, *first)), 1, *second)
        x = relu(y + (unit(x, 2, *skip[0]) if skip else x))
    return x.mean(spatial) @ matrix + bias


def in_dsl(model, images):
    x = dsl.tensor(images)
    gradient = dsl.jit(dsl.grad(lambda model, x: dsl.mean(dsl.square(model(x)))))
    return lambda: model(x), lambda: gradient(model, x).conv1.weight


def in_jax(model, images):
    def unit(x, stride, kernel, scale, bias, *statistics):
        mean, variance = lax.stop_gradient(statistics)
        padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + bias

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])

    forward = jax.jit(lambda weights, x: logits(weights, x, unit, jax.nn.relu, pool, (1, 2)))
    gradient = jax.jit(jax.grad(lambda weights, x: jnp.square(forward(weights, x)).mean()))
    weights, x = weights_of(model), jnp.asarray(images)
    return lambda: forward(weights, x), lambda: gradient(weights, x)[0][0]


def in_torch(model, images):
    def convert(array):
        array = np.asarray(array)
        return torch.tensor(array.transpose(3, 2, 0, 1).copy() if array.ndim == 4 else array, requires_grad=True)

    def unit(x, stride, kernel, scale, bias, mean, variance):
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias)

    def forward():
        return logits(weights, x, unit, F.relu, lambda x: F.max_pool2d(x, 3, 2, 1), (2, 3))

    def gradient():
        slopes = torch.autograd.grad(forward().square().mean(), jax.tree.leaves(weights), allow_unused=True)
        return slopes[0].permute(2, 3, 1, 0)

    weights, x = jax.tree.map(convert, weights_of(model)), torch.tensor(images.transpose(0, 3, 1, 2).copy())
    return torch.no_grad()(forward), gradient
