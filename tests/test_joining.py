"""Which touching pieces become one object, given how like the shots each looks."""

from types import SimpleNamespace

import numpy as np
import pytest

from fsseg.geometry.regions import Region
from fsseg.runtime.joining import join_pieces
from fsseg.runtime.looks import Candidate

SIDE = 20


def row_of_squares(count):
    columns = np.broadcast_to(np.arange(count * SIDE) // SIDE, (SIDE, count * SIDE))
    return [Candidate(Region.of(columns == n), 0, 0.9, np.zeros((2, 1)), None) for n in range(count)]


@pytest.mark.parametrize(
    ("pieces", "each", "together", "objects"),
    [
        pytest.param(2, 0.70, 0.80, 1, id="two halves"),
        pytest.param(2, 0.70, 0.75, 2, id="two of a kind"),
        pytest.param(2, 0.91, 0.96, 1, id="two halves of a thing that looks much the same in part"),
        pytest.param(2, 0.95, 0.96, 2, id="two of a kind, each just like the shots"),
        pytest.param(3, 0.70, 0.80, 3, id="three of a kind, which look better together"),
        pytest.param(3, 0.80, 0.95, 1, id="three thirds"),
        pytest.param(20, 0.80, 0.95, 1, id="a thing cut into many pieces"),
        pytest.param(20, 0.50, 0.75, 20, id="a heap of blurred things"),
    ],
)
def test_pieces_are_joined_if_the_whole_is_more_like_the_shots(pieces, each, together, objects):
    namer, described = SimpleNamespace(knows=lambda _: True, likeness=float), []

    def describe(region):
        described.append(region)
        return each if region.area == SIDE**2 else together

    found = join_pieces(row_of_squares(pieces), namer, describe)
    assert len(found) == objects
    assert sum(candidate.region.area for candidate in found) == pieces * SIDE**2
    assert len(described) <= 3
