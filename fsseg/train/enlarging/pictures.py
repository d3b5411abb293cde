"""What the larger head trains on: VOC's classes, in VOC's own pictures and in cluttered ones.

VOC's objects are mostly large and alone, and a camera's are not.
"""

from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from fsseg.io.datasets import Dataset, Picture
from fsseg.shot import IGNORE

VOC_NAMES = {  # where COCO's differ
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}


def evenly(dataset: Dataset, class_ids: list[int], count: int) -> list[Picture]:
    """The first pictures of each class in turn."""
    members = [[each for each in dataset.pictures if each.areas.get(own, 0) >= dataset.min_area] for own in class_ids]
    return list({each.name: each for row in zip_longest(*members) for each in row if each}.values())[:count]


def with_voc_classes(cluttered: Dataset, voc: Dataset, count: int) -> list[Picture]:
    """So many of its pictures, labelled with VOC's ids. Any other class is background."""
    by_name = {name: class_id for class_id, name in voc.classes.items()}
    names = {class_id: VOC_NAMES.get(name, name) for class_id, name in sorted(cluttered.classes.items())}
    ids = {class_id: by_name[name] for class_id, name in names.items() if name in by_name}
    table = np.zeros(IGNORE + 1, np.uint8)
    table[[*ids, IGNORE]] = [*ids.values(), IGNORE]
    return [
        replace(
            picture,
            areas={ids[class_id]: area for class_id, area in picture.areas.items() if class_id in ids},
            read=partial(_read_through, picture, table),
        )
        for picture in evenly(cluttered, list(ids), count)
    ]


def _read_through(picture: Picture, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    image, labels = picture.read()
    return image, table[labels]
