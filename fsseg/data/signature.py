"""What a model takes and gives. Models state it, and bundles store it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    """All that the runtime knows of a model."""

    preset: str
    fingerprint: str  # the checkpoint's
    size: int  # side of the pictures that the backbone sees
    mask_size: int  # side of the support graph's masks and of the query graph's logits
    closeups: bool  # whether a small object is also shown to the support graph enlarged
    concepts_per_pass: int  # the most concepts that one run of the query graph takes
    concept_shapes: dict[str, list[int]]  # one concept's tensors, without the leading axis
