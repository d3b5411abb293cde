"""What each module of PCNet or IPRNet is worth, on fold 0, in a run that is shrunk to a few minutes a head."""

from dataclasses import replace
from pathlib import Path

import click
import torch

from benchmarks.common import data_option
from benchmarks.papers import TRIAL, Remembered, bf16_option, checkpoint_path, preset_argument, score
from benchmarks.records import record, trial_option
from fsseg import Segmenter
from fsseg.io.datasets import open_dataset
from fsseg.models.presets import build_model, without_modules
from fsseg.train.cache import CachedBackend, default_cache_folder
from fsseg.train.episodes import EpisodeSource
from fsseg.train.loop import StageRun
from fsseg.train.recipes import recipe_for
from fsseg.train.run import Settings, adjusted_stages, train

SIZE, STEPS, BATCH_SIZE = 153, 500, 4
MODULES = {
    "pcnet-r50": [
        "standardisation",
        "shared-projection",
        "prior",
        "self-distillation",
        "base-learner",
        "ensemble",
        "self-support",
        "fusion",
    ],
    "iprnet-r50": ["standardisation", "relation-loss", "similarity-maps", "multi-scale", "respective-classifiers"],
}


@click.command(help=__doc__)
@data_option
@preset_argument
@bf16_option
@trial_option
def main(data: Path, preset: str, bf16: bool, trial: bool) -> None:
    settings = Settings(data / "voc", preset, 0, SIZE, STEPS, BATCH_SIZE, even_classes=True, cache=True, bf16=bf16)
    settings = replace(settings, **TRIAL) if trial else settings
    whole = train(settings, checkpoint_path(f"{preset}-shrunk", trial)).build()
    torch.set_flush_denormal(True)
    if hasattr(whole, "base_learner"):
        whole.base_learner = Remembered(whole.base_learner)
    record("ablations", f"{preset}, whole", score(Segmenter(CachedBackend(whole)), data, trial), trial)

    # Only the head's stage is run again, on the same episodes. The base learner is the one trained above.
    training = open_dataset(data / "voc", "train")
    training = training.without(training.fold_classes(0))
    autocast = torch.bfloat16 if bf16 else None
    source = EpisodeSource(whole, training, default_cache_folder(), autocast, even_classes=True)
    seed = settings.seed, len(recipe_for(whole, training).stages) - 1
    for module in MODULES[preset]:
        torch.manual_seed(settings.seed)
        model = build_model(without_modules(whole.config, [module]))
        if hasattr(model, "base_learner"):
            model.base_learner = whole.base_learner
        head = adjusted_stages(recipe_for(model, training), settings)[-1]
        for _ in StageRun(model, head, autocast).steps(source, seed):
            pass
        record("ablations", f"{preset}, without {module}", score(Segmenter(CachedBackend(model)), data, trial), trial)


if __name__ == "__main__":
    main()
