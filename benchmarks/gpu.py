"""Every GPU test and benchmark. It uses random weights, so it downloads nothing, and skips what is not installed."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks.records import record
from fsseg.eval.metrics import mask_agreement
from fsseg.export.bundle import export_bundle
from fsseg.runtime.backends.base import Backend
from fsseg.runtime.backends.choice import open_backend, why_unavailable
from fsseg.runtime.backends.torch import TorchBackend
from fsseg.spec import Arrays
from tests.gpu_checks import full_size_checkpoint, splitting_on_any_backbone, teaching_call
from tests.helpers import scene

PARTS = ("tests", "kernel", "graphs")
PRESETS = ("pcnet-lite", "pcnet-base", "pcnet-r50", "iprnet-r50")
WARM_UP_RUNS, RUNS = 5, 100


def run_with_new_pixels(backend: Backend, graph: str, feeds: Arrays) -> np.ndarray:
    """A backend does not upload an array that it was given last time."""
    picture = "crop" if graph == "crop" else "frame"
    return backend.run(graph, feeds | {picture: feeds[picture][:]})["crop_logits" if graph == "crop" else "logits"]


def interleaved(contenders: dict[str, Callable[[], np.ndarray]]) -> dict[str, dict[str, float]]:
    """The first contender's masks are the ones to agree with."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    logits = {}
    for _ in range(WARM_UP_RUNS + RUNS):
        for name, work in contenders.items():
            start = time.perf_counter()
            logits[name] = work()
            times[name].append(1000 * (time.perf_counter() - start))
    expected = next(iter(logits.values()))
    middle = np.median(expected)  # a random head may mark everything, or nothing
    return {
        name: {
            "p50_ms": round(np.percentile(own[WARM_UP_RUNS:], 50), 3),
            "p95_ms": round(np.percentile(own[WARM_UP_RUNS:], 95), 3),
            "mask_agreement": round(mask_agreement(logits[name] > middle, expected > middle), 2),
        }
        for name, own in times.items()
    }


def time_graphs(preset: str, folder: Path) -> dict[str, object]:
    """From pixels on the host to logits on the host. A random backbone costs what the real one does."""
    checkpoint = full_size_checkpoint(preset, folder)
    backends: dict[str, Backend] = {"eager": TorchBackend(checkpoint, replay=False), "torch": TorchBackend(checkpoint)}
    if usable := [name for name in ("cuda", "tensorrt") if not why_unavailable(name)]:
        export_bundle(checkpoint, folder / "bundle", "fp16")
        backends |= {name: open_backend(folder / "bundle", name, None) for name in usable}
    signature, shot = backends["eager"].signature, scene("red", (480, 854), (400, 240), 120)
    concept = backends["eager"].run(*teaching_call(signature, shot))
    calls = {"query": {"frame": shot[0], **concept}}
    if side := signature.crop_size:
        mask = np.zeros((signature.crop_mask_size,) * 2, np.float32)
        calls["crop"] = {"crop": scene("red", (side, side))[0], "crop_mask": mask, **concept}
    figures = {
        graph: interleaved({name: partial(run_with_new_pixels, own, graph, feeds) for name, own in backends.items()})
        for graph, feeds in calls.items()
    }
    for backend in backends.values():
        backend.close()
    return figures


@click.command(help=__doc__)
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
def main(parts: tuple[str, ...]) -> None:
    if not torch.cuda.is_available():
        print("Skipped: PyTorch sees no NVIDIA GPU.")
        return
    card, status, parts = torch.cuda.get_device_name(), 0, parts or PARTS
    if "tests" in parts and find_spec("pytest"):
        tests = ["tests/test_kernel.py", "tests/test_gpu.py", "-k", "not interpreter"]
        tests += ["-n", "4"] if find_spec("xdist") else []
        status = subprocess.run([sys.executable, "-m", "pytest", *tests]).returncode
    elif "tests" in parts:
        print("Skipped the tests: pytest is not installed.")
    if "kernel" in parts and find_spec("triton"):
        from benchmarks import kernel

        limits = kernel.card_limits()
        for name, shape in kernel.SHAPES.items():
            record("gpu", f"{card}, kernel, {name}", kernel.measure(shape, limits))
    for preset in PRESETS if "graphs" in parts else ():
        with tempfile.TemporaryDirectory() as folder, splitting_on_any_backbone():
            record("gpu", f"{card}, {preset}", time_graphs(preset, Path(folder)))
    sys.exit(status)


if __name__ == "__main__":
    main()
