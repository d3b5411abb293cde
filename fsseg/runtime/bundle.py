"""A bundle on disk: its manifest, and its files checked against it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fsseg.data.signature import Signature
from fsseg.errors import FssegError
from fsseg.files import PathLike, check_format_version, file_digest

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.bin"
REFERENCE = "reference.safetensors"
KERNELS = "kernels.json"
ENGINES = "engines.json"
PENDING = ".fsseg-pending"  # a whole new bundle, while export copies it over an earlier one
GRAPHS = ("support", "query")

# The tensors on both sides of the query graph's `max_cosine` step, in a model that has one.
SIMILARITY_TENSORS = ("similarity_query", "similarity_support", "similarity_best")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    signature: Signature
    precision: str  # fp32, fp16 or int8
    digests: dict[str, str]  # SHA-256 by file name

    @classmethod
    def open(cls, folder: PathLike) -> "Bundle":
        folder = Path(folder) / PENDING if (Path(folder) / PENDING).is_dir() else Path(folder)
        path = folder / MANIFEST
        if not path.is_file():
            raise FssegError(f"{folder} is not a bundle: it has no {MANIFEST}. Make one with `fsseg-export`.")
        try:
            manifest = json.loads(path.read_bytes())
            check_format_version(manifest["format_version"], FORMAT_VERSION, path)
            signature = Signature(**manifest["signature"])
            return cls(folder.absolute(), signature, manifest["precision"], manifest["digests"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FssegError(f"{path} is damaged ({error!r}). Export the bundle again.") from error

    def manifest(self) -> dict[str, object]:
        return {
            "format": "fsseg-bundle",
            "format_version": FORMAT_VERSION,
            "precision": self.precision,
            "signature": asdict(self.signature),
            "digests": self.digests,
        }

    @property
    def digest(self) -> str:
        """Stands for all the bundle's files."""
        return hashlib.sha256(json.dumps(self.digests, sort_keys=True).encode()).hexdigest()

    def kernel(self, capability: int) -> dict[str, Any] | None:
        """The fused kernel's `file` and launch settings for a compute capability, if it was compiled."""
        launches = json.loads(self.file(KERNELS).read_bytes()) if KERNELS in self.digests else {}
        return launches.get(str(capability))

    def file(self, name: str) -> Path:
        """The path of one of the bundle's files, once it is known to be as it was exported."""
        path = self.folder / name
        if not path.is_file():
            raise FssegError(f"{path} is missing. Copy the whole bundle, or export it again.")
        if file_digest(path) != self.digests.get(name):
            raise FssegError(f"{path} is truncated or altered. Copy the bundle again, or export it again.")
        return path

    def graph(self, name: str) -> Path:
        """The checked path of the `support` or the `query` graph."""
        self.file(WEIGHTS)
        return self.file(f"{name}.onnx")
