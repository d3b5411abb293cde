"""The interface of a backend: named arrays in, named arrays out."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from fsseg.data.resize import sample_frame
from fsseg.data.signature import Signature

Arrays = Mapping[str, np.ndarray]

MAX_UPLOAD_SIDE = 2048  # twice the largest model, so that a sample always fits
MAX_CAPTURED_GRAPHS = 8  # one for each size of frame and number of concepts


def fit_for_upload(frame: np.ndarray, size: int) -> np.ndarray:
    """A GPU resizes frames itself. Of a very large one it is sent only the pixels that it would read."""
    return frame if max(frame.shape) <= MAX_UPLOAD_SIDE else sample_frame(frame, size)


@runtime_checkable
class Backend(Protocol):
    """Runs the two graphs. Calls come from any thread, one at a time, and never change an earlier result.

    A constructor raises FssegError, with the reason, if the backend cannot run here.
    """

    name: str
    precision: str
    signature: Signature

    def support(self, pixels: np.ndarray, masks: np.ndarray) -> Arrays:
        """Make one concept's tensors, each [1, ...] float32, from 1 to MAX_SHOTS views.

        pixels: [V, size, size, 3] uint8 RGB.
        masks: [V, 2, mask_size, mask_size] float32, each cell's share of object and of background.
        """

    def query(self, frame: np.ndarray, concepts: Arrays) -> Arrays:
        """Return `logits` [N, mask_size, mask_size] and `score` [N], both float32.

        frame: [H, W, 3] uint8 RGB, of any size and strides.
        concepts: the tensors of N concepts, joined along their first axis. While the concepts stay the
            same, so does this object, so a backend can keep them on its device.
        """
