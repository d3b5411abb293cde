"""Mixed precision as a property of the model, so that an exported graph states every type itself."""

import torch
from torch import Tensor, nn

from fsseg.models.base import FewShotModel

LARGE_LAYER = 60_000  # weights; a smaller layer gains nothing from FP16


class Cast(nn.Module):
    """Run a layer in one precision, among neighbours that use another."""

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer, self.dtype = layer.to(dtype), dtype

    def forward(self, *inputs: Tensor) -> Tensor:
        result: Tensor = self.layer(*(values.to(self.dtype) for values in inputs))
        return result.to(inputs[0].dtype)


def to_fp16(model: FewShotModel) -> FewShotModel:
    """Turn the backbone and the head's large layers to FP16, in place.

    Norms, masked sums and their divisions stay FP32, since their sums overflow FP16.
    """
    in_backbone = set(model.backbone.modules())
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            large = isinstance(child, nn.Conv2d | nn.Linear) and child.weight.numel() >= LARGE_LAYER
            if large and child not in in_backbone:
                setattr(parent, name, Cast(child, torch.float16))
    model.backbone.net.half()
    for parent in list(model.backbone.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.LayerNorm):
                setattr(parent, name, Cast(child, torch.float32))
    return model
