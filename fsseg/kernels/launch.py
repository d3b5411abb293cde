"""The kernel's launch contract, which Triton's launch and the driver's both follow."""

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

Pointer = TypeVar("Pointer")  # a tensor for Triton, an address for the driver

BELOW_ANY_COSINE = -2.0
SCRATCH_POINTERS = (0, 0)  # Triton appends these to a compiled kernel's arguments; ours use neither


@dataclass(frozen=True)
class Operands(Generic[Pointer]):
    """The kernel's arguments, in its order."""

    query: Pointer  # [1 or N, Q, D]
    support: Pointer  # [N, G, M, D]
    best: Pointer  # [N, G, Q] float32


@dataclass(frozen=True)
class Launch:
    """For a kernel that is specialised to one Q, G, M and D. N, the number of concepts, is free."""

    programs_per_concept: int
    spans: int  # into which a group's members are shared out

    def grid(self, concepts: int) -> tuple[int, int, int]:
        return concepts * self.programs_per_concept, self.spans, 1

    @property
    def fill(self) -> float | None:
        """What `best` must hold before each launch, if anything: spans meet in it by an atomic maximum."""
        return BELOW_ANY_COSINE if self.spans > 1 else None


@dataclass(frozen=True)
class Cubin:
    """A compiled kernel, with what Triton would otherwise know itself."""

    file: str
    entry: str
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class Packer(Cubin):
    """Takes (tokens, packed), with one program for each token."""

    row_bytes: int  # of a packed token


@dataclass(frozen=True)
class CubinLaunch(Launch, Cubin):
    """A bundle stores these fields in kernels.json."""

    packer: Packer | None = None  # the query and the support go through it first; version 0.1 had none

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "CubinLaunch":
        return replace(cls(**stored), packer=Packer(**stored["packer"])) if stored.get("packer") else cls(**stored)
