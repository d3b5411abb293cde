"""The one training loop."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import distributed, nn

from fsseg.models.base import FewShotModel, Tensors
from fsseg.train.cache import DerivedFeatures
from fsseg.train.episodes import EpisodeSource
from fsseg.train.feed import StepEpisodes
from fsseg.train.stage import Batch, Stage

MAX_GRADIENT_NORM = 5.0
POLY_POWER = 0.9


class StageLoss(nn.Module):
    """DistributedDataParallel only follows what runs inside `forward`."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.learning = nn.ModuleList(stage.modules)
        self.losses = stage.losses

    def forward(self, batch: Batch) -> Tensors:
        return self.losses(batch)


class StageRun:
    def __init__(self, model: FewShotModel, stage: Stage, autocast: torch.dtype | None) -> None:
        self.stage, self.autocast, self.device = stage, autocast, model.backbone.mean.device
        model.train().requires_grad_(False)
        for child in model.children():
            child.train(child in stage.modules).requires_grad_(child in stage.modules)
        self.loss: nn.Module = StageLoss(stage)
        if distributed.is_initialized():
            self.loss = nn.parallel.DistributedDataParallel(self.loss, find_unused_parameters=True)
        self.optimizer = stage.optimizer()
        self.scaler = torch.GradScaler(self.device.type, enabled=autocast is torch.float16)
        self.done = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "done": self.done,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.done = state["done"]
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])

    def steps(self, source: EpisodeSource, seed: tuple[int, ...], workers: int = 0) -> Iterator[dict[str, float]]:
        """Run the steps that are left, and yield each one's losses."""
        derived = DerivedFeatures(self.stage.derive) if self.stage.derive and not source.augments else None
        for step_seed, episodes in StepEpisodes(source, self.stage, seed).starting_at(self.done, workers):
            torch.manual_seed(step_seed)
            batch = source.batch(episodes)
            if derived:
                batch.query.update(derived.of([episode.query.source for episode in episodes], batch.query))
            losses = self._step(batch)
            self.done += 1
            yield losses

    def _step(self, batch: Batch) -> dict[str, float]:
        with torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None):
            terms = self.loss(batch)
        values = torch.stack([term.float() for term in terms.values()])
        shared = values.detach().clone()
        if distributed.is_initialized():
            distributed.all_reduce(shared)  # so that every process stops together
            shared /= distributed.get_world_size()
        if not shared.isfinite().all():
            raise FloatingPointError(f"The loss is not finite at step {self.done + 1} of the {self.stage.name}")
        warmth = min(1, (self.done + 1) / (min(self.stage.warmup, self.stage.steps // 10) + 1))
        for group in self.optimizer.param_groups:
            group["lr"] = self.optimizer.defaults["lr"] * warmth * (1 - self.done / self.stage.steps) ** POLY_POWER
        self.optimizer.zero_grad()
        self.scaler.scale(values.sum()).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.loss.parameters(), MAX_GRADIENT_NORM)
        if not norm.isfinite() and not self.scaler.is_enabled():  # the scaler skips such a step itself
            raise FloatingPointError(f"The gradient is not finite at step {self.done + 1} of the {self.stage.name}")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return dict(zip(terms, shared.tolist(), strict=True))
