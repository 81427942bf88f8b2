"""Writes the small networks that docs/tensil.md measures, as FOLDER/NAME.onnx.

MobileNetV3-Small is downloaded. The others have seeded weights, and their batch norms have the
statistics of seeded images.
"""

import argparse
from pathlib import Path

import timm
import torch
from torch import Tensor, nn


def conv(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.Module] = nn.SiLU,
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def mnist() -> nn.Module:
    """Two convolutions with pools, and two dense layers."""
    features = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def ds_cnn() -> nn.Module:
    """DS-CNN, the keyword spotter of MLPerf Tiny, on 49 frames of 10 coefficients."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.BatchNorm2d(64), nn.ReLU()]
    for _ in range(4):
        layers += [conv(64, 64, 3, groups=64, activation=nn.ReLU), conv(64, 64, activation=nn.ReLU)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))


def speech_commands() -> nn.Module:
    """The keyword spotter of TensorFlow's audio tutorial, on a spectrogram of 32 by 32."""
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    dense = [nn.Linear(12544, 128), nn.ReLU(), nn.Linear(128, 12)]
    return nn.Sequential(*features, nn.Flatten(), *dense)


def micro_speech() -> nn.Module:
    """The keyword spotter of TensorFlow Lite Micro, on 49 frames of 40 bands."""
    features = [nn.ZeroPad2d((3, 3, 4, 5)), nn.Conv2d(1, 8, (10, 8), 2), nn.ReLU()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(4000, 4))


def mobilenet_v2() -> nn.Module:
    return timm.create_model("mobilenetv2_100")


def mobilenet_v3() -> nn.Module:
    return timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True)


class CrossStage(nn.Module):
    """Halves the channels, runs one half through bottlenecks, and joins every result."""

    def __init__(self, inputs: int, outputs: int, count: int, is_residual: bool) -> None:
        super().__init__()
        half, self.is_residual = outputs // 2, is_residual
        self.first, self.last = conv(inputs, outputs), conv((2 + count) * half, outputs)
        pairs = (nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(count))
        self.bottlenecks = nn.ModuleList(pairs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            y = bottleneck(parts[-1])
            parts.append(parts[-1] + y if self.is_residual else y)
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """The layers and widths of YOLOv8n, with its decoding of boxes."""

    def __init__(self, classes: int = 80, bins: int = 16) -> None:
        super().__init__()
        self.classes, self.bins = classes, bins

        def stage(inputs: int, count: int) -> nn.Module:
            wide = 2 * inputs
            return nn.Sequential(conv(inputs, wide, 3, 2), CrossStage(wide, wide, count, True))

        def branch(inputs: int, width: int, outputs: int) -> nn.Module:
            last = nn.Conv2d(width, outputs, 1)
            return nn.Sequential(conv(inputs, width, 3), conv(width, width, 3), last)

        self.stem = nn.Sequential(conv(3, 16, 3, 2), stage(16, 1))
        self.stages = nn.ModuleList([stage(32, 2), stage(64, 2), stage(128, 1)])
        self.narrow, self.widen = conv(256, 128), conv(512, 256)
        necks = [(384, 128), (192, 64), (192, 128), (384, 256)]
        self.necks = nn.ModuleList(CrossStage(*widths, 1, False) for widths in necks)
        self.downs = nn.ModuleList(conv(width, width, 3, 2) for width in (64, 128))
        self.boxes = nn.ModuleList(branch(width, 64, 4 * bins) for width in (64, 128, 256))
        self.scores = nn.ModuleList(branch(width, 80, classes) for width in (64, 128, 256))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pools = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pools, 1))
        up = nn.Upsample(scale_factor=2)
        middle = self.necks[0](torch.cat([up(coarse), middle], 1))
        fine = self.necks[1](torch.cat([up(middle), fine], 1))
        middle = self.necks[2](torch.cat([self.downs[0](fine), middle], 1))
        coarse = self.necks[3](torch.cat([self.downs[1](middle), coarse], 1))
        return self.decode([fine, middle, coarse])

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        heads: list[Tensor] = []
        centres, strides = [], []
        for x, boxes, scores in zip(maps, self.boxes, self.scores, strict=True):
            stride = 8 << len(heads)
            heads.append(torch.cat([boxes(x), scores(x)], 1).flatten(2))
            height, width = map(int, x.shape[2:])
            centres += [(i % width + 0.5, i // width + 0.5) for i in range(height * width)]
            strides += [float(stride)] * (height * width)
        boxes, scores = torch.cat(heads, 2).split([4 * self.bins, self.classes], 1)
        shares = boxes.view(boxes.shape[0], 4, self.bins, -1).transpose(1, 2).softmax(1)
        steps = torch.arange(float(self.bins)).view(1, -1, 1, 1)
        before, after = nn.functional.conv2d(shares, steps).flatten(1, 2).chunk(2, 1)
        low, high = torch.tensor(centres).T - before, torch.tensor(centres).T + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * torch.tensor(strides)
        return boxes, scores.sigmoid()


MODELS = {
    "mnist": (mnist, (1, 28, 28)),
    "speech-commands": (speech_commands, (1, 32, 32)),
    "micro-speech": (micro_speech, (1, 49, 40)),
    "ds-cnn": (ds_cnn, (1, 49, 10)),
    "mobilenetv2": (mobilenet_v2, (3, 224, 224)),
    "mobilenetv3-small": (mobilenet_v3, (3, 224, 224)),
    "yolo-nano": (Yolo, (3, 320, 320)),
}


def calibrate(model: nn.Module, shape: tuple[int, ...]) -> None:
    for norm in (it for it in model.modules() if isinstance(it, nn.BatchNorm2d)):
        norm.momentum = None
        # With shifts of zero, an untrained network is chaotic: each layer enlarges any error.
        nn.init.uniform_(norm.bias, 0.5, 1.5)
    with torch.no_grad():
        model.train()(torch.rand(4, *shape))


def write(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    build, shape = MODELS[name]
    model = build()
    if build is not mobilenet_v3:
        calibrate(model, shape)
    example, path = (torch.rand(1, *shape),), folder / f"{name}.onnx"
    torch.onnx.export(model.eval(), example, path, input_names=["x"], dynamo=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        write(name, arguments.folder)
