"""PCNet and IPRNet on fold 0 of PASCAL-5i, with one shot, after a small share of the default schedule."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from matplotlib.figure import Figure
from torch import Tensor, nn

from benchmarks.baselines import PrototypeMatching
from benchmarks.common import IMAGES, WORK, data_option, exported, pictures_with_void
from benchmarks.records import record, results, trial_option
from fsseg import Segmenter
from fsseg.eval.episodes import draw_episodes, read_episodes
from fsseg.eval.metrics import mean_iou
from fsseg.eval.protocol import run_episodes, summarise
from fsseg.io.datasets import open_dataset
from fsseg.models.base import FewShotModel
from fsseg.models.checkpoint import Checkpoint
from fsseg.models.presets import preset_config
from fsseg.train.cache import CachedBackend
from fsseg.train.loop import StageRun
from fsseg.train.run import Settings, train

PRESETS = ("pcnet-r50", "iprnet-r50")
SIZE, SCHEDULE = 321, 0.03
SNAPSHOTS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # shares of the head's steps
TRIAL, TRIAL_EPISODES = {"size": 41, "steps": 1, "batch_size": 2}, 2
PERSON, PERSON_EPISODES = 15, 100
PUBLISHED = 67.8  # PCNet's, on this fold
preset_argument = click.argument("preset", type=click.Choice(PRESETS))
bf16_option = click.option("--bf16", is_flag=True, help="Train in bfloat16, where the processor has it.")


class Remembered(nn.Module):
    """One trained base learner for several heads. Its inputs are cached, so each of its answers is needed once."""

    def __init__(self, base_learner: nn.Module) -> None:
        super().__init__()
        self.base_learner, self.answers = base_learner, {}

    def forward(self, deep: Tensor) -> Tensor:
        key = deep[:, :16].numpy().tobytes()
        if key not in self.answers:
            self.answers[key] = self.base_learner(deep)
        return self.answers[key]


def score(segmenter: Segmenter, data: Path, trial: bool, person: bool = False) -> dict[str, Any]:
    voc = open_dataset(data / "voc", "val")
    if person:
        episodes = draw_episodes(voc, [PERSON], PERSON_EPISODES, shots=1, seed=0)
    else:
        episodes = read_episodes(data / "voc" / "episodes" / "fold0.csv", voc)
    present = [replace(episode, absent=None) for episode in episodes[: TRIAL_EPISODES if trial else None]]
    outcomes, with_void = list(run_episodes(segmenter, voc, present, shots=1)), pictures_with_void(data)
    summary = summarise(outcomes, voc)
    figures = {key: summary[key] for key in ("miou", "fb_iou", "classes")}
    if overlaps := [item.overlap for item in outcomes if item.episode.query in with_void]:
        figures["with void"] = {"episodes": len(overlaps), "miou": round(mean_iou(overlaps), 2)}
    return figures


def checkpoint_path(name: str, trial: bool) -> Path:
    return WORK / f"papers{'-trial' * trial}" / f"{name}.pth"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_option
@preset_argument
@bf16_option
@trial_option
def run(data: Path, preset: str, bf16: bool, trial: bool) -> None:
    """Train, and keep the head at several steps on the way. Run it again to resume."""

    def snapshot(model: FewShotModel, stage_run: StageRun) -> None:
        stage, done = stage_run.stage, stage_run.done
        if stage.name == "head" and done in (math.ceil(share * stage.steps) for share in SNAPSHOTS):
            Checkpoint.of(model).save(checkpoint_path(f"{preset}-step-{done}", trial))

    settings = Settings(data / "voc", preset, 0, SIZE, bf16=bf16, schedule=SCHEDULE)
    train(replace(settings, **TRIAL) if trial else settings, checkpoint_path(preset, trial), watch=snapshot)


@main.command()
@data_option
@preset_argument
@trial_option
def curve(data: Path, preset: str, trial: bool) -> None:
    """Score the heads that `run` kept. No score chooses anything."""
    pattern, scores, base_learner = checkpoint_path(f"{preset}-step-*", trial), {}, None
    for path in pattern.parent.glob(pattern.name):
        model = Checkpoint.load(path).build()
        if hasattr(model, "base_learner"):
            model.base_learner = base_learner = base_learner or Remembered(model.base_learner)
        scores[int(path.stem.rpartition("-")[2])] = score(Segmenter(CachedBackend(model)), data, trial)["miou"]
    record("papers", f"{preset}, by steps", dict(sorted(scores.items())), trial)


@main.command()
@data_option
@preset_argument
@click.option("--threads", default=2)
@trial_option
def bundle(data: Path, preset: str, threads: int, trial: bool) -> None:
    """Score what `run` trained through its bundle, on the fold and on person, which is a base class."""
    with Segmenter(exported(checkpoint_path(preset, trial)).folder, "cpu", threads) as segmenter:
        record("papers", f"{preset}, bundle", score(segmenter, data, trial), trial)
        record("papers", f"{preset}, person", score(segmenter, data, trial, person=True)["miou"], trial)


@main.command()
@data_option
@trial_option
def untrained(data: Path, trial: bool) -> None:
    """Score prototype matching on the features that both models match by."""
    config = preset_config("iprnet-r50", size=TRIAL["size"] if trial else SIZE)
    segmenter = Segmenter(CachedBackend(PrototypeMatching(config)))
    record("papers", "untrained", score(segmenter, data, trial), trial)
    record("papers", "untrained, person", score(segmenter, data, trial, person=True)["miou"], trial)


@main.command()
def plot() -> None:
    """Draw the recorded scores against steps."""
    figures, figure = results("papers"), Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for preset in PRESETS:
        if scores := figures.get(f"{preset}, by steps"):
            axes.plot([int(step) for step in scores], list(scores.values()), marker="o", label=preset)
    axes.axhline(PUBLISHED, color="grey", linestyle="--", label="PCNet, as published")
    axes.axhline(figures["untrained"]["miou"], color="grey", linestyle=":", label="untrained matching")
    axes.set(xlabel="steps of the head", ylabel="mIoU, fold 0, one shot")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend()
    figure.savefig(IMAGES / "papers.png", dpi=110)


if __name__ == "__main__":
    main()
