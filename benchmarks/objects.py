"""What objects cost in time and memory, beside the release: on `boards`, and on clips of large objects.

Concepts come from `fsseg teach --data SET --max-shots 5`, and all of a set's are asked for at once, in INT8.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from benchmarks.records import processor, record, trial_option
from fsseg import Concept, Segmenter
from fsseg.eval.timing import PAUSE, WARM_UP_RUNS, describe_times, peak_megabytes
from fsseg.io.classes import pictures_by_class
from fsseg.io.labels.sets import read_set
from fsseg.runtime.lessons import teach_set
from fsseg.shot import OBJECT
from fsseg.weights import DEFAULT_CHECKPOINT

if TYPE_CHECKING:
    from benchmarks.common import Release

PARTS = ("boards", "large")
LARGE = ("camel", "car-shadow", "goat")  # the clips whose objects are largest
SHOTS, TRIAL_SHOTS, TRIAL_PICTURES = 5, 1, 3
Teaching = Path | tuple[np.ndarray, np.ndarray]  # a set's folder, or a picture and its mask
opened = cache(Segmenter)
in_use: list[Concept] = []


def teach(model: tuple[Path, str, int], teaching: Teaching, shots: int) -> None:
    if isinstance(teaching, Path):
        in_use[:] = [lesson.concept for lesson in teach_set(opened(*model), read_set(teaching), shots)]
    else:
        in_use[:] = [opened(*model).teach([teaching])]


def teach_release(release: "Release", teaching: Teaching, shots: int) -> None:
    release.forget()
    if isinstance(teaching, Path):
        for name, pictures in pictures_by_class(read_set(teaching), shots).items():
            release.teach([(shot.image, shot.mask == OBJECT) for shot in (each.shot(name) for each in pictures)], name)
    else:
        release.teach([teaching])


def milliseconds(model: tuple[Path, str, int], image: np.ndarray) -> float:
    """From a frame to its objects and labels, as the release's are timed."""
    start = time.perf_counter()
    opened(*model).segment(image, in_use).labels  # noqa: B018 (they are drawn when they are first asked for)
    return 1000 * (time.perf_counter() - start)


def beside_the_release(
    model: tuple[Path, str, int], scenes: dict[str, tuple[Teaching, list[np.ndarray]]], shots: int
) -> dict[str, object]:
    """Each has a process of its own, which teaches from the same pictures, and they take each frame in turn."""
    from benchmarks.common import Release

    times: dict[str, list[tuple[float, float]]] = {name: [] for name in scenes}
    with Release("int8", model[2]) as release, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as today:
        for name, (teaching, images) in scenes.items():
            teach_release(release, teaching, shots)
            today.submit(teach, model, teaching, shots).result()
            for image in images[:1] * WARM_UP_RUNS + images:
                time.sleep(PAUSE)
                own = today.submit(milliseconds, model, image).result()
                time.sleep(PAUSE)
                times[name].append((own, release.segment(image)[1]))
        peaks = today.submit(peak_megabytes).result(), release.peak_megabytes()
    by_scene = {name: np.array(own[WARM_UP_RUNS:]) for name, own in times.items()}  # each [frames, 2]
    overall = np.concatenate(list(by_scene.values()))
    figures = {
        name: describe_times(own) | {"peak_mb": round(peak or 0)}
        for name, own, peak in zip(("today", "release"), overall.T, peaks, strict=True)
    }
    ratios = {name: round(np.divide(*own.mean(0)), 2) for name, own in {"all": overall, **by_scene}.items()}
    return {**figures, "time_ratios": ratios}


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, help="Holds boards/ and clips/.")
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option("--threads", default=2)
@trial_option
def main(data: Path, parts: tuple[str, ...], threads: int, trial: bool) -> None:
    # Here, since the timed process imports this module, and PyTorch would count in its memory.
    from benchmarks.clips import Clip
    from benchmarks.common import exported

    model = exported(DEFAULT_CHECKPOINT, "int8").folder, "cpu", threads
    shots, count = (TRIAL_SHOTS, TRIAL_PICTURES) if trial else (SHOTS, None)
    for part in parts or PARTS:
        if part == "large":
            clips = [Clip.read(data / "clips" / f"{name}.mp4", count) for name in LARGE]
            scenes = {
                clip.name: ((clip.frames[0].image, clip.masks[0] > 0), [frame.image for frame in clip.frames])
                for clip in clips
            }
        else:
            pictures = read_set(data / part, "val").pictures[:count]
            scenes = {part: (data / part, [picture.read()[0] for picture in pictures])}
        record("objects", f"{part}, {processor()}", beside_the_release(model, scenes, shots), trial)


if __name__ == "__main__":
    main()
