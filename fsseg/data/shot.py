"""A picture with its mask."""

from dataclasses import dataclass

import numpy as np

BACKGROUND = 0
OBJECT = 1
IGNORE = 255


@dataclass(frozen=True)
class Shot:
    image: np.ndarray  # [H, W, 3] uint8, RGB, upright
    mask: np.ndarray  # [H, W] uint8: BACKGROUND, OBJECT or IGNORE
