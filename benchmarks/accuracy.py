"""The four fold checkpoints on PASCAL-5i's listed episodes, through exported FP32 bundles.

Each picture is in about ten episodes and the bundles share one backbone, so the graphs are cut after the
backbone and its outputs remembered. The first episodes of each fold are checked against the whole graphs.
"""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
import safetensors.numpy

from benchmarks.baselines import TrainingFree
from benchmarks.common import HERE, WORK, MaskSegmenter, data_option, exported, pictures_with_void
from benchmarks.records import record, trial_option
from fsseg import Segmenter
from fsseg.eval.episodes import Episode, read_episodes
from fsseg.eval.metrics import mean_iou
from fsseg.eval.protocol import Outcome, run_episodes, summarise
from fsseg.formats.bundle import Bundle
from fsseg.geometry.resize import resize_image
from fsseg.io.datasets import FOLDS, Dataset, open_dataset
from fsseg.models.presets import preset_config
from fsseg.runtime.backends.cpu import CpuBackend, run_session
from fsseg.spec import FEATURE_PREFIX, Arrays
from fsseg.train.cache import CachedBackend

SIZES = {"small": (0, 96**2), "middle": (96**2, 192**2), "large": (192**2, np.inf)}  # pixels; none has under 2,048
CHECKED_EPISODES, TRIAL_EPISODES = 4, 1  # of each fold
MAX_CUT_ERROR = 10  # pixels, in a checked episode


class CutBackend:
    """A bundle on a CPU, whose backbone sees each picture once. `folder` keeps its features, for any bundle's use."""

    name = "cpu"

    def __init__(self, bundle: Bundle, threads: int, folder: Path) -> None:
        self.signature, self.precision = bundle.signature, bundle.precision
        self._whole, self._folder, options = CpuBackend(bundle, threads), folder, onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        parts = {}
        for graph in ("query", "support"):
            model, spec = onnx.load(bundle.graph(graph)), self.signature.graphs[graph]
            features = [value.name for value in model.graph.value_info if value.name.startswith(FEATURE_PREFIX)]
            extractor = onnx.utils.Extractor(model)
            inputs = [name for name, tensor in spec.inputs.items() if not tensor.resized_to]
            parts[graph] = extractor.extract_model(inputs + features, list(spec.outputs))
        parts["backbone"] = extractor.extract_model(["pixels"], features)
        self._sessions = {
            name: onnxruntime.InferenceSession(part.SerializeToString(), options) for name, part in parts.items()
        }

    def run(self, graph: str, feeds: Arrays) -> Arrays:
        if graph not in self._sessions:
            return self._whole.run(graph, feeds)
        views = feeds["pixels"] if graph == "support" else [resize_image(feeds["frame"], self.signature.size)]
        stored, session = [self._features(pixels) for pixels in views], self._sessions[graph]
        tensors = {**feeds, **{name: np.concatenate([each[name] for each in stored]) for name in stored[0]}}
        return run_session(session, {value.name: tensors[value.name] for value in session.get_inputs()})

    def close(self) -> None:
        self._sessions.clear()
        self._whole.close()

    def _features(self, pixels: np.ndarray) -> Arrays:
        path = self._folder / hashlib.sha256(pixels.tobytes()).hexdigest()
        if not path.exists():
            safetensors.numpy.save_file(dict(run_session(self._sessions["backbone"], {"pixels": pixels[None]})), path)
        return safetensors.numpy.load_file(path)


def fold_bundle(fold: int) -> Bundle:
    return exported(HERE / "checkpoints" / f"pcnet-lite-fold{fold}.pth")


def features_folder() -> tempfile.TemporaryDirectory[str]:
    """For one run alone. It takes gigabytes, so it is not in the system's temporary folder, which may be memory."""
    WORK.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=WORK)


def fold_outcomes(
    bundle: Bundle, dataset: Dataset, episodes: list[Episode], threads: int, features: Path
) -> dict[int, list[Outcome]]:
    """By the number of shots."""
    present = [replace(episode, absent=None) for episode in episodes]
    with MaskSegmenter(CutBackend(bundle, threads, features)) as cut, Segmenter(bundle.folder, "cpu", threads) as whole:
        outcomes = {1: list(run_episodes(cut, dataset, episodes, 1)), 5: list(run_episodes(cut, dataset, present, 5))}
        checked = run_episodes(whole, dataset, present[:CHECKED_EPISODES], 1)
        for expected, got in ((a.overlap, b.overlap) for a, b in zip(checked, outcomes[1], strict=False)):
            if abs(expected.tp - got.tp) + abs(expected.fp - got.fp) > MAX_CUT_ERROR:
                raise click.ClickException(f"The cut graphs give {got}, and the whole ones {expected}.")
    return outcomes


def reliability(outcomes: list[Outcome]) -> list[dict[str, float]]:
    """For each fifth of the score's range: the mean score, and how often the thing was there."""
    scores = np.array([[item.present_score, item.absent_score] for item in outcomes])
    fifths, rows = np.minimum(scores * 5, 4).astype(int), []
    for fifth in np.unique(fifths):
        inside = fifths == fifth
        rows.append(
            {
                "frames": int(inside.sum()),
                "score": round(scores[inside].mean(), 3),
                "present": round(inside[:, 0].sum() / inside.sum(), 3),
            }
        )
    return rows


@click.command(help=__doc__)
@data_option
@click.option("--threads", type=int, default=2)
@click.option("--baseline/--no-baseline", default=True, help="Score the training-free baseline too.")
@trial_option
def main(data: Path, threads: int, baseline: bool, trial: bool) -> None:
    def keep(key: str, value: object) -> None:
        record("accuracy", key, value, trial)

    dataset, count = open_dataset(data / "voc", "val"), TRIAL_EPISODES if trial else None
    episodes = [read_episodes(data / "voc" / "episodes" / f"fold{fold}.csv", dataset)[:count] for fold in range(FOLDS)]
    with features_folder() as features:
        folds = [fold_outcomes(fold_bundle(n), dataset, own, threads, Path(features)) for n, own in enumerate(episodes)]
    with_void = pictures_with_void(data)
    for shots in (1, 5):
        outcomes = [outcome for fold in folds for outcome in fold[shots]]
        by_fold = [summarise(fold[shots], dataset) for fold in folds]
        overall = summarise(outcomes, dataset) | {"fb_iou": round(np.mean([fold["fb_iou"] for fold in by_fold]), 2)}
        keep(f"{shots}-shot", overall | {"folds": [fold["miou"] for fold in by_fold]})
        presence = [[fold["present_found"], fold["absent_rejected"]] for fold in by_fold]
        keep(f"{shots}-shot, found and rejected by fold", presence)
        subsets = {"with void": [item.overlap for item in outcomes if item.episode.query in with_void]}
        for name, (low, high) in SIZES.items():
            subsets[name] = [item.overlap for item in outcomes if low <= item.overlap.tp + item.overlap.fn < high]
        for name, overlaps in subsets.items():
            if overlaps:
                keep(f"{shots}-shot, {name}", {"episodes": len(overlaps), "miou": round(mean_iou(overlaps), 2)})
    keep("1-shot reliability", reliability([outcome for fold in folds for outcome in fold[1]]))
    if baseline:
        untrained = Segmenter(CachedBackend(TrainingFree(preset_config("pcnet-lite"))))
        present = [replace(episode, absent=None) for listed in episodes for episode in listed]
        keep("training-free, 1-shot", summarise(list(run_episodes(untrained, dataset, present, 1)), dataset)["miou"])


if __name__ == "__main__":
    main()
