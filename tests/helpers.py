"""Small scenes with known answers, and ways to call the commands."""

from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from fsseg.cli import main

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures" / "v1"
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (40, 50, 230)}


def disc(shape=(64, 64), centre=(32, 32), radius=10):
    """317 pixels by default. `centre` is x and y."""
    rows, columns = np.indices(shape)
    return (columns - centre[0]) ** 2 + (rows - centre[1]) ** 2 <= radius**2


def ground(shape, seed=0):
    noise = np.random.default_rng(seed).integers(0, 12, (*shape, 3))
    return (np.linspace(100, 140, shape[1])[:, None] + noise).astype(np.uint8)


def scene(colour, shape=(96, 128), centre=(50, 44), radius=22, seed=0):
    """A coloured disc on grey, and its mask."""
    image, mask = ground(shape, seed), disc(shape, centre, radius)
    image[mask] = COLOURS[colour]
    return image, mask


def write_own_set(folder, pictures=18):
    """`images/` and `masks/`: each picture has discs of two of three classes."""
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(pictures):
        image, ids = ground((96, 128), number), np.zeros((96, 128), np.uint8)
        for index, x in zip((number % 3, (number + 1) % 3), rng.permutation([32, 96]), strict=True):
            mask = disc(ids.shape, (x + rng.integers(-8, 9), rng.integers(25, 70)), rng.integers(14, 24))
            image[mask], ids[mask] = list(COLOURS.values())[index], index + 1
        save(folder / "images" / f"{number}.png", image)
        save(folder / "masks" / f"{number}.png", ids)
    return folder


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
    return path


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def invoke(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def fsseg(*arguments):
    """Run a command that must succeed, and return what it printed."""
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(*arguments):
    """Run a command that must fail without a traceback, and return its message."""
    result = invoke(*arguments)
    assert result.exit_code != 0, result.output
    return result.stderr


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
