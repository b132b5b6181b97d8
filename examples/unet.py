"""A U-Net that segments images. It halves them twice, so it refuses a side that 4 does not divide.

dsl check examples/unet.py
python examples/unet.py
"""

from typing import Annotated, Self

import jax
from jaxtyping import Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor, nn

Conv3x3 = Annotated[nn.Conv2d, dsl.dims(window=3, stride=1, padding=1)]
Conv1x1 = Annotated[nn.Conv2d, dsl.dims(window=1, stride=1, padding=0)]


@dsl.record
class Block:
    """Two convolutions that keep the size of an image."""

    first: Annotated[Conv3x3, dsl.dims(c_in="c_in", c_out="c_out")]
    second: Annotated[Conv3x3, dsl.dims(c_in="c_out", c_out="c_out")]

    @classmethod
    def init(cls, key: PRNGKeyArray, c_in: int, c_out: int) -> Self:
        first, second = dsl.random.split(key)
        return cls(nn.Conv2d.init(first, c_in, c_out, 3, padding=1), nn.Conv2d.init(second, c_out, c_out, 3, padding=1))

    def __call__(self, x: Float[Tensor, "batch height width c_in"]) -> Float[Tensor, "batch height width c_out"]:
        return dsl.relu(self.second(dsl.relu(self.first(x))))


@dsl.typed(where="height % 2 == 0, width % 2 == 0")
def halve(x: Float[Tensor, "batch height width c"]) -> Float[Tensor, "batch height//2 width//2 c"]:
    return dsl.max_pool(x, (2, 2))


def join(
    coarse: Float[Tensor, "batch height width c"], skip: Float[Tensor, "batch 2*height 2*width c_skip"]
) -> Float[Tensor, "batch 2*height 2*width c+c_skip"]:
    _, height, width, _ = coarse.shape
    return dsl.concat([dsl.resize(coarse, (2 * height, 2 * width)), skip], -1)


@dsl.record
class UNet:
    down1: Annotated[Block, dsl.dims(c_in="colors", c_out="c")]
    down2: Annotated[Block, dsl.dims(c_in="c", c_out="2*c")]
    bottom: Annotated[Block, dsl.dims(c_in="2*c", c_out="4*c")]
    up2: Annotated[Block, dsl.dims(c_in="6*c", c_out="2*c")]
    up1: Annotated[Block, dsl.dims(c_in="3*c", c_out="c")]
    head: Annotated[Conv1x1, dsl.dims(c_in="c", c_out="classes")]

    @classmethod
    def init(cls, key: PRNGKeyArray, colors: int, c: int, classes: int) -> Self:
        channels = [(colors, c), (c, 2 * c), (2 * c, 4 * c), (6 * c, 2 * c), (3 * c, c)]
        *keys, last = dsl.random.split(key, 6)
        down1, down2, bottom, up2, up1 = (Block.init(key, *pair) for key, pair in zip(keys, channels, strict=True))
        return cls(down1, down2, bottom, up2, up1, nn.Conv2d.init(last, c, classes, 1))

    @dsl.jit(where="height % 4 == 0, width % 4 == 0")
    def __call__(
        self, images: Float[Tensor, "batch height width colors"]
    ) -> Float[Tensor, "batch height width classes"]:
        full = self.down1(images)
        half = self.down2(halve(full))
        quarter = self.bottom(halve(half))
        return self.head(self.up1(join(self.up2(join(quarter, half)), full)))


@dsl.jit(where="height % 4 == 0, width % 4 == 0")
def train_step(
    net: UNet,
    images: Float[Tensor, "batch height width colors"],
    labels: Int[Tensor, "batch height width"],
    rate: float,
) -> tuple[UNet, Float[Tensor, ""]]:
    loss, gradient = dsl.value_and_grad(lambda net: dsl.cross_entropy(net(images), labels).mean())(net)
    return jax.tree.map(lambda weight, slope: weight - rate * slope, net, gradient), loss


def discs(
    key: PRNGKeyArray, batch: int, side: int
) -> tuple[Float[Tensor, "batch side side 1"], Int[Tensor, "batch side side"]]:
    """Noisy pictures of one disc each, and which pixels are in it."""
    where, noise = dsl.random.split(key)
    y, x = dsl.random.uniform(where, (2, batch, 1, 1))
    steps = dsl.linspace(0, 1, side)
    inside = (steps[None, :, None] - y) ** 2 + (steps[None, None, :] - x) ** 2 < 0.15
    images = inside.astype(dsl.f32) + 0.5 * dsl.random.normal(noise, inside.shape)
    return images[..., None], inside.astype(dsl.i32)


def main() -> None:
    first, held_out, *keys = dsl.random.split(dsl.random.key(0), 102)
    net, loss = UNet.init(first, colors=1, c=4, classes=2), dsl.zeros(())
    for key in keys:
        net, loss = train_step(net, *discs(key, 8, 16), 0.1)
    images, labels = discs(held_out, 8, 16)
    print(f"loss {loss:.3f}; {(net(images).argmax(-1) == labels).astype(dsl.f32).mean():.1%} of new pixels are right")
    try:
        net(images[:, :15])
    except dsl.ShapeError as error:
        print(f"An odd size is refused: {error}")


if __name__ == "__main__":
    main()
