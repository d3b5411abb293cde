"""The default checkpoint beside the training-free baseline, on drawn things, which VOC does not have. One shot."""

from pathlib import Path

import click
import numpy as np

from benchmarks import generator
from benchmarks.baselines import TrainingFree
from benchmarks.common import MaskSegmenter
from benchmarks.records import record
from fsseg import Segmenter
from fsseg.eval.metrics import Overlap, mean_iou
from fsseg.models.checkpoint import Checkpoint
from fsseg.train.cache import CachedBackend
from fsseg.weights import DEFAULT_CHECKPOINT


@click.command(help=__doc__)
@click.option("--ckpt", type=click.Path(exists=True, path_type=Path), default=DEFAULT_CHECKPOINT)
@click.option("--tuning", is_flag=True, help="Use other seeds, and record nothing.")
def main(ckpt: Path, tuning: bool) -> None:
    model = Checkpoint.load(ckpt).deploy()
    segmenters = {
        "fsseg": MaskSegmenter(CachedBackend(model)),
        "training-free": Segmenter(CachedBackend(TrainingFree(model.config))),
    }
    report = (lambda _, *figure: print(*figure, flush=True)) if tuning else record
    for family in generator.FAMILIES:
        pairs = [generator.episode(family, seed) for seed in (range(1000, 1020) if tuning else range(50))]
        scores = {}
        for name, segmenter in segmenters.items():
            found = [
                segmenter.segment(query.image, segmenter.teach([shot]), threshold=0)["object"] for shot, query in pairs
            ]
            # Each episode has a style of its own, so it counts as a class.
            scores[name] = round(
                mean_iou(Overlap.of(n, found[n].mask, pair[1].mask) for n, pair in enumerate(pairs)), 1
            )
            if name == "fsseg":
                scores["present found"] = round(100 * np.mean([item.found and item.score >= 0.5 for item in found]), 1)
        report("beyond_voc", family, {"episodes": len(pairs), **scores})


if __name__ == "__main__":
    main()
