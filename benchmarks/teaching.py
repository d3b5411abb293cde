"""What a box and a click achieve beside a mask, and what a counter-example corrects.

It uses the default checkpoint in INT8, on COCO's classes that VOC lacks, so none of them was trained on.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from benchmarks.clips import Clip
from benchmarks.common import MaskSegmenter, data_option, exported
from benchmarks.episodes import novel_classes
from benchmarks.records import record
from fsseg import Concept, Segmenter
from fsseg.eval.episodes import draw_episodes
from fsseg.eval.metrics import Overlap, mean_iou
from fsseg.geometry.boxes import window
from fsseg.geometry.regions import Region, find_regions
from fsseg.io.datasets import Dataset, open_dataset
from fsseg.runtime.backends.choice import open_backend
from fsseg.shot import OBJECT, Shot
from fsseg.weights import DEFAULT_CHECKPOINT

EPISODES, SEARCHED = 100, 10
MARKS = ("mask", "box", "click", "filled box")
HIGHWAY_SHOT, HIGHWAY_STRIDE = 130, 10  # frames


def second_look(image: np.ndarray) -> np.ndarray:
    """The same scene as a moving camera might see it next: mirrored, and a little closer."""
    height, width = image.shape[:2]
    return image[height // 20 : -height // 20, -width // 20 : width // 20 : -1]


def marked(segmenter: Segmenter, shot: Shot, regions: list[Region]) -> list[Concept]:
    """A concept for each of MARKS."""
    bare, filled = Shot(shot.image, np.zeros_like(shot.mask)), np.zeros_like(shot.mask)
    for region in regions:
        filled[window(region.box)] = OBJECT
    boxed = segmenter.outline(replace(bare, boxes=tuple(region.box for region in regions)))
    clicked = segmenter.outline(replace(bare, points=tuple(region.pick for region in regions)))
    return [segmenter.teach([each]) for each in (shot, boxed, clicked, Shot(shot.image, filled))]


def on_highway(segmenter: Segmenter, clip: Clip) -> dict[str, float]:
    """IoU on a traffic camera, taught from all the vehicles of one frame."""
    shot = Shot(clip.frames[HIGHWAY_SHOT].image, clip.masks[HIGHWAY_SHOT])
    concepts = marked(segmenter, shot, find_regions(shot.mask == OBJECT))
    scored = list(zip(clip.frames, clip.masks, strict=True))[HIGHWAY_STRIDE // 2 :: HIGHWAY_STRIDE]
    return {
        name: round(
            mean_iou(Overlap.of(0, segmenter.segment(frame.image, own).labels > 0, truth) for frame, truth in scored), 1
        )
        for name, own in zip(MARKS, concepts, strict=True)
    }


def episodes(coco: Dataset, count: int) -> Iterator[tuple[int, Shot, Shot]]:
    """Each one's class, shot and query."""
    pictures = {picture.name: picture for picture in coco.pictures}
    novel = novel_classes(coco)
    for episode in draw_episodes(coco, novel, count, shots=1, seed=0):
        shot, query = (pictures[name].shot(episode.class_id) for name in (episode.supports[0], episode.query))
        if (shot.mask == OBJECT).any():
            yield episode.class_id, shot, query


def overlap(segmenter: Segmenter, concept: Concept, class_id: int, query: Shot) -> Overlap:
    return Overlap.of(class_id, segmenter.segment(query.image, concept, threshold=0).labels > 0, query.mask)


def with_marks(segmenter: Segmenter, coco: Dataset) -> dict[str, float]:
    """A user marks one object, the largest."""
    rows = []
    for class_id, shot, query in episodes(coco, EPISODES):
        concepts = marked(segmenter, shot, find_regions(shot.mask == OBJECT)[:1])
        rows.append([overlap(segmenter, concept, class_id, query) for concept in concepts])
    scores = (round(mean_iou(own), 1) for own in zip(*rows, strict=True))
    return {"episodes": len(rows), **dict(zip(MARKS, scores, strict=True))}


def with_counters(segmenter: Segmenter, coco: Dataset) -> dict[str, object]:
    """The counter-example is the first picture without the class in which the concept is wrongly found."""
    rows, alarms = [], []
    for class_id, shot, query in episodes(coco, EPISODES // 2):
        before = segmenter.teach([shot])
        others = (picture.read()[0] for picture in coco.pictures[:SEARCHED] if class_id not in picture.areas)
        wrong = next((image for image in others if segmenter.segment(image, before).objects), None)
        if wrong is not None:
            concepts, images = (
                (before, segmenter.teach([shot], counters=[wrong])),
                (wrong, second_look(wrong), query.image),
            )
            rows.append([overlap(segmenter, concept, class_id, query) for concept in concepts])
            alarms.append([[bool(segmenter.segment(image, each).objects) for each in concepts] for image in images])
    names = "found in the counter-example", "found in a second look at it", "present found"
    rates = dict(zip(names, (100 * np.mean(alarms, axis=0)).round(1).tolist(), strict=True))
    return {"episodes": len(rows), "miou": [round(mean_iou(own), 1) for own in zip(*rows, strict=True)], **rates}


@click.command(help=__doc__)
@data_option
def main(data: Path) -> None:
    folder, coco = exported(DEFAULT_CHECKPOINT, "int8").folder, open_dataset(data / "coco", "val")
    backend = open_backend(folder, "auto", None)
    record("teaching", "highway", on_highway(MaskSegmenter(backend), Clip.read(data / "fixed-camera" / "highway.mp4")))
    record("teaching", "boxes", with_marks(MaskSegmenter(backend), coco))
    record("teaching", "counter-examples, before and after", with_counters(Segmenter(backend), coco))


if __name__ == "__main__":
    main()
