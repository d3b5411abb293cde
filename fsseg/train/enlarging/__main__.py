"""`python -m fsseg.train.enlarging`, which `make checkpoints` calls. Users never need to: its results are shipped."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import torch
from rich.progress import track

from fsseg.geometry.resize import resize_image
from fsseg.io.datasets import Dataset, open_dataset
from fsseg.io.labels.sets import read_set
from fsseg.models.base import PresenceGate
from fsseg.models.checkpoint import Checkpoint
from fsseg.models.lite import PCNetLite
from fsseg.models.presets import build_model, preset_config
from fsseg.train.cache import FeatureCache, default_cache_folder
from fsseg.train.enlarging.carry import carry_head, carry_splitter
from fsseg.train.enlarging.pictures import evenly, with_voc_classes
from fsseg.train.episodes import EpisodeSource
from fsseg.train.loop import StageRun
from fsseg.train.presence import fit_presence
from fsseg.train.recipes import recipe_for
from fsseg.train.splitting.fit import cache_scenes, fit_splitter
from fsseg.train.splitting.scenes import make_scenes
from fsseg.weights import DEFAULT_CHECKPOINT, splitter_path

PRESET = "pcnet-base"
VOC_PICTURES, CLUTTERED_PICTURES, REGRESSION_PICTURES = 320, 260, 128
HEAD_STEPS, SPLITTER_STEPS = 600, 1500
HEAD_RATE = 1e-3  # a quarter of the one that the head was first trained at
PATH = click.Path(path_type=Path)


def train_head(model: PCNetLite, dataset: Dataset, steps: int, autocast: torch.dtype | None) -> None:
    """By the default recipe at a lower rate, and with a new gate."""
    recipe = recipe_for(model, dataset)
    [stage] = recipe.stages
    stage = replace(stage, steps=steps, optimizer=partial(stage.optimizer, lr=HEAD_RATE))
    source = EpisodeSource(model, dataset, default_cache_folder(), autocast, recipe.invented, recipe.distracted)
    for _ in track(StageRun(model, stage, autocast).steps(source, (0, 0)), "head", steps):
        pass
    model.gate = PresenceGate(len(model.gate.mean)).to(model.gate.mean.device)
    episodes = min(recipe.presence_episodes, steps * stage.batch_size)
    fit_presence(model, source, track(range(episodes), "presence"), stage.shots, autocast)


@click.command()
@click.option("--init", type=PATH, default=DEFAULT_CHECKPOINT, help="A pcnet-lite checkpoint.")
@click.option("--data", type=PATH, required=True, help="A PASCAL VOC folder.")
@click.option("--cluttered", type=PATH, required=True, help="A set with COCO's classes that keeps instances apart.")
@click.option("--steps", type=click.IntRange(1), help="Of the head and of the splitter.")
@click.option("--bf16", is_flag=True, help="Mixed precision.")
@click.option("--out", type=PATH, required=True, help="The folder for the checkpoint and the splitter.")
def main(init: Path, data: Path, cluttered: Path, steps: int | None, bf16: bool, out: Path) -> None:
    """Make pcnet-base and its splitter. They train at pcnet-lite's size, where a view costs half."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fsseg").setLevel(logging.INFO)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    device, autocast = "cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16 if bf16 else None
    voc = open_dataset(data, "train")
    crowded = with_voc_classes(open_dataset(cluttered, "train"), voc, CLUTTERED_PICTURES)
    dataset = replace(voc, pictures=evenly(voc, sorted(voc.classes), VOC_PICTURES) + crowded)

    small = Checkpoint.load(init).deploy().to(device)
    config, size = preset_config(PRESET, classes=tuple(sorted(voc.classes))), small.config.size
    large = build_model(replace(config, size=size)).to(device)
    assert isinstance(small, PCNetLite) and isinstance(large, PCNetLite) and small.splitter
    old, new = (FeatureCache(model.backbone, default_cache_folder(), autocast) for model in (small, large))
    pixels = [resize_image(picture.read()[0], size) for picture in crowded[:REGRESSION_PICTURES]]
    views = [(old.load([old.store(each)])["tokens"], new.load([new.store(each)])["tokens"]) for each in pixels]
    carry_head(small, large, views)
    splitter = carry_splitter(small.splitter, views)

    train_head(large, dataset, steps or HEAD_STEPS, autocast)
    replace(Checkpoint.of(large), config=config).save(out / f"{PRESET}.pth")
    names = {picture.name for picture in crowded}
    photographs = [picture for picture in read_set(cluttered).pictures if picture.name in names]
    examples = cache_scenes(make_scenes(photographs, size, large.backbone.crop_size), new)
    splitter = fit_splitter(examples, new, steps or SPLITTER_STEPS, bf16, start=splitter)
    splitter.save(out / splitter_path(config.backbone).name)


if __name__ == "__main__":
    main()
