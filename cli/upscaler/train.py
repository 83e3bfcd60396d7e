"""Trains the built-in 2x upscaler on synthetic pictures, in about two minutes on one core.

    python cli/upscaler/train.py cli/upscaler/upscaler_x2.onnx

The network is a stack of 3x3 convolutions that predicts what nearest-neighbour doubling misses.
It has no biases and its first filters sum to zero, so a flat colour stays exactly as it is, and
what it learns at one brightness and contrast holds at every other.
"""

import argparse
from pathlib import Path

import leaves
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

SCALE = 2
CHANNELS = 32
INNER_LAYERS = 6
PICTURES, HELD_OUT, PICTURE_SIZE = 240, 16, 160
STEPS, BATCH, PATCH = 1400, 8, 32


class Upscaler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Filters are kept as matrices, which is how Muon wants them.
        self.first = nn.Parameter(torch.randn(CHANNELS, 3 * 9) * 0.2)
        identity = nn.init.dirac_(torch.empty(CHANNELS, CHANNELS, 3, 3)).flatten(1)
        self.inner = nn.ParameterList(
            identity + torch.randn_like(identity) * 0.02 for _ in range(INNER_LAYERS)
        )
        self.last = nn.Parameter(torch.zeros(3 * SCALE**2, CHANNELS * 9))
        self.slopes = nn.Parameter(torch.full((INNER_LAYERS + 1, CHANNELS), 0.5))

    def filters(self) -> list[Tensor]:
        matrices = [self.first, *self.inner, self.last]
        first, *others = (matrix.view(len(matrix), -1, 3, 3) for matrix in matrices)
        return [first - first.mean((2, 3), keepdim=True), *others]

    def forward(self, picture: Tensor) -> Tensor:
        first, *others = self.filters()
        features = functional.conv2d(functional.pad(picture, (1, 1, 1, 1), "replicate"), first)
        for slopes, weights in zip(self.slopes, others, strict=True):
            features = functional.conv2d(functional.prelu(features, slopes), weights, padding=1)
        detail = functional.pixel_shuffle(features, SCALE)
        return detail + functional.interpolate(picture, scale_factor=SCALE)


def as_tensor(pictures: list[Image.Image]) -> Tensor:
    return torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2) / 255


def resized(pictures: list[Image.Image], size: int) -> list[Image.Image]:
    return [picture.resize((size, size), Image.Resampling.BICUBIC) for picture in pictures]


def patches(random: np.random.Generator, small: Tensor, large: Tensor) -> tuple[Tensor, Tensor]:
    """A batch of matching crops, with the channels shuffled and perhaps mirrored."""
    inputs: list[Tensor] = []
    targets: list[Tensor] = []
    for index in random.integers(len(small), size=BATCH):
        y, x = random.integers(small.shape[-1] - PATCH + 1, size=2)
        channels = random.permutation(3).tolist()
        mirrored = [axis for axis in (1, 2) if random.random() < 0.5]
        for crops, source, scale in ((inputs, small, 1), (targets, large, SCALE)):
            crop = source[index].narrow(1, y * scale, PATCH * scale)
            crops.append(crop.narrow(2, x * scale, PATCH * scale)[channels].flip(mirrored))
    return torch.stack(inputs).contiguous(memory_format=torch.channels_last), torch.stack(targets)


def decibels(result: Tensor, truth: Tensor) -> Tensor:
    """The mean PSNR of a batch. The floor keeps flat patches from counting without bound."""
    return -10 * ((result - truth).square().mean((1, 2, 3)) + 1e-5).log10().mean()


def train(random: np.random.Generator, small: Tensor, large: Tensor) -> Upscaler:
    network = Upscaler()
    optimizers = [
        torch.optim.Muon(network.inner.parameters(), lr=0.02, weight_decay=0.01),
        torch.optim.Adam([network.first, network.last, network.slopes], lr=0.002),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min(step / 50, 1 - step / STEPS))
        for each in optimizers
    ]
    for _ in range(STEPS):
        inputs, targets = patches(random, small, large)
        network.zero_grad()
        (-decibels(network(inputs), targets)).backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
    return network


def export(network: Upscaler) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def constant(name: str, values: Tensor) -> str:
        weights.append(numpy_helper.from_array(values.detach().numpy(), name))
        return name

    def node(kind: str, name: str, *inputs: str, **attributes: str | int | list[int]) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name))
        nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return name

    first, *others = network.filters()
    border = constant("border", torch.tensor([0, 0, 1, 1] * 2))
    value = node("Pad", "padded", "input", border, mode="edge")
    value = node("Conv", "conv0", value, constant("filters0", first))
    for layer, (slopes, filters) in enumerate(zip(network.slopes, others, strict=True), 1):
        slope = constant(f"slopes{layer}", slopes.view(-1, 1, 1))
        value = node("PRelu", f"prelu{layer}", value, slope)
        kernel = constant(f"filters{layer}", filters)
        value = node("Conv", f"conv{layer}", value, kernel, pads=[1] * 4)
    detail = node("DepthToSpace", "detail", value, blocksize=SCALE, mode="CRD")
    scales = constant("scales", torch.tensor([1.0, 1.0, SCALE, SCALE]))
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    node("Add", "output", detail, node("Resize", "doubled", "input", "", scales, **nearest))

    def port(name: str, *extents: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 3, *extents])

    ports = [port("input", "height", "width")], [port("output", "2*height", "2*width")]
    graph = helper.make_graph(nodes, "upscaler_x2", *ports, weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="brazen")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the built-in 2x upscaler.")
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    output = parser.parse_args().output
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random = np.random.default_rng(0)

    pictures = [leaves.draw(random, PICTURE_SIZE) for _ in range(HELD_OUT + PICTURES)]
    halved = resized(pictures, PICTURE_SIZE // SCALE)
    small, large = as_tensor(halved), as_tensor(pictures)
    network = train(random, small[HELD_OUT:], large[HELD_OUT:])
    onnx.save(export(network), output)

    bicubic = decibels(as_tensor(resized(halved[:HELD_OUT], PICTURE_SIZE)), large[:HELD_OUT])
    ours = decibels(network(small[:HELD_OUT]).detach(), large[:HELD_OUT])
    print(f"held-out synthetic pictures: {ours:.2f} dB, against {bicubic:.2f} dB for bicubic")


if __name__ == "__main__":
    main()
