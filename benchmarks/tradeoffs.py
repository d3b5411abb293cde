"""What INT8 costs in accuracy, with one shot: on PASCAL-5i's fold 0, and on the COCO classes that VOC lacks."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.common import HERE, MaskSegmenter, data_option, exported
from benchmarks.episodes import novel_classes
from benchmarks.records import record, trial_option
from benchmarks.rivals import peer_segmenter
from fsseg import Segmenter
from fsseg.eval.episodes import Episode, draw_episodes, read_episodes
from fsseg.eval.protocol import run_episodes, summarise
from fsseg.io.datasets import Dataset, open_dataset
from fsseg.runtime.backends.choice import open_backend

CHECKPOINT = HERE / "checkpoints" / "pcnet-lite-fold0.pth"
EPISODES, TRIAL_EPISODES = 200, 2


@click.command(help=__doc__)
@data_option
@click.option("--threads", default=2)
@trial_option
def main(data: Path, threads: int, trial: bool) -> None:
    dataset = open_dataset(data / "voc", "val")
    listed = read_episodes(data / "voc/episodes/fold0.csv", dataset)
    coco = open_dataset(data / "coco", "val")
    drawn = draw_episodes(coco, novel_classes(coco), EPISODES, shots=1, seed=0)

    def bundled(precision: str, backend: str = "cpu") -> Callable[[], Segmenter]:
        return lambda: MaskSegmenter(open_backend(exported(CHECKPOINT, precision).folder, backend, threads))

    def score(name: str, segmenter: Segmenter, dataset: Dataset, episodes: list[Episode]) -> None:
        present = [replace(each, absent=None) for each in episodes[: TRIAL_EPISODES if trial else EPISODES]]
        record("tradeoffs", name, summarise(list(run_episodes(segmenter, dataset, present, 1)), dataset)["miou"], trial)

    precisions = {
        "fp32": bundled("fp32"),
        "int8": bundled("int8"),
        "int8, openvino": bundled("int8", "openvino"),
        "OpenVINO, INT8 by NNCF": lambda: peer_segmenter(exported(CHECKPOINT, "fp32").folder, threads),
    }
    for name, create in precisions.items():
        with create() as segmenter:
            score(name, segmenter, dataset, listed)
            score(f"{name}, COCO", segmenter, coco, drawn)


if __name__ == "__main__":
    main()
