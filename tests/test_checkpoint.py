from pathlib import Path

import pytest

from fsseg import Concept, FssegError, Segmenter
from fsseg.weights import DEFAULT_CHECKPOINT
from tests.helpers import FIXTURES, iou, scene

torch = pytest.importorskip("torch")

from fsseg.models.checkpoint import Checkpoint  # noqa: E402


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def edited(tiny_checkpoint, tmp_path):
    def edit(change):
        stored = torch.load(tiny_checkpoint, weights_only=True)
        change(stored)
        torch.save(stored, tmp_path / "edited.pth")
        return tmp_path / "edited.pth"

    return edit


def test_version_1_s_checkpoint_bundle_and_concept_agree(tiny_checkpoint, segmenter):
    concept, frame = (
        Concept.load(tiny_checkpoint.parent / "red.safetensors"),
        scene("red", centre=(70, 60))[0],
    )
    eager, exported = (each.segment(frame, concept)["red"] for each in (Segmenter(tiny_checkpoint, "torch"), segmenter))
    assert iou(eager.mask, exported.mask) > 0.99
    assert eager.score == pytest.approx(exported.score, abs=0.01)


@pytest.mark.parametrize(
    ("preset", "released"),
    [("pcnet-r50", [-0.6145, -0.2588, -0.7977, -0.8068]), ("iprnet-r50", [0.1509, -0.5212, -0.4338, -0.3113])],
)
def test_version_1_s_paper_models_give_its_logits_and_take_its_concepts(preset, released, tmp_path):
    """Narrow, untrained heads. Release 0.1 wrote the files and gave these values."""
    stored = FIXTURES.with_name("v1-papers") / f"{preset}.pth"
    Checkpoint.load(stored).save(tmp_path / "again.pth")
    model = Checkpoint.load(tmp_path / "again.pth").build().requires_grad_(False)
    shot, frame = (scene("red", (41, 41), *disc)[0] for disc in (((20, 20), 10), ((26, 14), 9)))
    inside = torch.zeros(12, 12)
    inside[3:9, 3:9] = 1
    concept = model.run(
        "support", {"pixels": torch.tensor(shot)[None], "masks": torch.stack([inside, 1 - inside])[None]}
    )
    logits = model.query(model.backbone(torch.tensor(frame)[None].float()), concept)["logits"]
    assert logits[0, 4, ::3].tolist() == pytest.approx(released, abs=2e-3)
    red = Concept.load(stored.with_suffix(".safetensors"))
    assert Segmenter(stored, "torch").segment(frame, red)["red"].mask.shape == (41, 41)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
def test_wrapped_keys_load(edited, segmenter, prefix):
    path = edited(lambda stored: stored.update(state_dict={prefix + k: v for k, v in stored["state_dict"].items()}))
    assert Segmenter(path).signature.fingerprint == segmenter.signature.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored["state_dict"].pop("gate.mean"), "lacks the tensor gate.mean"),
        (lambda stored: stored["state_dict"].update(extra=torch.zeros(1)), "extra that does not fit"),
        (lambda stored: stored["state_dict"]["gate.mean"].fill_(torch.nan), "NaN"),
        (lambda stored: stored.pop("config"), "not a whole checkpoint"),
        (lambda stored: stored.pop("format"), "not an fsseg checkpoint"),
        (lambda stored: stored.update(format_version=3), "version 3"),
        (lambda stored: stored.update(backbone_digest="0"), "not the backbone"),
        (lambda stored: stored["config"].update(backbone="local-dir:elsewhere"), "not pcnet-lite's"),
    ],
)
def test_a_wrong_checkpoint_is_refused(edited, change, message):
    with pytest.raises(FssegError, match=message):
        Checkpoint.load(edited(change)).build()


def test_a_pickle_is_never_run(edited, tmp_path):
    with pytest.raises(FssegError, match="unsafe"):
        Checkpoint.load(edited(lambda stored: stored.update(training=Trap(tmp_path / "sprung"))))
    assert not (tmp_path / "sprung").exists()


def test_the_default_checkpoint_holds_the_head_alone():
    checkpoint = Checkpoint.load(DEFAULT_CHECKPOINT)
    assert sum(tensor.numel() for tensor in checkpoint.tensors.values()) < 300_000
    assert checkpoint.config.classes == tuple(range(1, 21))
