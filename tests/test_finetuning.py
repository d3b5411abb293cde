import re

import pytest

from fsseg.io.datasets import open_dataset
from tests.helpers import fsseg, invoke, refusal, write_own_set

torch = pytest.importorskip("torch")

from fsseg.models.checkpoint import Checkpoint  # noqa: E402
from fsseg.train import recipes, run  # noqa: E402
from fsseg.train.finetuning import Figures, SetAside  # noqa: E402
from fsseg.weights import DEFAULT_CHECKPOINT  # noqa: E402


def fine_tune(data, start, out, steps=8):
    """What it printed, and which of the head and the gate it changed."""
    result = invoke("train", "--data", data, "--init", start, "--steps", steps, "--out", out)
    assert result.exit_code == 0, result.output
    before, after = (Checkpoint.load(path).tensors for path in (start, out))
    changed = {name for name in before if not before[name].equal(after[name])}
    return result.stderr, {"gate" if name.startswith("gate.") else "head" for name in changed}


@pytest.fixture
def blind_gate(monkeypatch):
    monkeypatch.setattr("fsseg.train.presence.balance_gate", lambda gate, _: gate.direct.bias.data.sub_(100))


@pytest.fixture
def ruined_head(monkeypatch):
    original = recipes.lite_losses
    monkeypatch.setattr(recipes, "lite_losses", lambda *given: {n: -term for n, term in original(*given).items()})


@pytest.fixture(scope="module")
def poor_checkpoint(tiny_checkpoint, tmp_path_factory):
    """Its masks are too small, which a few steps mend."""
    checkpoint, path = Checkpoint.load(tiny_checkpoint), tmp_path_factory.mktemp("poor") / "poor.pth"
    checkpoint.tensors["rounds.0.logit.bias"] -= 5
    checkpoint.save(path)
    return path


def test_a_better_head_is_kept_and_the_figures_are_printed(own_set, poor_checkpoint, tmp_path):
    printed, changed = fine_tune(own_set, poor_checkpoint, tmp_path / "a.pth")
    before, after = map(float, re.findall(r"mIoU ([\d.]+), present found \d+%, absent rejected", printed)[:2])
    assert "head" in changed and after > before + 5


def test_a_worse_gate_is_not_kept(own_set, poor_checkpoint, tmp_path, blind_gate):
    printed, changed = fine_tune(own_set, poor_checkpoint, tmp_path / "a.pth")
    assert changed == {"head"}
    assert "present found 0%" in printed and "Keeping the new head with the starting gate" in printed


def test_a_worse_head_is_not_kept(own_set, tiny_checkpoint, tmp_path, ruined_head):
    printed, changed = fine_tune(own_set, tiny_checkpoint, tmp_path / "a.pth")
    assert "head" not in changed and "Keeping the starting head" in printed


def test_concepts_still_fit_when_nothing_was_kept(own_set, tiny_checkpoint, tmp_path, ruined_head, blind_gate):
    printed, _ = fine_tune(own_set, tiny_checkpoint, tmp_path / "a.pth")
    assert "made them worse" in printed
    assert Checkpoint.load(tmp_path / "a.pth").fingerprint == Checkpoint.load(tiny_checkpoint).fingerprint


def test_the_pictures_set_aside_are_queries_alone_and_are_not_trained_on(
    own_set, tiny_checkpoint, tmp_path, monkeypatch
):
    aside = SetAside(open_dataset(own_set, "train"), 0.25, shots=2)
    spare = {picture.name for picture in aside.pictures}
    assert len(spare) == 4 and {episode.class_id for episode in aside.episodes} == {1, 2, 3}
    assert all({each.query, each.absent or each.query} <= spare - {*each.supports} for each in aside.episodes)
    assert spare.isdisjoint(name for each in aside.episodes for name in each.supports)
    seen, source = [], run.EpisodeSource
    monkeypatch.setattr(run, "EpisodeSource", lambda *given: seen.extend(given[1].pictures) or source(*given))
    fine_tune(own_set, tiny_checkpoint, tmp_path / "a.pth", steps=1)
    assert len(seen) == 14 and spare.isdisjoint(picture.name for picture in seen)


def test_a_set_too_small_to_spare_a_picture_says_so(tiny_checkpoint, tmp_path):
    printed, changed = fine_tune(write_own_set(tmp_path / "set", 3), tiny_checkpoint, tmp_path / "a.pth", steps=1)
    assert "too few pictures" in printed and "head" in changed


@pytest.mark.parametrize(("found", "rejected", "worse"), [(20, 95, True), (90, 85, False), (100, 0, False)])
def test_a_gate_that_trades_its_finds_for_silence_is_worse(found, rejected, worse):
    assert Figures(50, found, rejected).worse_than(Figures(50, 100, 0)) == worse


def test_a_shipped_checkpoint_is_taken_by_name(own_set, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(run, "train", lambda settings, out, threads: given.append((settings.init, threads)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pcnet-lite").mkdir()  # a bundle of that name is no checkpoint
    fsseg("train", "--data", own_set, "--init", "pcnet-lite", "--threads", 1)
    assert given == [(DEFAULT_CHECKPOINT, 1)]
    for command in (["train", "--data", own_set, "--init"], ["export", "--ckpt"]):
        assert "These come with fsseg: " in refusal(*command, "pcnet-light")
