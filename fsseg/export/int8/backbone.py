"""Calibrating a model's backbone, and turning it to INT8."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from fsseg.errors import FssegError
from fsseg.export.int8.blocks import IntegerBlock, Seen
from fsseg.export.int8.calibration import calibration_pictures
from fsseg.export.int8.statistics import Range, Statistics
from fsseg.models.backbones import Dino
from fsseg.models.base import FewShotModel

# Ranges hardly depend on the size, so most pictures have the cheap one.
CROPS, FRAMES = 26, 3


@torch.no_grad()
def to_int8(model: FewShotModel) -> None:
    """Replace the backbone's blocks. The model can then be traced, and no longer run."""
    backbone = model.backbone
    if not isinstance(backbone, Dino):
        raise FssegError(f"INT8 is made for pcnet-lite and pcnet-base. Export {model.config.preset} in FP32 or FP16.")
    batches = [_first_tokens(backbone, backbone.crop_size, CROPS), _first_tokens(backbone, model.config.size, FRAMES)]
    for index, block in enumerate(backbone.net.blocks):
        seen, batches = _observe(block, batches)
        backbone.net.blocks[index] = IntegerBlock(block, seen)


def _first_tokens(backbone: Dino, size: int, count: int) -> Tensor:
    """[count, T, D]: what the first block gets of the calibration pictures."""
    return backbone.embed(backbone.normalise(torch.tensor(calibration_pictures(size, count)).float()))


def _observe(block: nn.Module, batches: list[Tensor]) -> tuple[Seen, list[Tensor]]:
    """Run a block. Returns what its linear layers saw, and its outputs."""
    layers = [layer for layer in block.modules() if isinstance(layer, nn.Linear)]
    records: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {layer: [] for layer in layers}

    def record(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        records[layer].append((inputs[0].flatten(0, 1), output.flatten(0, 1)))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        batches = list(map(block, batches))
    rows = {layer: [torch.cat(side) for side in zip(*pairs, strict=True)] for layer, pairs in records.items()}
    return {layer: (Statistics.of(inputs), Range.of(outputs)) for layer, (inputs, outputs) in rows.items()}, batches
