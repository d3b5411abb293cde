"""`fsseg train`."""

from pathlib import Path
from typing import Any

import click

from fsseg.cli.common import CHECKPOINT, PATH, POSITIVE, Command, threads_option
from fsseg.errors import needs
from fsseg.io.datasets import FOLDS


@click.command(cls=Command)
@click.option(
    "--preset", help="pcnet-lite (the default), pcnet-base, pcnet-r50, pcnet-vgg16, iprnet-r50 or iprnet-r101."
)
@click.option("--data", type=PATH, required=True, help="A VOC or COCO folder, or your own labelled pictures.")
@click.option("--fold", type=click.IntRange(0, FOLDS - 1), help="Leave out this fold's test classes.")
@click.option("--size", type=POSITIVE, help="The side that pictures are resized to.")
@click.option("--steps", type=POSITIVE, help="Steps in each stage.")
@click.option(
    "--schedule",
    type=click.FloatRange(0, 100, min_open=True),
    default=1.0,
    help="Multiply each stage's steps, so that they keep their proportions: 0.1 is a tenth of the run.",
)
@click.option("--batch-size", type=POSITIVE, help="Episodes a step, over all processes.")
@click.option("--shots", type=click.IntRange(1, 10), help="Shots in every episode.")
@click.option("--even-classes", is_flag=True, help="Draw rare classes as often as common ones, as pcnet-lite does.")
@click.option("--without", multiple=True, metavar="MODULE", help="Switch off one of the paper's modules.")
@click.option("--init", type=CHECKPOINT, help="Fine-tune this checkpoint: a file, or a shipped one's name.")
@click.option(
    "--set-aside",
    type=click.FloatRange(0, 0.5),
    default=0.25,
    show_default=True,
    help="The share of the pictures that judge a fine-tuning. With 0, it trains on all and keeps whatever comes out.",
)
@click.option("--cache/--no-cache", default=None, help="Cache frozen features on disk, in place of augmenting.")
@click.option("--bf16", is_flag=True, help="Mixed precision on a CPU that has bfloat16.")
@click.option("--random-backbone", is_flag=True, help="Download nothing. For trying the pipeline only.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--out", type=PATH, default="pcnet.pth", show_default=True)
@threads_option
def train(out: Path, threads: int | None, **settings: Any) -> None:
    """Train a head on a frozen backbone. Run it again to resume a run that was broken off."""
    with needs("train"):
        from fsseg.train.run import Settings, train
    train(Settings(**settings), out, threads)
