"""The episodes of each step. They are seeded by its number, so a resumed run equals an unbroken one."""

import multiprocessing
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset

from fsseg.train.episodes import Episode, EpisodeSource
from fsseg.train.stage import Stage

Draw = tuple[int, list[Episode]]  # a seed for the step's dropout, and this process's share of its episodes


@dataclass
class StepEpisodes(Dataset[Draw]):
    source: EpisodeSource
    stage: Stage
    seed: tuple[int, ...]

    def __getitem__(self, step: int) -> Draw:
        rank, world = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        rng = np.random.default_rng([*self.seed, step])
        shots = int(rng.choice(self.stage.shots))
        # At least two each, for batch normalisation.
        seeds = rng.integers(2**62, size=max(self.stage.batch_size, 2 * world))[rank::world]
        torch.default_generator.manual_seed(int(seeds[0]))  # the CPU's alone: a forked worker may not touch CUDA
        return int(seeds[0]), [self.source.draw(np.random.default_rng(each), shots) for each in seeds]

    def starting_at(self, step: int, workers: int) -> Iterable[Draw]:
        """`workers` are processes that read and augment pictures ahead. They are forked: the source holds the model."""
        # With a cache, a draw may run the backbone, which only this process can.
        if not (workers and self.source.augments and "fork" in multiprocessing.get_all_start_methods()):
            return map(self.__getitem__, range(step, self.stage.steps))
        steps = range(step, self.stage.steps)
        return DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, multiprocessing_context="fork")
