"""Checking the splitter's cuts: touching pieces are one object if, together, they are more like what was taught."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fsseg.geometry.regions import Region, touching_groups, union
from fsseg.runtime.looks import Candidate
from fsseg.runtime.naming import Namer

MOST_GROUPS = 3  # in a frame, the largest; each takes up to three runs of the crop graph
# What the whole must gain in likeness over its two largest pieces: the first if one is a chip, the second if they
# are equals, as two things of a kind are.
GAIN_FOR_A_CHIP, GAIN_FOR_EQUALS = -0.04, 0.07
MOST_GAIN = 0.5  # of the whole's distance from its exemplar: close to a likeness of 1, there is little left to gain


def join_pieces(
    candidates: Sequence[Candidate], namer: Namer, describe: Callable[[Region], np.ndarray]
) -> list[Candidate]:
    """The candidates in their order, with a whole in its largest piece's place. Those it describes keep that."""
    known = [each for each in candidates if namer.knows(each.concept)]
    groups = [
        sorted((known[index] for index in group), key=lambda each: -each.region.area)
        for group in touching_groups([each.region for each in known])
        if len(group) > 1
    ]
    renewed: dict[Candidate, Candidate | None] = {}
    for pieces in sorted(groups, key=lambda pieces: -pieces[0].region.area)[:MOST_GROUPS]:
        whole = _whole(pieces)
        descriptors = [describe(each.region) for each in (whole, pieces[0])]
        own, largest = map(namer.likeness, descriptors)
        ratio = pieces[1].region.area / pieces[0].region.area
        needed = min(GAIN_FOR_A_CHIP + (GAIN_FOR_EQUALS - GAIN_FOR_A_CHIP) * ratio, MOST_GAIN * (1 - own))
        # A heap also gains on its pieces, by being larger and sharper, but stays unlike any one thing. So the more of
        # the whole lies in pieces that are not described, the nearer it must itself come to an exemplar.
        needed += (1 - own) * sum(each.region.area for each in pieces[2:]) / whole.region.area
        # The likeness under which the second piece leaves that gain, with the two weighed by area.
        bar = ((own - needed) * (1 + ratio) - largest) / ratio
        if bar < 1:  # which no cosine passes
            descriptors.append(describe(pieces[1].region))
        if bar >= 1 or namer.likeness(descriptors[2]) < bar:
            renewed |= {**dict.fromkeys(pieces), pieces[0]: replace(whole, descriptor=descriptors[0])}
        else:
            renewed |= {each: replace(each, descriptor=own) for each, own in zip(pieces, descriptors[1:], strict=False)}
    return [kept for each in candidates if (kept := renewed.get(each, each))]


def _whole(pieces: Sequence[Candidate]) -> Candidate:
    return replace(
        pieces[0],
        region=union([each.region for each in pieces]),
        score=max(each.score for each in pieces),
        evidence=np.average([each.evidence for each in pieces], 0, [each.region.area for each in pieces]),
    )
