import json
import math
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fsseg import FssegError, Segmenter
from fsseg.io.datasets import Dataset, Picture, open_dataset
from tests.helpers import fsseg, iou, refusal, scene

torch = pytest.importorskip("torch")

from fsseg.models.base import PresenceGate  # noqa: E402
from fsseg.models.checkpoint import Checkpoint  # noqa: E402
from fsseg.models.presets import build_model, preset_config  # noqa: E402
from fsseg.train import recipes  # noqa: E402
from fsseg.train.augment import augment  # noqa: E402
from fsseg.train.episodes import EpisodeSource  # noqa: E402
from fsseg.train.feed import StepEpisodes  # noqa: E402
from fsseg.train.presence import Trials, balance_gate  # noqa: E402
from fsseg.train.run import Settings, train  # noqa: E402


def interfere(monkeypatch, name, call, change):
    """Pass the result of a recipe's loss function through `change` on its given call."""
    original, calls = getattr(recipes, name), []

    def losses(*arguments):
        calls.append(None)
        return change(original(*arguments)) if len(calls) == call else original(*arguments)

    monkeypatch.setattr(recipes, name, losses)
    monkeypatch.setattr("fsseg.train.run.SAVE_SECONDS", 0)
    return calls


def interrupt(_):
    raise KeyboardInterrupt


def test_training_on_a_user_s_folder_learns_and_logs(own_set, tiny_checkpoint, tmp_path):
    torch.manual_seed(0)
    Checkpoint.of(build_model(Checkpoint.load(tiny_checkpoint).config, pretrained=False)).save(tmp_path / "new.pth")
    fsseg("train", "--data", own_set, "--init", tmp_path / "new.pth", "--steps", 80, "--out", tmp_path / "a.pth")
    totals = [row["outline"] for row in map(json.loads, (tmp_path / "a.loss.jsonl").read_text().splitlines())]
    assert len(totals) == 80
    assert np.mean(totals[-10:]) < 0.6 * np.mean(totals[:3])
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "a.loss.jsonl",
        "a.loss.png",
        "a.pth",
        "new.pth",
    ]
    segmenter = Segmenter(tmp_path / "a.pth")
    frame, truth = scene("red", centre=(80, 52))
    assert iou(segmenter.segment(frame, segmenter.teach([scene("red")]), threshold=0).labels == 1, truth) > 0.7


@pytest.mark.parametrize(
    ("losses", "cache"), [("lite_losses", True), ("base_learner_losses", False), ("pcnet_losses", False)]
)
def test_a_resumed_run_equals_an_unbroken_one(own_set, tiny_checkpoint, tmp_path, monkeypatch, losses, cache):
    settings = Settings(own_set, steps=3, batch_size=2, cache=cache, set_aside=0)
    if losses == "lite_losses":
        settings = replace(settings, init=tiny_checkpoint)
    else:
        settings = replace(settings, preset="pcnet-vgg16", size=32, random_backbone=True)
    unbroken = train(settings, tmp_path / "a.pth")
    earlier = (tmp_path / "a.pth").read_bytes()
    calls = interfere(monkeypatch, losses, 2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path / "a.pth")
    assert (tmp_path / "a.pth").read_bytes() == earlier
    assert train(settings, tmp_path / "a.pth").fingerprint == unbroken.fingerprint
    assert len(calls) == 4  # only the broken step ran twice


def test_a_loss_that_is_not_finite_stops_the_run(own_set, tiny_checkpoint, tmp_path, monkeypatch):
    interfere(monkeypatch, "lite_losses", 3, lambda terms: {name: term * np.nan for name, term in terms.items()})
    message = refusal("train", "--data", own_set, "--init", tiny_checkpoint, "--steps", 5, "--out", tmp_path / "a.pth")
    [kept] = tmp_path.glob("*.pth")
    assert "not finite at step 3" in message and str(kept) in message
    assert Checkpoint.load(kept).training["run"]["done"] == 2
    assert Segmenter(kept).backend == "torch"


def test_two_processes_give_what_one_gives(own_set, tiny_checkpoint, tmp_path):
    arguments = ["train", "--data", own_set, "--init", tiny_checkpoint, "--steps", "4", "--set-aside", "0", "--out"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "fsseg"]
    if torch.cuda.device_count() == 1:
        pytest.skip("two processes cannot share one GPU")
    subprocess.run([*launcher, *arguments, tmp_path / "two.pth"], check=True, timeout=300)
    fsseg(*arguments, tmp_path / "one.pth")
    start, one, two = (
        Checkpoint.load(path).tensors["embed_cues.weight"]
        for path in (tiny_checkpoint, tmp_path / "one.pth", tmp_path / "two.pth")
    )
    assert (one - two).norm() < 0.05 * (one - start).norm()


def test_a_fold_trains_the_same_without_its_classes_pictures(own_set, tiny_checkpoint, tmp_path):
    trimmed = shutil.copytree(own_set, tmp_path / "set")
    for picture in open_dataset(trimmed, "train").pictures:
        if 1 in picture.areas:
            (trimmed / "images" / f"{picture.name}.png").write_bytes((own_set / "images" / "1.png").read_bytes())
    first, second = (
        train(Settings(data, fold=0, init=tiny_checkpoint, steps=6, set_aside=0), tmp_path / "a.pth")
        for data in (own_set, trimmed)
    )
    assert first.fingerprint == second.fingerprint
    assert first.config.classes == (2, 3)


def test_a_short_fine_tuning_keeps_the_gate(own_set, tiny_checkpoint, tmp_path):
    train(Settings(own_set, init=tiny_checkpoint, steps=1, set_aside=0), tmp_path / "a.pth")
    segmenter = Segmenter(tmp_path / "a.pth")
    red = segmenter.teach([scene("red")])
    present, absent = (segmenter.segment(scene(colour, seed=1)[0], red)["object"].score for colour in ("red", "blue"))
    assert present > 0.9 and absent < 0.1


@pytest.mark.parametrize(("copies", "expected"), [(50, 0.6), (1, 0.0)])
def test_the_gate_is_offset_to_equal_errors_if_there_are_many(copies, expected):
    """One present trial in two is missed by 0.58, and the first false alarm comes at 0.9. Others do not count."""
    gate = PresenceGate(1).requires_grad_(False)
    for parameter in gate.parameters():
        parameter.zero_()
    gate.direct.weight += 1
    rows = [(2.0, True, True), (-0.58, True, True), (-0.9, False, True), (-3.0, False, True), (-0.1, False, False)]
    logits, present, hardest = (torch.tensor(column * copies) for column in zip(*rows, strict=True))
    assert balance_gate(gate, Trials(logits[:, None], present, hardest)) == pytest.approx(expected, abs=1e-6)
    assert gate.logit(torch.zeros(1, 1)).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("even", "share"), [(True, 1 / 2), (False, 3 / 4)])
def test_how_often_a_common_class_is_drawn(tiny_checkpoint, tmp_path, even, share):
    image, mask = scene("red")
    pictures = [Picture(str(n), {n // 6 + 1: 1}, lambda n=n: (image, mask * np.uint8(n // 6 + 1))) for n in range(8)]
    model, dataset = Checkpoint.load(tiny_checkpoint).build(), Dataset({1: "common", 2: "rare"}, pictures)
    source, rng = EpisodeSource(model, dataset, tmp_path, None, even_classes=even), np.random.default_rng(0)
    assert np.mean([source.draw(rng, 1).class_id == 1 for _ in range(1000)]) == pytest.approx(share, abs=0.05)


def test_a_class_that_is_never_alone_shares_its_pictures_turns(tiny_checkpoint, tmp_path):
    """Class 1 is in all eight pictures, and classes 2 and 3 are beside it in four each; 4 has four to itself."""
    image, mask = scene("red")
    contents = [(1, 2)] * 4 + [(1, 3)] * 4 + [(4,)] * 4
    pictures = [
        Picture(str(n), dict.fromkeys(ids, 1), lambda ids=ids: (image, np.resize(np.uint8(ids), mask.shape)))
        for n, ids in enumerate(contents)
    ]
    model, dataset = Checkpoint.load(tiny_checkpoint).build(), Dataset(dict(enumerate("abcd", 1)), pictures)
    source, rng = EpisodeSource(model, dataset, tmp_path, None, even_classes=False), np.random.default_rng(0)
    drawn = np.bincount([source.draw(rng, 1).class_id for _ in range(3000)])[1:] / 3000
    assert drawn == pytest.approx([1 / 3, 1 / 6, 1 / 6, 1 / 3], abs=0.025)


def test_a_share_of_the_schedule_keeps_the_stages_in_proportion(own_set, tmp_path, monkeypatch):
    """On cached features, too, the base learner's remembered answers give the weights that fresh ones do."""
    pictures = len(open_dataset(own_set, "train").pictures)
    settings = Settings(own_set, "pcnet-vgg16", size=32, random_backbone=True, cache=True, schedule=0.01)
    remembered = train(settings, tmp_path / "a.pth")
    stages = Counter(json.loads(line)["stage"] for line in (tmp_path / "a.loss.jsonl").read_text().splitlines())
    assert stages == {"base learner": math.ceil(pictures / 12), "head": 2 * math.ceil(pictures / 4)}
    monkeypatch.setattr("fsseg.train.cache.DerivedFeatures.of", lambda *_: {})
    fresh = train(settings, tmp_path / "b.pth").build().state_dict()
    torch.testing.assert_close(remembered.build().state_dict(), fresh, atol=1e-4, rtol=1e-3)


def test_an_untrained_pcnet_s_logits_depend_on_its_features():
    """Otherwise SGD has next to no gradient, and stalls."""
    torch.manual_seed(0)
    model = build_model(preset_config("pcnet-vgg16", size=64, base_learner=False), pretrained=False)
    features = {"middle": torch.randn(2, 768, 8, 8).relu(), "deep": torch.randn(2, 512, 8, 8).relu()}
    concept = model.support({name: value[:, None] for name, value in features.items()}, torch.rand(2, 1, 2, 16, 16))
    assert model.query(features, concept)["rough_logits"].std() > 0.05


def test_augmentation_moves_the_picture_and_its_labels_together():
    image, mask = scene("red")
    torch.manual_seed(0)
    variants = [augment(image, mask.astype(np.uint8), 1) for _ in range(10)]
    assert all(iou(new[..., 1] < 75, labels == 1) > 0.9 for new, labels in variants)
    centres = [np.argwhere(labels == 1).mean(0)[1] for _, labels in variants]
    assert min(centres) < 52 and max(centres) > 62  # some are flipped


def test_workers_draw_the_episodes_that_one_process_draws(own_set, tiny_checkpoint):
    model, dataset = Checkpoint.load(tiny_checkpoint).build(), open_dataset(own_set, "train")
    stage = replace(recipes.recipe_for(model, dataset).stages[0], steps=5)
    steps = StepEpisodes(EpisodeSource(model, dataset, cache=None, autocast=None), stage, seed=(0,))
    alone, ahead = (
        [(seed, [each.query.source.tobytes() for each in episodes]) for seed, episodes in steps.starting_at(2, workers)]
        for workers in (0, 2)
    )
    assert alone == ahead
    assert len({query for _, queries in alone for query in queries}) == 3 * stage.batch_size


def test_settings_that_cannot_work_are_refused(own_set, tiny_checkpoint, tmp_path):
    base = ["train", "--data", own_set, "--random-backbone", "--out", tmp_path / "a.pth"]
    assert "pcnet-r50" in refusal(*base, "--preset", "unet")
    assert "multiple of 14" in refusal(*base, "--size", 100)
    assert "relation-loss" in refusal(*base, "--preset", "iprnet-r50", "--without", "prior")
    assert "not pcnet-r50" in refusal(*base, "--preset", "pcnet-r50", "--init", tiny_checkpoint)
    with pytest.raises(FssegError, match="two or more classes"):
        train(
            Settings(shutil.copytree(own_set, tmp_path / "one", ignore=shutil.ignore_patterns("[1-9]*"))),
            tmp_path / "a.pth",
        )


def test_training_reads_no_validation_picture(data, tiny_checkpoint, tmp_path):
    (tmp_path / "annotations").mkdir()
    for name in ("train2017", "annotations/instances_train2017.json"):
        (tmp_path / name).symlink_to(data / "coco" / name)
    checkpoint = train(Settings(tmp_path, fold=1, init=tiny_checkpoint, steps=2, set_aside=0), tmp_path / "a.pth")
    assert checkpoint.config.classes[:4] == (1, 3, 4, 5)
