"""Drawing training episodes, and turning them into batches of features."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from fsseg.errors import FssegError
from fsseg.geometry.resize import resize_labels
from fsseg.geometry.views import make_views
from fsseg.io.datasets import Dataset, Picture, shot_of
from fsseg.models.base import FewShotModel, Tensors
from fsseg.shot import IGNORE, Shot
from fsseg.train.augment import augment
from fsseg.train.cache import Entry, FeatureCache
from fsseg.train.distractors import Band
from fsseg.train.invented import invent_class
from fsseg.train.stage import Batch

INVENTED = -1  # the class id of every invented class
MIN_PICTURES = 2  # of a class: a shot and a query
PICTURES_PER_INVENTION = 6
CLOSEUP_QUERIES = 0.25  # the share of small objects that are asked for in close-up


@dataclass(frozen=True)
class Sample:
    """One view, labelled for one class."""

    source: Entry
    masks: np.ndarray  # [2, M, M]
    labels: np.ndarray  # [M, M]


@dataclass(frozen=True)
class Episode:
    class_id: int
    support: list[Sample]
    query: Sample
    distractor: tuple[Sample, Band] | None = None


class EpisodeSource:
    """Training episodes. With a cache they are not augmented."""

    def __init__(
        self,
        model: FewShotModel,
        dataset: Dataset,
        cache: Path | None,
        autocast: torch.dtype | None,
        invented: float = 0.0,
        distracted: float = 0.0,
        even_classes: bool = True,
    ) -> None:
        """`invented` and `distracted` are the shares of episodes with an invented class, and with a distractor.

        Without `even_classes`, a class comes up as the papers draw it: a picture first, then one of its classes.
        """
        self._model, self._pictures, self._members = model, dataset.pictures, trainable_classes(dataset)
        self._of_any_size = {
            class_id: [index for index, picture in enumerate(dataset.pictures) if class_id in picture.areas]
            for class_id in self._members
        }
        classes_in = Counter(index for indices in self._members.values() for index in indices)
        shares = np.array([sum(1 / classes_in[index] for index in indices) for indices in self._members.values()])
        self._class_probabilities = None if even_classes else shares / shares.sum()
        self.invented, self.distracted = invented, distracted
        self._inventors = [
            index
            for index, picture in enumerate(dataset.pictures)
            if picture.areas and zlib.crc32(picture.name.encode()) % PICTURES_PER_INVENTION == 0
        ]
        self.cache, self.augments = FeatureCache(model.backbone, cache, autocast), cache is None
        remember = lru_cache(maxsize=8192 if cache else 0)
        self._labelled, self._invention = remember(self._read_labelled), remember(self._read_invention)

    def draw(self, rng: np.random.Generator, shots: int, plain: bool = False) -> Episode:
        """A `plain` episode is as a camera gives it: objects of any size, no close-up query, and no distractor."""
        invent = shots == 1 and self._inventors and rng.random() < self.invented
        if invent and (pair := self._invention(int(rng.choice(self._inventors)))):
            first = rng.integers(2)
            return Episode(INVENTED, pair[first], pair[1 - first][0])
        class_id = int(rng.choice(list(self._members), p=self._class_probabilities))
        members = self._of_any_size if plain else self._members
        asked, *others = rng.permutation(members[class_id])[: shots + 1].tolist()
        support = [view for shot in range(shots) for view in self._labelled(others[shot % len(others)], class_id)]
        query = self._labelled(asked, class_id)[-1 if not plain and rng.random() < CLOSEUP_QUERIES else 0]
        distract = not plain and self.distracted and rng.random() < self.distracted
        other = self.draw_absent(rng, class_id) if distract else None
        if other and (band := Band.choose(rng, query.masks[0], other.masks[0])):
            return Episode(class_id, support, replace(query, masks=band.cleared(query.masks)), (other, band))
        return Episode(class_id, support, query)

    def draw_absent(self, rng: np.random.Generator, class_id: int) -> Sample | None:
        """A view without the class, if there is one. Its masks are another class's."""
        for other in rng.permutation(list(self._members)).tolist():
            for index in rng.permutation(self._members[other]) if other != class_id else ():
                if class_id not in self._pictures[index].areas:
                    return self._labelled(int(index), other)[0]
        return None

    def batch(self, episodes: Sequence[Episode]) -> Batch:
        queries, views = [episode.query for episode in episodes], max(len(episode.support) for episode in episodes)
        support = [view for episode in episodes for view in _padded(episode.support, views)]
        query_features = self.features(queries)
        for index, episode in enumerate(episodes):
            if episode.distractor:
                other, band = episode.distractor
                own = {name: value[index] for name, value in query_features.items()}
                band.splice(own, {name: value[0] for name, value in self.features([other]).items()})
        device, count = self._model.backbone.mean.device, len(episodes)
        masks = torch.from_numpy(np.stack([view.masks for view in queries + support])).to(device)
        labels = torch.from_numpy(np.stack([view.labels for view in queries + support])).to(device).long()
        return Batch(
            support={name: value.unflatten(0, (count, views)) for name, value in self.features(support).items()},
            support_masks=masks[count:].unflatten(0, (count, views)),
            support_labels=labels[count:].unflatten(0, (count, views)),
            query=query_features,
            query_masks=masks[:count],
            query_labels=labels[:count],
            classes=torch.tensor([episode.class_id for episode in episodes], device=device),
        )

    def features(self, samples: Sequence[Sample]) -> Tensors:
        return self.cache.load([sample.source for sample in samples])

    def _read_labelled(self, index: int, class_id: int) -> list[Sample]:
        image, labels = self._pictures[index].read()
        if self.augments:
            image, labels = augment(image, labels, class_id)
        return self.samples(shot_of(image, labels, class_id), labels)

    def _read_invention(self, index: int) -> list[list[Sample]]:
        shots = invent_class(self._pictures[index]) or ()
        return [self.samples(shot, np.full_like(shot.mask, IGNORE)) for shot in shots]

    def samples(self, shot: Shot, labels: np.ndarray) -> list[Sample]:
        model, samples = self._model, []
        for view in make_views([shot], model.config.size, model.mask_size, model.closeups):
            x0, y0, x1, y1 = view.box
            source = self.cache.store(view.pixels)
            samples.append(Sample(source, view.masks, resize_labels(labels[y0:y1, x0:x1], model.mask_size)))
        return samples


def trainable_classes(dataset: Dataset) -> dict[int, list[int]]:
    """The classes that can make an episode, each with the indices of its pictures."""

    def large(picture: Picture, class_id: int) -> bool:
        return picture.areas.get(class_id, 0) >= dataset.min_area

    members = {
        class_id: [index for index, picture in enumerate(dataset.pictures) if large(picture, class_id)]
        for class_id in sorted(dataset.classes)
    }
    members = {class_id: indices for class_id, indices in members.items() if len(indices) >= MIN_PICTURES}
    if len(members) < 2:
        found = ", ".join(dataset.classes[class_id] for class_id in members) or "none"
        raise FssegError(f"Training needs two or more classes that are each in two or more pictures. Found: {found}.")
    return members


def _padded(views: list[Sample], count: int) -> list[Sample]:
    if len(views) == count:
        return views
    blank = Sample(views[0].source, np.zeros_like(views[0].masks), np.full_like(views[0].labels, IGNORE))
    return views + [blank] * (count - len(views))
