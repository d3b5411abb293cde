"""Putting a second object in a query, by splicing a band of another picture's DINOv2 features into it.

Most training pictures hold one thing, so a head learns to mark whatever is most like the shot. Marking a
bus beside a car is then its commonest large error.
"""

from dataclasses import dataclass

import numpy as np

from fsseg.models.base import Tensors
from fsseg.models.outline import SUBCELLS

MAX_COVERED = 0.75  # of the query's own object


@dataclass(frozen=True)
class Band:
    """Whole rows or columns of tokens."""

    axis: int  # 0 for rows, 1 for columns
    width: int
    source: int  # where it starts in the other picture
    target: int  # and in the query

    @classmethod
    def choose(cls, rng: np.random.Generator, own: np.ndarray, other: np.ndarray) -> "Band | None":
        """The band that holds most of the other object, for the query's emptier edge. Masks are [M, M]."""
        axis, grid = int(rng.integers(2)), len(own) // SUBCELLS
        width = int(rng.integers(max(1, grid // 3), 2 * grid // 3 + 1))
        own_share, other_share = (
            np.convolve(mask.sum(1 - axis).reshape(grid, -1).sum(1), np.ones(width), "valid") for mask in (own, other)
        )
        target = 0 if own_share[0] < own_share[-1] else grid - width
        return (
            cls(axis, width, int(other_share.argmax()), target)
            if own_share[target] <= MAX_COVERED * own.sum()
            else None
        )

    def splice(self, features: Tensors, other: Tensors) -> None:
        """Overwrite the band in one view's features."""
        grid = features["picture"].shape[-1] // SUBCELLS
        pairs = [
            (features["tokens"].unflatten(1, (grid, grid)), other["tokens"].unflatten(1, (grid, grid)), 1),
            (features["picture"], other["picture"], SUBCELLS),
        ]
        for target, source, scale in pairs:
            band = source.narrow(1 + self.axis, scale * self.source, scale * self.width)
            target.narrow(1 + self.axis, scale * self.target, scale * self.width).copy_(band)

    def cleared(self, masks: np.ndarray) -> np.ndarray:
        """[2, M, M] masks with the band as background."""
        masks = masks.copy()
        band = masks.swapaxes(1, 1 + self.axis)[:, SUBCELLS * self.target : SUBCELLS * (self.target + self.width)]
        band[0], band[1] = 0, 1
        return masks
