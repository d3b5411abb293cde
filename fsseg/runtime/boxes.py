"""Turning a rectangle round a thing into a shot, with the model itself."""

from typing import TYPE_CHECKING

import numpy as np

from fsseg.data.resize import Box
from fsseg.data.shot import IGNORE, OBJECT, Shot
from fsseg.errors import FssegError

if TYPE_CHECKING:
    from fsseg.runtime.segmenter import Segmenter

MARGIN = 0.5  # of the box's sides, kept round it as known background
MIN_FILL = 0.05  # of the box; a mask with less has missed the thing


def shot_from_box(segmenter: "Segmenter", image: np.ndarray, box: Box) -> Shot:
    """Teach the box's middle against its surroundings, and keep what that marks inside the box."""
    x0, y0, x1, y1 = _checked(box, image)
    pad_x, pad_y = (max(16, round(MARGIN * side)) for side in (x1 - x0, y1 - y0))
    around = np.s_[max(0, y0 - pad_y) : y1 + pad_y, max(0, x0 - pad_x) : x1 + pad_x]
    rows, columns = np.ogrid[-1 : 1 : (y1 - y0 + 2) * 1j, -1 : 1 : (x1 - x0 + 2) * 1j]
    middle = (rows**2 + columns**2 < 0.8)[1:-1, 1:-1]
    mask = np.zeros(image.shape[:2], np.uint8)
    mask[y0:y1, x0:x1] = np.where(middle, OBJECT, IGNORE)

    guess = segmenter.teach([Shot(image[around], mask[around])])
    marked = np.zeros_like(mask)
    marked[around] = segmenter.segment(image[around], guess, threshold=0).labels
    if marked[y0:y1, x0:x1].mean() >= MIN_FILL:
        mask[y0:y1, x0:x1] = marked[y0:y1, x0:x1]
    return Shot(image, mask)


def _checked(box: Box, image: np.ndarray) -> Box:
    height, width = image.shape[:2]
    try:
        x0, y0, x1, y1 = (round(float(value)) for value in box)
    except (TypeError, ValueError, OverflowError) as error:
        raise FssegError(f"A box is four numbers, x0 y0 x1 y1, and not {box!r:.80}.") from error
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
        raise FssegError(f"The box {x0} {y0} {x1} {y1} is not x0 y0 x1 y1 within a {width} x {height} picture.")
    return x0, y0, x1, y1
