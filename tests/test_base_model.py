"""The shipped `pcnet-base`, in PyTorch. It exports by the code that the default's tests cover."""

import numpy as np
import pytest

from fsseg import Concept, FssegError, Segmenter
from fsseg.io.samples import PASTED, coins, motorcycle
from fsseg.weights import shipped_checkpoints
from tests.helpers import FIXTURES, disc, iou

pytest.importorskip("torch")


@pytest.fixture(scope="module")
def base():
    with Segmenter(shipped_checkpoints()["pcnet-base"], "torch") as segmenter:
        yield segmenter


@pytest.fixture(scope="module")
def motorbike(base):
    return base.teach([motorcycle()[0]], "motorcycle")


def test_it_marks_every_coin_and_sees_no_motorcycle_among_them(base, motorbike):
    shot, frame = coins()
    result = base.segment(frame, [base.teach([shot], "coin"), motorbike])
    truth = np.any([disc(frame.shape[:2], place, radius) for *_, radius, place in PASTED], axis=0)
    assert iou(result["coin"].mask, truth) > 0.85
    assert not result["motorcycle"].found
    for *_, radius, place in PASTED[:3]:  # these touch each other
        assert max(iou(thing.mask, disc(frame.shape[:2], place, radius)) for thing in result.objects) > 0.8


def test_it_follows_a_thing_that_moves(base, motorbike):
    shot, tracker = motorcycle()[0], base.tracker(motorbike)
    tracks = set()
    for shift in (0, 6, 12):
        image, truth = (np.roll(each[:, ::-1], shift, axis=1) for each in (shot.image, shot.mask == 1))
        thing = tracker.update(image).objects[0]
        assert iou(thing.mask, truth) > 0.8
        tracks.add(thing.track)
    assert len(tracks) == 1


def test_the_default_s_concepts_are_refused(base):
    with pytest.raises(FssegError, match="another checkpoint"):
        base.segment(motorcycle()[1], Concept.load(FIXTURES.with_name("v1-default") / "motorcycle.safetensors"))
