"""The augmentation of PFENet, which both papers follow: scale, rotation, blur, flip and crop."""

import numpy as np
import torch
from PIL import Image, ImageFilter

from fsseg.shot import IGNORE

SCALES, DEGREES, BLUR_SIGMAS = (0.9, 1.1), 10, (0.5, 1.5)
CROP = 0.9  # of each side
TRIES = 10
MEAN_COLOUR = 124, 116, 104  # ImageNet's


def augment(image: np.ndarray, labels: np.ndarray, class_id: int) -> tuple[np.ndarray, np.ndarray]:
    """A random variant, by torch's generator, that keeps at least half of the class's pixels."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    size = np.array(labels.shape[::-1])
    crop = (CROP * size).round().astype(int)
    for _ in range(TRIES):
        warp = tuple(crop), Image.Transform.AFFINE, _random_affine(rng, size, crop)
        new_labels = np.asarray(Image.fromarray(labels).transform(*warp, fillcolor=IGNORE))
        if 2 * np.count_nonzero(new_labels == class_id) >= np.count_nonzero(labels == class_id):
            picture = Image.fromarray(image).transform(*warp, Image.Resampling.BILINEAR, fillcolor=MEAN_COLOUR)
            if rng.random() < 0.5:
                picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(*BLUR_SIGMAS)))
            return np.asarray(picture), new_labels
    return image, labels


def _random_affine(rng: np.random.Generator, size: np.ndarray, crop: np.ndarray) -> list[float]:
    """From a crop's (x, y) to the picture's, so that all four moves take one resampling."""
    angle, flip = np.radians(rng.uniform(-DEGREES, DEGREES)), rng.choice([-1, 1])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * [flip, 1] / rng.uniform(*SCALES)
    shift = rng.uniform(-0.5, 0.5, 2) * (size - crop)
    return np.column_stack([linear, size / 2 + linear @ (shift - crop / 2)]).ravel().tolist()
