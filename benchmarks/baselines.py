"""Models that need no training, behind the same two methods as those that do."""

import torch
from torch import Tensor
from torch.nn import functional

from fsseg.kernels.reference import l2_normalize
from fsseg.models.backbones import Dino
from fsseg.models.base import ConvNetConfig, ConvNetModel, FewShotModel, ModelConfig, Tensors
from fsseg.models.blocks import as_tokens, rescale, weighted_mean


class PrototypeMatching(ConvNetModel):
    """Each position goes to the nearer, by cosine, of the shots' object and background prototypes."""

    def __init__(self, config: ConvNetConfig) -> None:
        super().__init__(config, pretrained=True, deep=False)

    def support(self, features: Tensors, masks: Tensor) -> Tensors:
        shares = self.to_grid(masks).transpose(1, 2).flatten(2)
        return {"prototypes": l2_normalize(weighted_mean(as_tokens(features["middle"]).flatten(1, 2), shares))}

    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        inside, outside = torch.einsum("nkc,chw->knhw", concept["prototypes"], l2_normalize(features["middle"][0], 0))
        return {"logits": self.to_masks(10 * (inside.float() - outside)), "score": torch.ones(1)}


class TrainingFree(FewShotModel):
    """A ridge regression from the shots' DINOv2 tokens to their masks, then prototypes of the query's own."""

    concepts_per_pass = 1
    PENALTY = 3.0  # for each shot

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone = Dino(config.backbone, config.size, pretrained=True)
        self.mask_size = backbone.grid

    def support(self, features: Tensors, masks: Tensor) -> Tensors:
        with torch.autocast("cpu", enabled=False):
            tokens, (inside, outside) = features["tokens"][0, :, -1].flatten(0, 1), masks[0].transpose(0, 1).flatten(1)
            tokens = functional.pad(tokens, (0, 1), value=1.0)
            gram = tokens.T @ (tokens * (inside + outside)[:, None])
            penalty = self.PENALTY * masks.shape[1] * torch.eye(len(gram))
            return {"ridge": torch.linalg.solve(gram + penalty, tokens.T @ (inside - outside))[None, :-1]}

    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        with torch.autocast("cpu", enabled=False):
            tokens = features["tokens"][0, -1]
            ridge = rescale(tokens @ concept["ridge"][0], 0)
            own = l2_normalize(weighted_mean(tokens, torch.stack([ridge > 0.7, ridge < 0.4]).float()))
            logits = ridge - 0.55 + 0.5 * (tokens @ (own[0] - own[1]) - 0.1)
        return {"logits": 10 * logits.view(1, self.mask_size, -1), "score": torch.ones(1)}
