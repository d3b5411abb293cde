import io
import json

import numpy as np
import pycocotools.mask
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fsseg import FssegError, Result
from tests.helpers import ground


def result_of(scores=None, **logits):
    shape = next(iter(logits.values())).shape
    cells = {position: np.asarray(values, np.float32) for position, values in enumerate(logits.values())}
    return Result.from_logits(ground(shape), list(logits), scores or [0.9] * len(logits), cells)


@pytest.fixture
def result():
    mug, bowl = -np.ones((2, 20, 30))
    mug[2:6, 3:9], mug[10:12, 20:22], bowl[4:8, 7:12] = 1, 1, 2
    return result_of(mug=mug, bowl=bowl, cat=-np.ones((20, 30)))


def test_the_higher_logit_takes_a_pixel(result):
    assert np.bincount(result.labels.ravel()).tolist() == [556, 24, 20]
    assert (result["mug"].box, result["bowl"].box) == ((3, 2, 22, 12), (7, 4, 12, 8))
    assert (result["cat"].found, result["cat"].box, result["cat"].mask.any(), result["cat"].objects) == (
        False,
        None,
        False,
        [],
    )
    assert "dog" not in result
    with pytest.raises(FssegError, match="mug, bowl, cat"):
        result["dog"]


@pytest.mark.parametrize(("car_score", "winner"), [(0.85, "bus"), (0.9, "car"), (1.0, "car")])
def test_the_odds_of_presence_join_the_logits(car_score, winner):
    """The bus leads by 2 in logits, and e squared is 7.39. The car's odds are 5.67, 9 and infinite; the bus's, 1."""
    car, bus = -np.ones((2, 10, 10))
    car[2:8, 2:8], bus[2:8, 2:8] = 1, 3
    result = result_of([car_score, 0.5], car=car, bus=bus)
    assert {name: item.mask.sum() for name, item in result.items() if item.found} == {winner: 36}


def test_a_sure_concept_takes_no_pixel_that_it_does_not_mark():
    cat, dog = -0.1 * np.ones((2, 10, 10))
    cat[:, 0], cat[:, 9], dog[:, 4:6] = 1, 1, 0.1
    assert result_of([1.0, 0.0], cat=cat, dog=dog).labels[0].tolist() == [1, 0, 0, 0, 2, 2, 0, 0, 0, 1]


@pytest.mark.parametrize(("bus_columns", "bus_area"), [(21, 0), (23, 30)])
def test_the_rim_of_a_rival_s_object_is_not_a_find(bus_columns, bus_area):
    car, bus = -np.ones((2, 10, 30))
    car[:, :20], bus[:, :bus_columns] = 2, 1
    result = result_of(car=car, bus=bus)
    assert (result["car"].mask.sum(), result["bus"].mask.sum()) == (200, bus_area)
    assert result["bus"].found == bool(bus_area)


def test_each_object_has_a_box_area_centre_and_outline(result):
    large, small = result["mug"].objects
    assert (small.box, small.area, small.centre) == ((20, 10, 22, 12), 4, (21, 11))
    assert large.area == 20
    assert large.outline.tolist() == [[3, 2], [9, 2], [9, 4], [7, 4], [7, 6], [3, 6]]
    assert json.loads(json.dumps(result.to_dict()))["concepts"][0]["objects"][1]["centre"] == [21, 11]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 25), st.integers(1, 25), st.floats(0.1, 0.9))
def test_objects_match_scipy_and_survive_coco(height, width, density):
    ndimage = pytest.importorskip("scipy.ndimage")
    mask = np.random.default_rng(height * width).random((height, width)) < density
    labelled, count = ndimage.label(mask, np.ones((3, 3)))
    result = result_of(thing=mask - 0.5)
    decoded = [pycocotools.mask.decode(item["segmentation"]) > 0 for item in result.to_coco()]
    assert sorted(each.tobytes() for each in decoded) == sorted((labelled == n + 1).tobytes() for n in range(count))
    for region in result["thing"].objects:
        x, y = region.outline.T
        assert (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 == ndimage.binary_fill_holes(region.crop).sum()


def test_supervision_gets_a_row_for_each_object(result):
    pytest.importorskip("supervision")
    detections = result.to_supervision()
    assert detections.area.tolist() == [20, 4, 20]
    assert detections.class_id.tolist() == [0, 0, 1]
    assert detections["class_name"].tolist() == ["mug", "mug", "bowl"]
    assert len(result_of(cat=-np.ones((4, 4))).to_supervision()) == 0


def test_a_notebook_shows_the_overlay():
    logits = -np.ones((100, 100))
    logits[50:80, 10:60] = 1
    result = result_of(mug=logits)
    changed = (np.asarray(Image.open(io.BytesIO(result._repr_png_()))) != result.frame).any(2)
    assert changed[50:80, 10:60].all()
    assert not changed[82:].any()
