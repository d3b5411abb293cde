"""The one-shot episodes that models are compared on."""

from dataclasses import replace
from pathlib import Path

from fsseg.eval.episodes import Episode, draw_episodes, read_episodes
from fsseg.io.datasets import FOLDS, Dataset, open_dataset
from fsseg.io.labels.names import VOC_CLASSES
from fsseg.train.enlarging.pictures import VOC_NAMES

COCO_SPLITS = (("coco", "train"), ("coco", "val"), ("coco-more", "val"))  # no model is trained on any of them
COCO_EPISODES, PASCAL_STRIDE = 400, 6


def novel_classes(coco: Dataset) -> list[int]:
    return [class_id for class_id, name in coco.classes.items() if VOC_NAMES.get(name, name) not in VOC_CLASSES]


def coco_episodes(data: Path) -> tuple[Dataset, list[Episode]]:
    """Of the classes that VOC lacks."""
    splits = [open_dataset(data / folder, split) for folder, split in COCO_SPLITS]
    coco = replace(splits[0], pictures=[picture for split in splits for picture in split.pictures])
    return coco, draw_episodes(coco, novel_classes(coco), COCO_EPISODES, shots=1, seed=0)


def pascal_episodes(data: Path) -> tuple[Dataset, list[Episode]]:
    """Spread evenly through PASCAL-5i's lists."""
    voc = open_dataset(data / "voc", "val")
    listed = [each for fold in range(FOLDS) for each in read_episodes(data / f"voc/episodes/fold{fold}.csv", voc)]
    listed.sort(key=lambda episode: episode.class_id)
    return voc, [replace(episode, absent=None) for episode in listed[::PASCAL_STRIDE]]
