"""What the benchmarks share."""

import copy
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

from fsseg import Segmenter
from fsseg.export.bundle import export_bundle
from fsseg.formats.bundle import Bundle
from fsseg.runtime.backends.base import Backend

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs" / "images"
WORK = Path("runs")  # checkpoints and bundles on the way
RELEASE = "abef704"  # its commit

data_option = click.option(
    "--data", type=click.Path(exists=True, path_type=Path), required=True, help="The folder that holds voc/ and coco/."
)


def pictures_with_void(data: Path) -> set[str]:
    """The validation pictures whose masks keep the official band round each object, which scoring ignores."""
    return set((data / "voc" / "ImageSets" / "Segmentation" / "val_with_void.txt").read_text().split())


@cache
def exported(checkpoint: Path, precision: str = "fp32", size: int | None = None) -> Bundle:
    """A checkpoint's bundle. Each run of a benchmark exports it again, since the exporter may have changed."""
    return export_bundle(checkpoint, WORK / f"{checkpoint.stem}-{precision}-{size or 'own'}", precision, size)[0]


class MaskSegmenter(Segmenter):
    """For scoring one concept's masks. It teaches no exemplars, which take most of the time and change no mask."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        without_crops = copy.copy(backend)
        without_crops.signature = replace(backend.signature, crop_size=None)
        self.teach = Segmenter(without_crops).teach


class Release:
    """The release's Segmenter on `cpu`, in a process of its own, for timing in turns with today's.

    Its source comes from git, and its bundle from its own exporter. Arguments are plain arrays, paths and numbers.
    """

    def __init__(self, precision: str = "int8", threads: int = 2) -> None:
        source, bundle = WORK.absolute() / f"release-{RELEASE}", WORK.absolute() / f"release-{RELEASE}-{precision}"
        variables = os.environ | {"PYTHONPATH": str(source), "ORT_DISABLE_TELEMETRY": "1"}
        if not source.exists():
            archive = subprocess.check_output(["git", "archive", RELEASE, "fsseg"], cwd=HERE.parent)
            source.mkdir(parents=True)
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        if not bundle.exists():
            options = ["--no-engines", "--out", bundle, *([] if precision == "fp32" else [f"--{precision}"])]
            subprocess.run([sys.executable, "-m", "fsseg", "export", *options], cwd=source, env=variables, check=True)
        command = [sys.executable, HERE / "release_worker.py", bundle, str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)

    def teach(self, *arguments: Any, **options: Any) -> None:
        """As `Segmenter.teach`. The concept joins those that `segment` looks for."""
        self._call("teach", *arguments, **options)

    def forget(self) -> None:
        """Drop all concepts."""
        self._call("forget")

    def segment(self, frame: np.ndarray, objects: bool = True, **options: Any) -> tuple[np.ndarray, float]:
        """A frame's [H, W] labels, and the milliseconds that they and its `objects` took in the far process."""
        return self._call("segment", frame, objects, **options)

    def peak_megabytes(self) -> float | None:
        return self._call("peak_megabytes")

    def __enter__(self) -> "Release":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        pickle.dump((method, arguments, options), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)
