"""How pcnet-base is made from pcnet-lite."""

import numpy as np
import pytest

from fsseg.io.datasets import Dataset, Picture
from fsseg.train.enlarging.pictures import evenly, with_voc_classes

torch = pytest.importorskip("torch")

from fsseg.models.presets import build_model, preset_config  # noqa: E402
from fsseg.models.splitter import Splitter  # noqa: E402
from fsseg.train.enlarging.carry import carry_head, carry_splitter  # noqa: E402

GRID = 4


@pytest.fixture
def views():
    """The new backbone's tokens are the old one's, turned into more channels. So nothing need be lost."""
    torch.manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(24, 16))[0].T
    old = torch.nn.functional.normalize(torch.randn(21, 1, 3, GRID**2, 16), dim=-1)
    return [(each, each @ rotation) for each in old]


def test_a_carried_splitter_gives_what_the_old_one_gave(views):
    *seen, (old_tokens, new_tokens) = views
    old, picture = Splitter(3 * 16).eval(), torch.randn(1, 3, 4 * GRID, 4 * GRID)
    new = carry_splitter(old, seen).eval()
    torch.testing.assert_close(new(new_tokens, picture), old(old_tokens, picture), atol=2e-3, rtol=0)


def test_a_carried_head_outlines_as_the_old_one_did(views):
    *seen, tokens = views
    old, new = (
        build_model(preset_config(preset, size=14 * GRID, backbone_shape=(channels, 2)), pretrained=False)
        for preset, channels in (("pcnet-lite", 16), ("pcnet-base", 24))
    )
    carry_head(old, new, seen)
    picture, verdicts = torch.randn(1, 3, 16, 16), (torch.randn(1, 16, 48), 5 * torch.randn(1, 16), torch.randn(1, 6))
    outlines = [
        model.outliner({"tokens": own, "picture": picture}, *verdicts)
        for model, own in zip((old, new), tokens, strict=True)
    ]
    torch.testing.assert_close(*outlines, atol=2e-3, rtol=0)
    assert torch.equal(new.embed_cues.weight, old.embed_cues.weight)


def picture(name, *ids):
    labels = np.array([[*ids, 0, 255]], np.uint8)
    return Picture(name, dict.fromkeys(ids, 1), lambda: (None, labels))


def test_a_class_that_voc_lacks_is_never_trained_on():
    voc = Dataset({1: "aeroplane", 2: "person"}, [])
    coco = Dataset({1: "person", 2: "kite", 3: "airplane"}, [picture("a", 1, 2, 3), picture("kite alone", 2)])
    [only] = with_voc_classes(coco, voc, 10)
    assert only.areas == {1: 1, 2: 1}
    assert only.read()[1].tolist() == [[2, 0, 1, 0, 255]]


def test_a_rare_class_gets_its_turn():
    dataset = Dataset({1: "common", 2: "rare"}, [picture("a", 1), picture("b", 1), picture("c", 1), picture("d", 2)])
    assert [each.name for each in evenly(dataset, [1, 2], 3)] == ["a", "d", "b"]
