"""`pcnet-lite` and `pcnet-base`: PCNet's ideas in a small head on a frozen DINOv2.

What decides which things are marked sees similarities and never raw features, so it cannot memorise the
classes that it was trained on. Shapes: N concepts, V views, L blocks, T = G x G tokens of D channels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsseg.kernels.reference import l2_normalize
from fsseg.models.backbones import Dino
from fsseg.models.base import FewShotModel, MaxCosine, ModelConfig, PresenceGate, Tensors
from fsseg.models.blocks import TINY, as_maps, as_tokens, mask_evidence, rescale, weighted_mean
from fsseg.models.lite_concept import ridge_direction, summarise
from fsseg.models.outline import SUBCELLS, Outliner, object_colours

BLOCKS = 3
CUES = 4 * BLOCKS + 4
TRAITS = 3 * BLOCKS + 1
# The blocks whose tokens are compared with each other, and the softmax's sharpness: by meaning, near and far; by look.
AFFINITIES = ((-1, 20), (-1, 8), (0, 20))
VIEW_PRIOR = 2  # tokens; a view whose object covers this many has half the say of a large one
MOST_VIEWS_COUNTED = 8  # training shows no more
MIN_SEPARATION = 1e-3  # of the object from its background, along the ridge direction
CONTRAST_GAIN = 5  # brings a difference of cosines to about unit scale
COSINE_CENTRE, COSINE_GAIN = 0.5, 4  # bring a cosine with a prototype there
SCENE_GAIN = 2  # and one between two pictures' class tokens
LOG_SEPARATION_SCALE = 2  # and the logarithm of the separation


@dataclass(frozen=True, kw_only=True)
class LiteConfig(ModelConfig):
    width: int = 48
    rounds: int = 3
    dropout: float = 0.2  # on the raw features that guide the outline
    kept_tokens: int = 48  # of the object; twice as many of the background
    ridge_penalty: float = 0.009  # against the covariance of unit tokens, for one view
    backbone_shape: tuple[int, int] | None = None  # channels and blocks, to shrink a random backbone


class PCNetLite(FewShotModel):
    config: LiteConfig
    backbone: Dino
    closeups = True
    concepts_per_pass = 32

    def __init__(self, config: LiteConfig, pretrained: bool = True) -> None:
        super().__init__()
        self.config = config
        self.backbone = Dino(config.backbone, config.size, pretrained, config.backbone_shape)
        self.mask_size = SUBCELLS * self.backbone.grid
        self.crop_size = self.backbone.crop_size
        self.max_cosine = MaxCosine()
        self.embed_cues = nn.Linear(2 * CUES, config.width)
        self.embed_traits = nn.Linear(TRAITS + 1, config.width)
        self.first = nn.Sequential(nn.ReLU(), nn.Linear(config.width, config.width))
        self.first_logit = nn.Linear(config.width, 1)
        self.rounds = nn.ModuleList(Refinement(config.width) for _ in range(config.rounds))
        self.outliner = Outliner(self.backbone.channels, config.width, config.dropout)
        self.gate = PresenceGate(3 * (CUES + 1) + TRAITS + 1 + BLOCKS)

    def support(self, features: Tensors, masks: Tensor) -> Tensors:
        tokens = features["tokens"].transpose(1, 2).flatten(2, 3).float()  # [N, L, V * T, D]
        shares = functional.avg_pool2d(masks.flatten(1, 2), SUBCELLS).flatten(2).unflatten(1, (-1, 2))
        inside, outside = (shares * shares).unbind(2)  # [N, V, T]; squared to favour unmixed tokens
        # Views count alike, but for one whose object covers only a token or two.
        inside = inside / (inside.sum(2, keepdim=True) + VIEW_PRIOR)
        view_weights = inside.sum(2) / inside.sum((1, 2))[:, None].clamp_min(TINY)  # [N, V]
        views = 1 / (view_weights * view_weights).sum(1).clamp_min(TINY)  # [N], their effective number
        inside, outside = inside.flatten(1), outside.flatten(1)

        with torch.autocast(tokens.device.type, enabled=False):
            means = weighted_mean(tokens, torch.stack([inside, outside], dim=1)[:, None])  # [N, L, 2, D]
            difference = means[:, :, :1] - means[:, :, 1:]
            penalty = self.config.ridge_penalty * views.rsqrt()[:, None, None, None]
            ridge = ridge_direction(tokens, shares.sum(2).flatten(1)[:, None, None], difference, penalty)
            # Scaled so that the shots' own background scores 0 and their object 1.
            separation = (ridge * difference).sum(3, keepdim=True) + MIN_SEPARATION
            ridge = ridge / separation
        prototypes = l2_normalize(means)
        kept, row = self.config.kept_tokens, self.backbone.grid
        sides = (inside, kept), (outside, 2 * kept)
        bank = torch.cat([summarise(tokens[:, -1], weights, count, row) for weights, count in sides], dim=1)
        traits = [
            _signed((prototypes[:, :, 0] * prototypes[:, :, 1]).sum(2)),  # how like its background it is
            _signed((means[:, :, 0] * means[:, :, 0]).sum(2)),  # how uniform it is
            separation.flatten(1).log() / LOG_SEPARATION_SCALE - 1,
            views.clamp(max=MOST_VIEWS_COUNTED).log()[:, None],
        ]
        return {
            "probes": torch.cat([ridge, prototypes], dim=2),  # [N, L, 3, D]
            "ridge_offset": (ridge * means[:, :, 1:]).sum(3)[..., 0],  # [N, L]
            "bank": bank.unflatten(1, (3, kept)),  # one group of the object, two of the background
            "summary": l2_normalize((view_weights[..., None] * features["summary"]).sum(1)),  # [N, D]
            "traits": torch.cat(traits, dim=1),
            "colours": object_colours(features["picture"].float(), masks[:, :, 0]),
        }

    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        tokens, grid = features["tokens"], features["picture"].shape[-1] // SUBCELLS  # [1 or N, L, T, D]
        cues = self.cues(tokens, concept)  # [N, T, CUES]
        scene_match = (features["summary"] * concept["summary"]).sum(1, keepdim=True)
        traits = torch.cat([concept["traits"], SCENE_GAIN * scene_match], dim=1)
        hidden = self.embed_cues(torch.cat([cues, _signed(rescale(cues, 1))], dim=2))
        hidden = self.first(hidden + self.embed_traits(traits)[:, None]).float()  # [N, T, width]
        logits = [self.first_logit(hidden)[..., 0].float()]
        affinities = self.affinities(tokens)
        for refine in self.rounds:
            hidden, refined = refine(hidden, logits[-1], tokens, affinities, grid)
            logits.append(refined)

        marked = l2_normalize(weighted_mean(tokens, logits[-1].detach().sigmoid().square()[:, None, None]))
        match = (marked[:, :, 0] * concept["probes"][:, :, 1]).sum(2)  # [N, L]
        evidence = torch.cat([mask_evidence(logits[-1], cues), traits, match], dim=1)
        return {
            "logits": self.outliner(features, hidden, logits[-1], concept["colours"]),
            "round_logits": torch.stack(logits, dim=1).unflatten(2, (grid, -1)),
            "hidden": hidden,
            "evidence": evidence,
            "score": self.gate(evidence),
        }

    def describe(self, features: Tensors, mask: Tensor) -> Tensor:
        shares = functional.avg_pool2d(mask[None], SUBCELLS).flatten(1)  # [1, T]
        pooled = weighted_mean(features["tokens"][:, -1], shares)[:, 0]  # [1, D]
        return torch.cat([features["summary"], l2_normalize(pooled)])

    def cues(self, tokens: Tensor, concept: Tensors) -> Tensor:
        """How each token matches each concept, at about unit scale: [N, T, CUES]."""
        ridge, inside, outside = (concept["probes"] @ tokens.transpose(2, 3)).float().unbind(2)  # [N, L, T]
        best = self.max_cosine(tokens[:, -1], concept["bank"])  # [N, 3, T]
        inside = torch.cat([inside, best[:, :1]], dim=1)
        outside = torch.cat([outside, best[:, 1:].amax(1, keepdim=True)], dim=1)
        summary = concept["summary"][:, None] @ tokens[:, -1].transpose(1, 2)
        ridge = ridge - concept["ridge_offset"][..., None]
        cues = [2 * _signed(ridge) + 1, *_cosine_cues(inside, outside), CONTRAST_GAIN * summary.float()]
        return torch.cat(cues, dim=1).transpose(1, 2)

    def affinities(self, tokens: Tensor) -> list[Tensor]:
        """Each token's weights over the frame's tokens, [1 or N, T, T], for each of AFFINITIES."""
        cosines = {block: tokens[:, block] @ tokens[:, block].transpose(1, 2) for block in dict(AFFINITIES)}
        return [(sharpness * cosines[block]).softmax(2) for block, sharpness in AFFINITIES]


class Refinement(nn.Module):
    """One round in which tokens gather from their neighbours, their look-alikes and the current mask."""

    SPREAD = 16  # channels that travel along the affinities

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.message = nn.Linear(width, self.SPREAD - 1)
        self.context = nn.Linear(2 * width + 1, 2 * width)
        self.mix = nn.Linear(2 * width + len(AFFINITIES) * self.SPREAD + 3 * BLOCKS, 2 * width)
        self.update = nn.Linear(2 * width, width)
        self.logit = nn.Linear(width, 1)

    def forward(
        self, hidden: Tensor, logits: Tensor, tokens: Tensor, affinities: list[Tensor], grid: int
    ) -> tuple[Tensor, Tensor]:
        """hidden: [N, T, width]. logits: [N, T]. Returns both, refined."""
        state, probability = self.norm(hidden), logits.sigmoid()
        sides = torch.stack([probability, 1 - probability], dim=1).detach().square()  # [N, 2, T]
        local = as_tokens(self.local(as_maps(state, grid)))
        message = torch.cat([self.message(state), 2 * _signed(probability[..., None])], dim=2)
        gathered = [
            state,
            local,
            *(affinity @ message for affinity in affinities),
            self.self_support(tokens, sides),
        ]
        context = torch.cat([weighted_mean(state, sides).flatten(1), probability.mean(1, keepdim=True)], dim=1)
        mixed = self.mix(torch.cat(gathered, dim=2)) + self.context(context)[:, None]
        hidden = hidden + self.update(mixed.relu())
        return hidden, logits + self.logit(hidden)[..., 0]

    def self_support(self, tokens: Tensor, sides: Tensor) -> Tensor:
        """PCNet's self-support: cosines with prototypes pooled under the predicted mask. [N, T, 3L]."""
        prototypes = l2_normalize(weighted_mean(tokens, sides[:, None]))  # [N, L, 2, D]
        inside, outside = (prototypes @ tokens.transpose(2, 3)).float().unbind(2)
        return torch.cat(_cosine_cues(inside, outside), dim=1).transpose(1, 2)


def _signed(values: Tensor) -> Tensor:
    """From 0..1 to -1..1."""
    return 2 * values - 1


def _cosine_cues(inside: Tensor, outside: Tensor) -> list[Tensor]:
    """Cosines with the object and with the background, and their difference, each at about unit scale."""
    centred = [COSINE_GAIN * cosines - COSINE_GAIN * COSINE_CENTRE for cosines in (inside, outside)]
    return [*centred, CONTRAST_GAIN * (inside - outside)]
