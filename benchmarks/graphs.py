"""Networks that resample, exported by torch and run beside onnxruntime on one and two threads.

python benchmarks/graphs.py
"""

from __future__ import annotations

from timing import THREADS, best_ms, print_row  # isort: skip

import io
import warnings
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn
from torch.nn import functional

import resamp


class FeaturePyramid(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512), width: int = 128) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(each, width, 1) for each in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in widths)

    def forward(self, *maps: Any) -> Any:
        merged = [self.lateral[-1](maps[-1])]
        for lateral, x in zip(self.lateral[-2::-1], maps[-2::-1], strict=True):
            merged.insert(0, lateral(x) + functional.interpolate(merged[0], x.shape[2:]))
        return tuple(smooth(x) for smooth, x in zip(self.smooth, merged, strict=True))


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(
            *(nn.Conv2d(3, 8, 7, stride=2), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(8, 10, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(10, 6)),
        )

    def forward(self, x: Any) -> Any:
        theta = torch.eye(2, 3) + self.locate(x).view(-1, 2, 3) / 4
        grid = functional.affine_grid(theta, list(x.shape), align_corners=False)
        return functional.grid_sample(x, grid, align_corners=False)


class CorrelationLookup(nn.Module):
    """RAFT's: a 9×9 window about each pixel's match, at each level of a correlation pyramid."""

    def forward(self, matches: Any, *levels: Any) -> Any:
        ticks = torch.arange(-4.0, 5.0)
        window = torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), -1)
        centres = matches.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2)
        found = []
        for number, level in enumerate(levels):
            x, y = (centres / 2**number + window).split(1, -1)
            height, width = level.shape[2:]
            grid = torch.cat([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)
            samples = functional.grid_sample(level, grid, align_corners=True)
            found.append(samples.view(1, *matches.shape[2:], -1))
        return torch.cat(found, -1).permute(0, 3, 1, 2)


class DeformableAttention(nn.Module):
    """Deformable DETR's core: 8 heads each weigh 4 points at each level, for every query."""

    def forward(self, points: Any, weights: Any, *levels: Any) -> Any:
        samples = [
            functional.grid_sample(level, 2 * points[:, :, number] - 1, align_corners=False)
            for number, level in enumerate(levels)
        ]
        return (torch.stack(samples, -2).flatten(-2) * weights.softmax(-1)).sum(-1)


def networks() -> dict[str, tuple[nn.Module, list[Any]]]:
    torch.manual_seed(25)
    sides = [(46 >> k, 62 >> k) for k in range(4)]
    return {
        "A feature pyramid of 4 levels": (
            FeaturePyramid(),
            [torch.randn(1, 64 << k, 100 >> k, 136 >> k) for k in range(4)],
        ),
        "A spatial transformer on 8×3×224²": (SpatialTransformer(), [torch.rand(8, 3, 224, 224)]),
        "RAFT's lookup at 46×62": (
            CorrelationLookup(),
            [46 * torch.rand(1, 2, 46, 62), *(torch.randn(46 * 62, 1, *each) for each in sides)],
        ),
        "Deformable attention for 900 queries": (
            DeformableAttention(),
            [
                torch.rand(8, 900, 4, 4, 2),
                torch.randn(8, 1, 900, 16),
                *(torch.randn(8, 32, 2 * height, 2 * width) for height, width in sides),
            ],
        ),
    }


def export(network: nn.Module, tensors: list[Any]) -> tuple[onnx.ModelProto, dict[str, Any]]:
    feeds = {f"x{k}": tensor.numpy() for k, tensor in enumerate(tensors)}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(tensors),
            file,
            input_names=[*feeds],
            opset_version=20,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue()), feeds


def race(model: onnx.ModelProto, feeds: dict[str, Any], threads: int) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    loaded = resamp.load_model(model, threads=threads)
    for ours, theirs in zip(loaded.run(feeds).values(), session.run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    times = best_ms({"ours": lambda: loaded.run(feeds), "theirs": lambda: session.run(None, feeds)})
    return f"{times['ours']:.1f} / {times['theirs']:.1f}"


def main() -> None:
    print_row(["Network", "1 thread, ms", f"{THREADS} threads, ms"], is_header=True)
    for name, (network, tensors) in networks().items():
        model, feeds = export(network, tensors)
        print_row([name, *(race(model, feeds, threads) for threads in (1, THREADS))])
    print("\nEach cell has resamp's time, then onnxruntime's.")


if __name__ == "__main__":
    main()
