"""A whole training run: its stages, its progress on disk, and the checkpoint at its end."""

import copy
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from torch import distributed

from fsseg.errors import FssegError
from fsseg.io.datasets import Dataset, open_dataset
from fsseg.models.base import FewShotModel
from fsseg.models.blocks import copy_what_fits
from fsseg.models.checkpoint import Checkpoint
from fsseg.models.presets import PRESETS, build_model, preset_config, without_modules
from fsseg.train.cache import default_cache_folder
from fsseg.train.episodes import EpisodeSource, trainable_classes
from fsseg.train.finetuning import SetAside
from fsseg.train.log import write_log
from fsseg.train.loop import StageRun
from fsseg.train.presence import fit_presence
from fsseg.train.recipes import Recipe, recipe_for
from fsseg.train.stage import Stage

log = logging.getLogger("fsseg")
SAVE_SECONDS = 60.0
Watcher = Callable[[FewShotModel, StageRun], None]  # called after each step


@dataclass(frozen=True)
class Settings:
    """All that decides a run's weights. None means the preset's own value."""

    data: Path
    preset: str | None = None  # by default that of `init`, or pcnet-lite
    fold: int | None = None
    size: int | None = None
    steps: int | None = None  # of each stage
    batch_size: int | None = None
    shots: int | None = None
    even_classes: bool = False  # in place of the papers' episodes, which follow each class's share of the pictures
    without: tuple[str, ...] = ()
    init: Path | None = None
    set_aside: float = 0.25  # the share of the pictures that judge a fine-tuning, and are not trained on
    random_backbone: bool = False
    cache: bool | None = None
    bf16: bool = False  # on a CPU; CUDA always trains in mixed precision
    seed: int = 0
    schedule: float = 1.0  # times each stage's steps


def train(settings: Settings, out: Path, threads: int | None = None, watch: Watcher | None = None) -> Checkpoint:
    """Train, and write the checkpoint to `out`. The same call takes up a run that was broken off."""
    if out.is_dir():
        raise FssegError(f"{out} is a folder. Name the checkpoint's file, such as pcnet.pth.")
    if threads:
        torch.set_num_threads(threads)
    dataset = open_dataset(settings.data, "train")
    log.info("%s", dataset.summary)
    if settings.fold is not None:
        dataset = dataset.without(dataset.fold_classes(settings.fold))
    trainable_classes(dataset)  # refuse before a backbone is downloaded
    with _processes() as (device, leader), _denormals_flushed():
        torch.manual_seed(settings.seed)
        start = _starting_model(settings, device)
        model = _initial_model(settings, dataset, start).to(device)
        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[loss]}"),
            console=Console(stderr=True),
            disable=not leader,
        ) as progress:
            return _Run(model, dataset, settings, out, progress, leader).finish(start, watch)


class _Run:
    def __init__(
        self,
        model: FewShotModel,
        dataset: Dataset,
        settings: Settings,
        out: Path,
        progress: Progress,
        leader: bool,
    ) -> None:
        self.model, self.settings, self.out, self.progress, self.leader = (
            model,
            settings,
            out,
            progress,
            leader,
        )
        self.aside = _set_aside(dataset, settings)
        dataset = self.aside.training if self.aside else dataset
        self.recipe = recipe_for(model, dataset)
        self.autocast = _mixed_precision(model.backbone.mean.device, settings.bf16)
        cached = self.recipe.cache if settings.cache is None else settings.cache
        cache = default_cache_folder() if cached else None
        even = self.recipe.even_classes or settings.even_classes
        self.source = EpisodeSource(
            model, dataset, cache, self.autocast, self.recipe.invented, self.recipe.distracted, even
        )
        # The name stands for the settings, the data and the first weights, so no run resumes another.
        pictures = [(picture.name, picture.areas) for picture in dataset.pictures]
        identity = json.dumps([asdict(settings), pictures, Checkpoint.of(model).fingerprint], default=str)
        self.partial = out.with_name(f"{out.stem}.{hashlib.sha256(identity.encode()).hexdigest()[:8]}.partial.pth")
        self.history: list[dict[str, Any]] = []
        self.saved_at = -SAVE_SECONDS  # the first step saves, which shows early that `out` can be written

    def finish(self, start: FewShotModel | None, watch: Watcher | None) -> Checkpoint:
        """`start` is the model that is being fine-tuned, as it was."""
        settings, resumed = self.settings, self._resume()
        stages = adjusted_stages(self.recipe, settings)
        for number, stage in list(enumerate(stages))[resumed.get("stage", 0) :]:
            run = StageRun(self.model, stage, self.autocast)
            if number == resumed.get("stage"):
                run.load_state_dict(resumed["run"])
            self._run_stage(run, number, watch)
        kept, head = self.model, stages[-1]
        if self.leader and start and self.aside:
            kept = self.aside.choose(start, self._candidates(start, head), self.source.cache)
        elif self.leader:
            self._fit_presence(kept, head)
        plain = {name: value for name, value in asdict(settings).items() if name not in ("data", "init")}
        checkpoint = Checkpoint.of(kept, {"settings": plain})
        if self.leader:
            checkpoint.save(self.out)
            write_log(self.history, self.out)
            self.partial.unlink(missing_ok=True)
            log.info("Wrote %s", self.out)
        return checkpoint

    def _resume(self) -> dict[str, Any]:
        # Only the first process's machine has the file.
        found = [Checkpoint.load(self.partial) if self.leader and self.partial.exists() else None]
        if distributed.is_initialized():
            distributed.broadcast_object_list(found)
        if found[0] is None:
            return {}
        log.info("Resuming from %s", self.partial)
        found[0].restore(self.model)
        self.history = json.loads(found[0].training["history"])
        return found[0].training

    def _run_stage(self, run: StageRun, number: int, watch: Watcher | None) -> None:
        name = run.stage.name
        # A GPU leaves the CPU's threads free to prepare its pictures.
        workers = torch.get_num_threads() if run.device.type == "cuda" else 0
        task = self.progress.add_task(name, total=run.stage.steps, completed=run.done, loss="")
        try:
            for losses in run.steps(self.source, (self.settings.seed, number), workers):
                self.history.append({"stage": name, "step": run.done, **losses})
                self.progress.update(task, completed=run.done, loss=f"loss {sum(losses.values()):.3f}")
                if watch:
                    watch(self.model, run)
                if run.done == run.stage.steps or monotonic() - self.saved_at > SAVE_SECONDS:
                    self._save_progress(run, number)
        except FloatingPointError as error:
            kept = f" The last good checkpoint is {self.partial}." if self.partial.exists() else ""
            raise FssegError(f"{error}, so training stopped.{kept}") from error

    def _save_progress(self, run: StageRun, number: int) -> None:
        if self.leader:
            state = {"stage": number, "run": run.state_dict(), "history": json.dumps(self.history)}
            Checkpoint.of(self.model, state).save(self.partial)
            write_log(self.history, self.out)
        self.saved_at = monotonic()

    def _candidates(self, start: FewShotModel, head: Stage) -> Iterator[tuple[str, FewShotModel]]:
        """What a fine-tuning can end with, the most changed first."""
        for name, model in (("the new head", self.model), ("the starting head", start)):
            gate = copy.deepcopy(model.gate.state_dict())
            self._fit_presence(model, head)
            yield f"{name} with a new gate", model
            model.gate.load_state_dict(gate)
            if model is not start:
                yield f"{name} with the starting gate", model

    def _fit_presence(self, model: FewShotModel, head: Stage) -> None:
        episodes = min(self.recipe.presence_episodes, head.steps * head.batch_size)
        task = self.progress.add_task("presence", total=episodes, loss="")
        seeds = self.progress.track(range(episodes), task_id=task)
        fit_presence(model, self.source, seeds, head.shots, self.autocast)


def _set_aside(dataset: Dataset, settings: Settings) -> SetAside | None:
    if settings.init is None or not settings.set_aside:
        return None
    aside = SetAside(dataset, settings.set_aside, settings.shots or 1)
    if not aside.episodes:
        log.warning("There are too few pictures to set any aside, so nothing will show whether fine-tuning helped.")
    return aside if aside.episodes else None


def adjusted_stages(recipe: Recipe, settings: Settings) -> list[Stage]:
    *earlier, head = recipe.stages
    if settings.shots:
        head = replace(head, shots=(settings.shots,))
    return [
        replace(
            stage,
            steps=max(1, round(settings.schedule * (settings.steps or stage.steps))),
            batch_size=settings.batch_size or stage.batch_size,
        )
        for stage in (*earlier, head)
    ]


def _starting_model(settings: Settings, device: torch.device) -> FewShotModel | None:
    if settings.init is None:
        return None
    start = Checkpoint.load(settings.init)
    if settings.preset not in (None, start.config.preset):
        raise FssegError(f"{settings.init} is a {start.config.preset} checkpoint, not {settings.preset}.")
    return start.build(settings.size).to(device)


def _initial_model(settings: Settings, dataset: Dataset, old: FewShotModel | None) -> FewShotModel:
    classes = tuple(sorted(dataset.classes))
    if old is None:
        config = preset_config(settings.preset or "pcnet-lite", classes=classes)
        coco_size = PRESETS[config.preset].coco_size if dataset.kind == "coco" else None
        config = replace(config, size=settings.size or coco_size or config.size)
        return build_model(without_modules(config, settings.without), not settings.random_backbone)
    model = build_model(
        without_modules(replace(old.config, classes=classes), settings.without), old.backbone.pretrained
    )
    # A layer's shape depends on the classes and on which modules are on. Those that changed start afresh.
    copy_what_fits(old, model)
    return model


def _mixed_precision(device: torch.device, bf16: bool) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if bf16 else None


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """They make a CPU crawl."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def _processes() -> Iterator[tuple[torch.device, bool]]:
    """Join the processes that `torchrun` started, if it did. Yields the device, and whether this is the first."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield device, True
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()
