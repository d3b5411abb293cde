"""Each model's stages: what learns, by which losses, and for how long."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsseg.io.datasets import Dataset
from fsseg.models.base import FewShotModel, Tensors
from fsseg.models.blocks import weighted_mean
from fsseg.models.iprnet import IPRNet
from fsseg.models.lite import PCNetLite
from fsseg.models.outline import SUBCELLS
from fsseg.models.pcnet import PCNet
from fsseg.models.presets import PRESETS
from fsseg.shot import IGNORE
from fsseg.train import losses
from fsseg.train.stage import Batch, Stage

LITE_PIXEL_WEIGHT = 3.0  # IoU alone would count a large wrong object little more than a small one
PCNET_ALPHA, PCNET_BETA = 50.0, 0.4  # Eq. 15
IPRNET_WEIGHTS = {"relation": 0.4, "scales": 0.2, "prediction": 0.4}  # Eq. 1
IPRNET_SIDE_WEIGHT, IPRNET_FINAL_WEIGHT = 0.15, 0.7  # Eq. 7


@dataclass(frozen=True)
class Recipe:
    stages: list[Stage]
    cache: bool  # whether it trains on cached features unless told otherwise
    invented: float = 0.0  # the share of episodes whose class is invented
    distracted: float = 0.0  # the share that have another object spliced in
    even_classes: bool = False  # whether rare classes are drawn as often as common ones
    presence_episodes: int = 300  # each is shown a frame with its class and one without


def recipe_for(model: FewShotModel, dataset: Dataset) -> Recipe:
    return RECIPES[PRESETS[model.config.preset].recipe](model, dataset)


def lite_losses(model: PCNetLite, batch: Batch) -> Tensors:
    return mask_losses(model.query(batch.query, model.support(batch.support, batch.support_masks)), batch)


def mask_losses(outputs: Tensors, batch: Batch) -> Tensors:
    """Cross-entropy and soft IoU for the outline, and for each round on the grid."""
    rounds = outputs["round_logits"]  # [N, rounds, G, G]
    on_grid = functional.avg_pool2d(batch.query_masks, SUBCELLS).repeat_interleave(rounds.shape[1], dim=0)
    pairs = {"outline": (outputs["logits"], batch.query_masks), "rounds": (rounds.flatten(0, 1), on_grid)}
    return {
        name: LITE_PIXEL_WEIGHT * losses.cross_entropy(*pair) + losses.soft_iou(*pair) for name, pair in pairs.items()
    }


def base_learner_losses(model: PCNet, batch: Batch) -> Tensors:
    """Eq. 8. Any class that is not a base class is background."""
    indices = torch.zeros(IGNORE + 1, dtype=torch.long, device=batch.classes.device)
    indices[list(model.config.classes)] = 1 + torch.arange(len(model.config.classes), device=indices.device)
    indices[IGNORE] = IGNORE
    logits = model.to_masks(model.base_learner(batch.query["deep"])).float()
    return {"base": functional.cross_entropy(logits, indices[batch.query_labels], ignore_index=IGNORE)}


def pcnet_losses(model: PCNet, batch: Batch) -> Tensors:
    """Eq. 15."""
    config, masks = model.config, batch.query_masks
    base_class = torch.searchsorted(torch.tensor(config.classes, device=masks.device), batch.classes)
    query = model.as_if_novel(batch.query, base_class) if config.base_learner else batch.query
    outputs = model.query(query, model.support(batch.support, batch.support_masks, base_class))
    terms = {"rough": _grid_loss(model, outputs["rough_logits"], masks)}
    if config.self_distillation:
        truth = weighted_mean(outputs["tokens"], model.to_grid(masks[:, :1]).flatten(2))[:, 0]
        shots = model.shot_prototypes(batch.support, batch.support_masks)
        terms["distillation"] = PCNET_ALPHA * losses.self_distillation(shots, truth)
    if config.base_learner:
        terms["background"] = _grid_loss(model, outputs["merged_logits"], masks)
    if config.self_support:
        terms["final"] = PCNET_BETA * _grid_loss(model, outputs["final_logits"], masks)
    return terms


def iprnet_losses(model: IPRNet, batch: Batch) -> Tensors:
    """Eq. 1 and 7."""
    masks = batch.query_masks
    outputs = model.query(batch.query, model.support(batch.support, batch.support_masks))
    scales = model.to_masks(outputs["scale_logits"]).float().unbind(1)
    terms = {
        "scales": torch.stack([losses.cross_entropy(logits, masks) for logits in scales]).mean(),
        "prediction": losses.cross_entropy(outputs["logits"], masks),
    }
    if model.config.respective_classifiers:
        sides = model.to_masks(outputs["side_logits"]).float()
        apart = sum(losses.one_sided_cross_entropy(sides[:, side], masks, side) for side in (0, 1))
        terms["prediction"] = IPRNET_FINAL_WEIGHT * terms["prediction"] + IPRNET_SIDE_WEIGHT * apart
    if model.config.relation_loss:
        labels = batch.support_labels[..., ::2, ::2].flatten(0, 1).flatten(1)
        terms["relation"] = losses.prototype_relation(model.view_tokens(batch.support).flatten(0, 1), labels)
    return {name: IPRNET_WEIGHTS[name] * term for name, term in terms.items()}


def _grid_loss(model: PCNet, logits: Tensor, masks: Tensor) -> Tensor:
    """The cross-entropy of [N, G, G] logits, at the masks' size."""
    return losses.cross_entropy(model.to_masks(logits).float(), masks)


def _lite(model: PCNetLite, dataset: Dataset) -> Recipe:
    head = _head(model)
    optimizer = partial(torch.optim.AdamW, _parameters(head), lr=4e-3, betas=(0.9, 0.98), weight_decay=0.05)
    stage = Stage("head", head, 2000, 4, optimizer, partial(lite_losses, model), (1,) * 7 + (2, 3, 5), warmup=50)
    return Recipe([stage], cache=True, invented=0.15, distracted=0.5, even_classes=True, presence_episodes=2000)


def _pcnet(model: PCNet, dataset: Dataset) -> Recipe:
    coco, rate = dataset.kind == "coco", 0.0025
    stages = []
    if model.config.base_learner:
        base, steps = [model.base_learner], _steps(dataset, epochs=20 if coco else 100, batch_size=12)
        optimizer = _sgd(_parameters(base), rate)
        stages.append(Stage("base learner", base, steps, 12, optimizer, partial(base_learner_losses, model), (0,)))
    head = [module for module in _head(model) if module is not getattr(model, "base_learner", None)]
    batch_size = 8 if coco else 4
    steps = _steps(dataset, epochs=50 if coco else 200, batch_size=batch_size)
    optimizer = _sgd(_parameters(head), 10 * rate)  # BAM trains all that is new at ten times the listed rate
    derive = model.base_features if model.config.base_learner else None
    stages.append(Stage("head", head, steps, batch_size, optimizer, partial(pcnet_losses, model), derive=derive))
    return Recipe(stages, cache=False)


def _iprnet(model: IPRNet, dataset: Dataset) -> Recipe:
    head, steps = _head(model), _steps(dataset, epochs=50 if dataset.kind == "coco" else 200, batch_size=32)
    return Recipe([Stage("head", head, steps, 32, _sgd(_parameters(head), 0.05), partial(iprnet_losses, model))], False)


RECIPES: dict[str, Callable[[Any, Dataset], Recipe]] = {"lite": _lite, "pcnet": _pcnet, "iprnet": _iprnet}


def _head(model: FewShotModel) -> list[nn.Module]:
    return [module for module in model.children() if module not in (model.backbone, model.gate)]


def _parameters(modules: Iterable[nn.Module]) -> list[Tensor]:
    return [parameter for module in modules for parameter in module.parameters()]


def _sgd(parameters: list[Tensor], rate: float) -> partial[torch.optim.SGD]:
    return partial(torch.optim.SGD, parameters, lr=rate, momentum=0.9, weight_decay=1e-4)


def _steps(dataset: Dataset, epochs: int, batch_size: int) -> int:
    return epochs * math.ceil(len(dataset.pictures) / batch_size)
