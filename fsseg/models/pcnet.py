"""PCNet: adaptive self-distillation (ASD) and a self-support background prototype (SBP), on BAM's decoder.

Equation numbers are the paper's. docs/papers.md lists where this departs from it.
Shapes: N concepts, V views, a G x G grid, M x M masks.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsseg.kernels.reference import l2_normalize
from fsseg.limits import MAX_SHOTS
from fsseg.models.base import ConvNetConfig, ConvNetModel, MaxCosine, PresenceGate, Tensors
from fsseg.models.blocks import (
    ResidualPair,
    as_tokens,
    average_shots,
    classifier,
    conv_relu,
    for_each,
    mask_evidence,
    rescale,
    weighted_mean,
)
from fsseg.models.conditioning import start_comparing, start_projection, start_relu_layers
from fsseg.models.pspnet import PSPNet

COSINE_SCALE = 10.0  # a softmax of raw cosines never passes 0.88
EPSILON = 1e-6  # keeps a probability's logarithm and reciprocal finite


@dataclass(frozen=True, kw_only=True)
class PCNetConfig(ConvNetConfig):
    prior_positions: int = 3600  # the most object positions that a concept keeps, over all its shots
    shared_projection: bool = True  # off: support and query each have their own, as in BAM
    prior: bool = True
    self_distillation: bool = True
    base_learner: bool = True
    ensemble: bool = True  # off: the base learner's share is simply added to the background's
    self_support: bool = True
    fusion: bool = True  # off: the self-support match replaces the decoder's mask, as in the paper


class PCNet(ConvNetModel):
    config: PCNetConfig
    priority: Tensor

    def __init__(self, config: PCNetConfig, pretrained: bool = True) -> None:
        super().__init__(config, pretrained, deep=True)
        grid, width = self.backbone.grid, config.width
        # BAM drops half of each side's channels here. Few are then left to compare, and the decoder ignores the shots.
        self.project_query = project = nn.Sequential(conv_relu(self.backbone.middle_channels, width))
        start_projection(project, config.standardisation)
        self.project_support = project if config.shared_projection else copy.deepcopy(project)
        self.max_cosine = MaxCosine()
        self.decoder = Decoder(2 * width + config.prior, width)
        start_relu_layers(self.decoder)
        start_comparing(self.decoder.merge, width)
        if config.base_learner:
            self.base_learner = PSPNet(self.backbone.deep_channels, 2 * width, grid, 1 + len(config.classes))
            self.ensemble = nn.Conv2d(2, 1, 1, bias=False)
            self.ensemble.weight.data = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1)
        self.gate = PresenceGate(3 * (2 + config.prior))
        # Steps of the golden ratio: the highest of any subset are spread evenly through it.
        golden = torch.arange(MAX_SHOTS * grid * grid, dtype=torch.float64) * 0.6180339887498949 % 1
        self.register_buffer("priority", 1 + golden.float(), persistent=False)

    def support(self, features: Tensors, masks: Tensor, base_class: Tensor | None = None) -> Tensors:
        """`base_class`, [N] indices into `config.classes`, is known in training alone."""
        inside = self.to_grid(masks[:, :, 0]).flatten(2)  # [N, V, T]
        concept = {"prototype": average_shots(self.shot_prototypes(features, masks), inside.sum(2))}
        if self.config.prior:
            concept["positions"] = self.object_positions(features["deep"], inside)
        if self.config.base_learner and base_class is not None:
            concept["base_kept"] = 1 - functional.one_hot(base_class, len(self.config.classes)).float()
        elif self.config.base_learner:
            # The taught thing may be a base class, so leave out those that are seen under its mask.
            probabilities = self.base_features({"deep": features["deep"].flatten(0, 1)})["base"]
            probabilities = as_tokens(probabilities).unflatten(0, masks.shape[:2])
            seen = average_shots(weighted_mean(probabilities, inside[:, :, None])[:, :, 0], inside.sum(2))
            concept["base_kept"] = (2 - seen / 0.05).clamp(0, 1)  # all under 5%, none over 10%
        return concept

    def base_features(self, features: Tensors) -> Tensors:
        """Eq. 7. `base`, [B, classes, G, G], is each base class's probability. `query` takes it ready-made, too."""
        return {"base": self.base_learner(features["deep"]).float().softmax(1)[:, 1:]}

    def as_if_novel(self, features: Tensors, base_class: Tensor) -> Tensors:
        """The queries' features, with `base` as it would be had the base learner not been taught their [N] classes.

        A new thing is often taken for a base class. Unless training shows that too, the ensemble learns to erase it.
        """
        base = (features if "base" in features else self.base_features(features))["base"]
        own = base[torch.arange(len(base)), base_class][:, None]  # [N, 1, G, G]
        return features | {"base": base / (1 - own).clamp_min(EPSILON)}

    def shot_prototypes(self, features: Tensors, masks: Tensor) -> Tensor:
        """Eq. 1 for each view: [N, V, width]."""
        middle = self.standardise(features["middle"].flatten(0, 1))
        projected = as_tokens(self.project_support(middle)).unflatten(0, masks.shape[:2])
        return weighted_mean(projected.float(), self.to_grid(masks[:, :, :1]).flatten(3))[:, :, 0]

    def object_positions(self, deep: Tensor, inside: Tensor) -> Tensor:
        """The object's stage-4 tokens, thinned evenly or padded with zeros: [N, 1, positions, C]."""
        kept = (inside > 0.45 * inside.amax(2, keepdim=True)).flatten(1).float()  # [N, V * T]
        count = min(self.config.prior_positions, inside.shape[2])
        priority, index = (kept * self.priority[: kept.shape[1]]).topk(count, dim=1)
        tokens = as_tokens(deep).flatten(1, 2)
        chosen = tokens.gather(1, index[..., None].expand(-1, -1, tokens.shape[2]))
        return (l2_normalize(chosen) * (priority > 0)[..., None])[:, None]

    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        prototype = concept["prototype"]  # [N, width]
        projected = for_each(self.project_query(self.standardise(features["middle"])), prototype)  # [N, width, G, G]
        tokens, grid = as_tokens(projected).float(), projected.shape[2:]
        guides = [projected, prototype[:, :, None, None].expand_as(projected)]
        matches = [(l2_normalize(tokens) * l2_normalize(prototype)[:, None]).sum(2)]
        if self.config.prior:
            matches.append(self.max_cosine(as_tokens(features["deep"]), concept["positions"])[:, 0])
            guides.append(rescale(matches[-1], 1).unflatten(1, grid)[:, None])
        rough = self.decoder(torch.cat(guides, dim=1)).float()  # Eq. 5
        logits = rough = rough[:, 1] - rough[:, 0]  # [N, G, G]
        if self.config.base_learner:
            base = (features if "base" in features else self.base_features(features))["base"]
            logits = self.suppress_base(rough, (base * concept["base_kept"][:, :, None, None]).sum(1))  # Eq. 9
        final = merged = logits
        if self.config.self_support:
            final = self.match_own_prototypes(tokens, merged.flatten(1), prototype).unflatten(1, grid)
            logits = final + merged if self.config.fusion else final
        evidence = mask_evidence(merged.flatten(1), torch.stack(matches, dim=2))
        return {
            "logits": self.to_masks(logits).float(),
            "rough_logits": rough,
            "merged_logits": merged,
            "final_logits": final,
            "tokens": tokens,
            "evidence": evidence,
            "score": self.gate(evidence),
        }

    def suppress_base(self, rough: Tensor, base: Tensor) -> Tensor:
        """Eq. 10, as the log odds of the object against the merged background. All [N, G, G]."""
        probabilities = torch.stack([(-rough).sigmoid(), base], dim=1)
        background = self.ensemble(probabilities)[:, 0].float() if self.config.ensemble else probabilities.sum(1)
        return (rough.sigmoid() + EPSILON).log() - (background.clamp_min(0) + EPSILON).log()

    def match_own_prototypes(self, tokens: Tensor, logits: Tensor, prototype: Tensor) -> Tensor:
        """Eq. 12 and 13. tokens: [N, T, width]. logits and the result: [N, T]."""
        probability = logits.sigmoid()
        own, background = weighted_mean(tokens, torch.stack([probability, 1 - probability], dim=1)).unbind(1)
        # The paper's teacher needs the true mask. The predicted one stands in for it.
        teacher = (prototype + own) / 2 if self.config.self_distillation else prototype
        contrast = l2_normalize(teacher) - l2_normalize(background)  # [N, width]
        return COSINE_SCALE * (l2_normalize(tokens) * contrast[:, None]).sum(2)


class Decoder(nn.Module):
    """BAM's: merge, ASPP, a residual pair and a two-class head."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.merge = nn.Sequential(conv_relu(inputs, width), nn.Dropout2d(0.5))
        self.whole = conv_relu(width, width)
        self.rates = nn.ModuleList([conv_relu(width, width), *(conv_relu(width, width, 3, r) for r in (6, 12, 18))])
        self.head = nn.Sequential(conv_relu(5 * width, width), ResidualPair(width), classifier(width, width))

    def forward(self, guided: Tensor) -> Tensor:
        merged = self.merge(guided)
        whole = self.whole(merged.mean((2, 3), keepdim=True)).expand_as(merged)
        return self.head(torch.cat([whole, *(rate(merged) for rate in self.rates)], dim=1))
