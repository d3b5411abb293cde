"""The default model's speed on two CPU threads, beside what a user would otherwise run. Keep the machine idle."""

import statistics
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import rivals
from benchmarks.records import processor, record, trial_option
from fsseg import Concept, Segmenter
from fsseg.eval.metrics import mask_agreement
from fsseg.eval.speed import scene, segmenting
from fsseg.eval.timing import Setup, race
from fsseg.formats.bundle import Bundle
from fsseg.weights import DEFAULT_CHECKPOINT

THREADS = rivals.THREADS
BACKENDS = ("cpu", "openvino")
PARTS = ("peer", "rivals", "scaling", "start")
START = """
import sys, time, numpy, fsseg
frame, start = numpy.load(sys.argv[4]), time.perf_counter()
fsseg.Segmenter(sys.argv[1], sys.argv[2], threads=2).segment(frame, fsseg.Concept.load(sys.argv[3]))
print(time.perf_counter() - start)
"""


class Contest:
    """One frame and one concept, for every contender."""

    def __init__(self, fp32: Bundle, int8: Bundle) -> None:
        self.fp32, self.int8 = fp32, int8
        (self.shot, self.frame), self.teacher = scene(fp32), Segmenter(fp32.folder, "cpu")
        self.concepts = [self.teacher.teach([self.shot])]

    def ours(
        self,
        backend: str = "cpu",
        bundle: Bundle | None = None,
        frame: np.ndarray | None = None,
        concepts: list[Concept] | None = None,
    ) -> Setup:
        frame = self.frame if frame is None else frame
        return partial(segmenting, (bundle or self.int8).folder, backend, THREADS, frame, concepts or self.concepts)

    def peer(self) -> dict[str, Setup]:
        peer = partial(rivals.openvino_int8, self.fp32.folder, self.frame, self.concepts)
        peer()()  # quantises here, where the memory that it takes is not counted
        return {
            "OpenVINO, INT8 by NNCF": peer,
            **{f"fsseg {backend}, INT8": self.ours(backend) for backend in BACKENDS},
        }

    def others(self) -> dict[str, Setup]:
        eager = partial(segmenting, DEFAULT_CHECKPOINT, "eager", THREADS, self.frame, self.concepts)
        return {
            "eager PyTorch, FP32": eager,
            "eager PyTorch, FP32, support and query": partial(eager, self.shot),
            "torch.compile, FP32": partial(rivals.compiled, self.frame, self.concepts),
            "OpenVINO, floats": partial(rivals.openvino_floats, self.fp32.folder, self.frame, self.concepts),
            "fsseg cpu, FP32": self.ours(bundle=self.fp32),
            **{f"fsseg {backend}, INT8": self.ours(backend) for backend in BACKENDS},
            "timm DINOv2-S, the backbone alone": rivals.dinov2,
            "ResNet-50 on a support and a query": rivals.resnet50_pair,
        }

    def scaling(self) -> dict[str, Setup]:
        def copies(count: int) -> list[Concept]:
            """Every concept marks the same large object, which is the worst case."""
            return [replace(self.concepts[0], name=str(number)) for number in range(count)]

        return {
            "1 concept of 1 shot": self.ours(),
            "5 shots": self.ours(concepts=[self.teacher.teach([self.shot] * 5)]),
            "1920 x 1080": self.ours(frame=scene(self.fp32, 1920, 1080)[1]),
            **{f"{count} concepts": self.ours(concepts=copies(count)) for count in (8, 32, 80)},
            "32 concepts, openvino": self.ours("openvino", concepts=copies(32)),
        }

    def seconds_to_first_mask(self, backend: str, folder: Path, runs: int) -> float:
        concept, frame = folder / "concept.safetensors", folder / "frame.npy"
        self.concepts[0].save(concept)
        np.save(frame, self.frame)
        command = [sys.executable, "-c", START, self.int8.folder, backend, concept, frame]
        return round(statistics.median(float(subprocess.check_output(command)) for _ in range(runs)), 2)


def against_the_first(contenders: dict[str, Setup], runs: int) -> dict[str, object]:
    timings, refusals = race(contenders, runs)
    first, rows = next(iter(timings.values())), {}
    for name, timing in timings.items():
        rows[name] = {
            "time_ratio": round(timing.percentile(50) / first.percentile(50), 3),
            "mean_ms": round(timing.milliseconds.mean(), 1),
            **{f"{key}_ms": round(timing.percentile(n), 1) for key, n in (("p50", 50), ("p95", 95), ("slowest", 100))},
            "peak_mb": round(timing.peak_megabytes or 0),
        }
        if getattr(timing.result, "shape", None) == first.result.shape:
            rows[name]["mask_agreement"] = round(mask_agreement(timing.result > 0, first.result > 0), 2)
    return rows | refusals


@click.command(help=__doc__)
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@trial_option
def main(parts: tuple[str, ...], trial: bool) -> None:
    # Contenders' processes import this file, and must not count PyTorch's memory unless they use it.
    from benchmarks.common import WORK, exported

    contest, runs = Contest(exported(DEFAULT_CHECKPOINT), exported(DEFAULT_CHECKPOINT, "int8")), 1 if trial else 12
    measures = {
        "peer": lambda: against_the_first(contest.peer(), 10 * runs),
        "rivals": lambda: against_the_first(contest.others(), runs),
        "scaling": lambda: against_the_first(contest.scaling(), runs),
        "start": lambda: {backend: contest.seconds_to_first_mask(backend, WORK, min(runs, 5)) for backend in BACKENDS},
    }
    for part in parts or PARTS:
        record("speed", f"{part}, {processor()}", measures[part](), trial)


if __name__ == "__main__":
    main()
