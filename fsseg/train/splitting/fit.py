"""The splitter's loss and training loop: grow an object from each of some seed cells, and compare it with the truth."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fsseg.geometry import instances
from fsseg.geometry.resize import resize_labels
from fsseg.models.backbones import Dino
from fsseg.models.base import Tensors
from fsseg.models.splitter import Splitter
from fsseg.train.cache import Entry, FeatureCache
from fsseg.train.splitting.scenes import Scene

log = logging.getLogger("fsseg")
Example = tuple[Entry, np.ndarray]  # a scene's features, and its ids at twice the embeddings' side

SEEDS = 32  # in each scene
SEED_POWER = 0.3  # an object gets seeds as its area to this power, so that small ones count
BACKGROUND_WEIGHT = 0.25  # a concept's mask has mostly ruled the background out; a click has not
CELLS_PER_STEP = 8 * 48**2
RATE, FURTHER_RATE = 3e-3, 5e-4


def cache_scenes(scenes: Iterable[Scene], cache: FeatureCache) -> list[Example]:
    examples = []
    for scene in scenes:
        ids = resize_labels(scene.ids, 2 * instances.CELLS_PER_TOKEN * len(scene.ids) // Dino.PATCH)
        if ids.any():
            examples.append((cache.store(scene.pixels), ids))
    return examples


def fit_splitter(
    examples: list[Example], cache: FeatureCache, steps: int, bf16: bool = False, start: Splitter | None = None
) -> Splitter:
    """Train a new splitter, or `start` further. The sizes of scene take turns, the larger twice as often."""
    torch.manual_seed(0)
    sides = sorted({len(ids) for _, ids in examples})
    by_size = [[example for example in examples if len(example[1]) == side] for side in (*sides, sides[-1])]
    tokens = cache.load([examples[0][0]])["tokens"]
    splitter = (start or Splitter(tokens.shape[1] * tokens.shape[3])).to(tokens.device).train()
    rate = FURTHER_RATE if start else RATE
    optimizer = torch.optim.AdamW(splitter.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 60, 1.5 * (1 - step / steps), 1)
    )
    history = []
    for step in range(steps):
        rng, group = np.random.default_rng(step), by_size[step % len(by_size)]
        count = max(1, 4 * CELLS_PER_STEP // group[0][1].size)
        entries, ids = zip(*(group[index] for index in rng.integers(len(group), size=count)), strict=True)
        features = cache.load(entries)
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=bf16):
            embeddings = splitter(features["tokens"], features["picture"])
        terms = splitter_losses(embeddings, torch.from_numpy(np.stack(ids)).to(tokens.device))
        optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(splitter.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        history.append([term.item() for term in terms.values()])
        if (step + 1) % 150 == 0:
            log.info(
                "step %d: %s", step + 1, dict(zip(terms, np.mean(history[-150:], 0).round(3).tolist(), strict=True))
            )
    return splitter.eval()


def splitter_losses(embeddings: Tensor, ids: Tensor) -> Tensors:
    """embeddings: [B, CHANNELS, E, E]. ids: [B, 2E, 2E], with 0 for background."""
    side = embeddings.shape[-1]
    quarters = functional.pixel_unshuffle(ids[:, None], 2).flatten(2).long()  # [B, 4, P]: each cell's ids
    flat = quarters.flatten(1)
    areas = torch.zeros(len(ids), 256, device=ids.device).scatter_add(1, flat, torch.ones_like(flat).float())
    chosen = torch.multinomial((flat > 0) * areas.gather(1, flat) ** (SEED_POWER - 1), SEEDS, replacement=True)
    inside = (quarters[:, None] == flat.gather(1, chosen)[..., None, None]).sum(2) / 4  # [B, K, P]
    labelled = (quarters > 0).float().mean(1, keepdim=True)
    outside = labelled - inside + BACKGROUND_WEIGHT * (1 - labelled)

    cells = embeddings.flatten(2).mT  # [B, P, CHANNELS]
    places = torch.from_numpy(instances.places(side)).to(cells.device)
    points = torch.cat([cells[..., instances.OFFSET] + places, cells[..., instances.IDENTITY]], dim=2)
    rows, at = torch.arange(len(ids), device=ids.device)[:, None], chosen % side**2
    seeds, seed_points = cells[rows, at], points[rows, at]
    sharpness = (-2 * seeds[..., instances.LOG_SPREAD].clamp(*instances.LOG_SPREAD_RANGE)).exp()
    scales = functional.pad(sharpness, (0, points.shape[2] - 2), value=1.0)
    logits = instances.affinities(seed_points, scales, points)

    probability, area = logits.sigmoid(), inside.sum(2)
    soft_iou = (probability * inside).sum(2) / (area + (probability * outside).sum(2))
    # Over the object's own area, so that a small object's few cells are not lost among the frame's.
    entropy = (inside * functional.softplus(-logits) + outside * functional.softplus(logits)).sum(2) / (area + 8)
    marked = logits.detach() > 0
    iou = (marked * inside).sum(2) / (area + (marked * outside).sum(2))
    miss = (
        (seed_points[..., :2] - inside @ places / area[..., None])
        * instances.OFFSET_UNIT
        / (area.sqrt() + 1)[..., None]
    )
    return {
        "mask": 1 - soft_iou.mean(),
        "entropy": entropy.log1p().mean(),
        "centre": 0.5 * miss.abs().mean(),
        "quality": 0.5 * functional.binary_cross_entropy_with_logits(seeds[..., instances.QUALITY], iou),
    }
