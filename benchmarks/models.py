"""Each shipped model and size on the same episodes, pictures and frame: the table in docs/models.md."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from benchmarks.episodes import coco_episodes, pascal_episodes
from benchmarks.records import processor, record, trial_option
from fsseg import Segmenter
from fsseg.eval.objects import score_objects
from fsseg.eval.protocol import run_episodes, summarise
from fsseg.eval.speed import scene, segmenting
from fsseg.formats.bundle import Bundle
from fsseg.io.labels.sets import read_set
from fsseg.runtime.lessons import teach_set
from fsseg.weights import shipped_checkpoints

# PyTorch is imported late throughout, since the timed processes import this file, and it would count in their memory.

MODELS = ("pcnet-lite:336", "pcnet-lite:224", "pcnet-lite:448", "pcnet-base:448")
EPISODES = {"coco": coco_episodes, "pascal": pascal_episodes}
OBJECT_SETS = ("tools", "boards")
PARTS = (*EPISODES, *OBJECT_SETS, "time")
SHOTS, RUNS, TRIAL_COUNT = 5, 20, 2


def located(model: str) -> tuple[Path, int]:
    name, size = model.split(":")
    return shipped_checkpoints()[name], int(size)


def int8_bundle(model: str) -> Bundle:
    from benchmarks.common import exported

    checkpoint, size = located(model)
    return exported(checkpoint, "int8", size)


def score_masks(model: str, data: Path, part: str, count: int | None) -> dict[str, object]:
    """In FP32, on cached features."""
    from benchmarks.common import MaskSegmenter
    from fsseg.models.checkpoint import Checkpoint
    from fsseg.train.cache import CachedBackend

    (checkpoint, size), (dataset, episodes) = located(model), EPISODES[part](data)
    segmenter = MaskSegmenter(CachedBackend(Checkpoint.load(checkpoint).deploy(size)))
    return summarise(list(run_episodes(segmenter, dataset, episodes[:count], shots=1)), dataset)


def score_set(model: str, folder: Path, threads: int, count: int | None) -> dict[str, object]:
    """As `fsseg teach --data --max-shots 5` and `fsseg check` do it, in INT8."""
    with Segmenter(int8_bundle(model).folder, "cpu", threads) as segmenter:
        concepts = [lesson.concept for lesson in teach_set(segmenter, read_set(folder), 1 if count else SHOTS)]
        scored = read_set(folder, "val")
        figures = score_objects(segmenter, concepts, replace(scored, pictures=scored.pictures[:count]))
    return {key: figures[key] for key in ("pictures", "found", "missed", "false", "f1")}


def time_a_frame(models: tuple[str, ...], threads: int, runs: int) -> dict[str, object]:
    from benchmarks.speed import against_the_first

    contenders, (shot, frame) = {}, scene(int8_bundle(MODELS[0]))
    for model in models:
        with Segmenter(folder := int8_bundle(model).folder, "cpu", threads) as teacher:
            contenders[model] = partial(segmenting, folder, "cpu", threads, frame, [teacher.teach([shot])])
    return against_the_first(contenders, runs)


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, help="See docs/accuracy.md.")
@click.option("--model", "models", multiple=True, default=MODELS, metavar="NAME:SIZE", help="All four by default.")
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option("--threads", default=2)
@trial_option
def main(data: Path, models: tuple[str, ...], parts: tuple[str, ...], threads: int, trial: bool) -> None:
    count = TRIAL_COUNT if trial else None
    for part in parts or PARTS:
        if part == "time":
            record("models", f"time, {processor()}", time_a_frame(models, threads, count or RUNS), trial)
            continue
        for model in models:
            if part in EPISODES:
                figures = score_masks(model, data, part, count)
            else:
                figures = score_set(model, data / part, threads, count)
            record("models", f"{model}, {part}", figures, trial)


if __name__ == "__main__":
    main()
