"""IPRNet: interclass prototype relations, PFENet's multi-scale network, and respective classifiers (RCM).

docs/papers.md lists where this departs from the paper. Shapes: N concepts, V views, a G x G grid.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fsseg.kernels.reference import l2_normalize
from fsseg.models.base import ConvNetConfig, ConvNetModel, MaxCosine, PresenceGate, Tensors
from fsseg.models.blocks import (
    Resample,
    ResidualPair,
    as_tokens,
    average_shots,
    classifier,
    conv_relu,
    for_each,
    mask_evidence,
    resize_like,
    weighted_mean,
)
from fsseg.models.conditioning import start_comparing, start_projection, start_relu_layers


@dataclass(frozen=True, kw_only=True)
class IPRNetConfig(ConvNetConfig):
    relation_loss: bool = True
    similarity_maps: bool = True
    multi_scale: bool = True
    respective_classifiers: bool = True


class IPRNet(ConvNetModel):
    config: IPRNetConfig

    def __init__(self, config: IPRNetConfig, pretrained: bool = True) -> None:
        super().__init__(config, pretrained, deep=False)
        grid, width = self.backbone.grid, config.width
        self.project = nn.Conv2d(self.backbone.middle_channels, width, 1)
        self.max_cosine = MaxCosine()
        bins = [math.ceil(grid / 2**level) for level in range(4 if config.multi_scale else 1)]
        self.multi_scale = MultiScale(2 * width + 2 * config.similarity_maps, width, grid, bins)
        if config.respective_classifiers:
            self.respective = nn.ModuleList(classifier(width, width) for _ in ("object", "background"))
        self.final = classifier(width + 4 * config.respective_classifiers, width)
        self.gate = PresenceGate(9)
        start_relu_layers(*(module for module in self.children() if module is not self.backbone))
        start_projection(self.project, config.standardisation)
        for merge in self.multi_scale.merge:
            start_comparing(merge, width)

    def view_tokens(self, features: Tensors) -> Tensor:
        """The views' projected features: [N, V, G * G, width]."""
        middle = features["middle"]
        return as_tokens(self.project(self.standardise(middle.flatten(0, 1)))).unflatten(0, middle.shape[:2]).float()

    def support(self, features: Tensors, masks: Tensor) -> Tensors:
        shares = self.to_grid(masks).flatten(3)  # [N, V, 2, T]
        prototypes = weighted_mean(self.view_tokens(features), shares)  # Eq. 2
        # [N, 2, width]: the object's, then the background's
        return {"prototypes": average_shots(prototypes.transpose(1, 2), shares.sum(3).transpose(1, 2))}

    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        prototypes, projected = concept["prototypes"], self.project(self.standardise(features["middle"]))
        if self.training:  # the kernel has no gradient, and the projection learns through these maps
            similarity = l2_normalize(prototypes) @ l2_normalize(as_tokens(projected)).transpose(1, 2)
        else:
            similarity = self.max_cosine(as_tokens(projected), prototypes[:, :, None])  # [N, 2, T]
        projected = for_each(projected, prototypes)
        guides = [projected, prototypes[:, 0, :, None, None].expand_as(projected)]
        if self.config.similarity_maps:
            guides.append(similarity.unflatten(2, projected.shape[2:]))
        relation, scale_logits = self.multi_scale(torch.cat(guides, dim=1))
        outputs = {"scale_logits": scale_logits}
        if self.config.respective_classifiers:
            sides = torch.stack([side(relation) for side in self.respective], dim=1).float()  # [N, 2, 2, G, G]
            outputs["side_logits"] = sides[:, :, 1] - sides[:, :, 0]
            relation = torch.cat([relation, sides.softmax(2).flatten(1, 2)], dim=1)
        final = self.final(relation).float()
        logits = final[:, 1] - final[:, 0]
        evidence = mask_evidence(logits.flatten(1), similarity.transpose(1, 2))
        return outputs | {
            "logits": self.to_masks(logits).float(),
            "evidence": evidence,
            "score": self.gate(evidence),
        }


class MultiScale(nn.Module):
    """PFENet's feature enrichment: each scale merges the guides, then what the finer scale found."""

    def __init__(self, inputs: int, width: int, grid: int, bins: list[int]) -> None:
        super().__init__()
        self.merge = nn.ModuleList(nn.Sequential(Resample.pooling(grid, n), conv_relu(inputs, width)) for n in bins)
        self.with_finer = nn.ModuleList(conv_relu(2 * width, width) for _ in bins[1:])
        self.refine = nn.ModuleList(ResidualPair(width) for _ in bins)
        self.side_heads = nn.ModuleList(classifier(width, width) for _ in bins)
        self.join = nn.Sequential(conv_relu(len(bins) * width, width), ResidualPair(width))

    def forward(self, guided: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the relation feature [N, width, G, G], and each scale's logits [N, scales, G, G]."""
        scales: list[Tensor] = []
        sides = []
        for level, (merge, refine, head) in enumerate(zip(self.merge, self.refine, self.side_heads, strict=True)):
            merged = merge(guided)
            if scales:
                finer = resize_like(scales[-1], merged)
                merged = merged + self.with_finer[level - 1](torch.cat([merged, finer], dim=1))
            merged = refine(merged)
            scales.append(resize_like(merged, guided))
            side = head(merged).float()
            sides.append(resize_like(side[:, 1:] - side[:, :1], guided))
        return self.join(torch.cat(scales, dim=1)), torch.cat(sides, dim=1)
