"""Choosing and opening a backend."""

import logging
from pathlib import Path
from types import ModuleType

from fsseg.errors import FssegError, require
from fsseg.runtime.backends.base import Backend
from fsseg.runtime.bundle import Bundle

log = logging.getLogger("fsseg")

# name: (class, the extra that it needs). The backends that run a bundle come fastest first.
BACKENDS = {
    "tensorrt": ("TensorRTBackend", "tensorrt"),
    "cuda": ("CudaBackend", "gpu"),
    "cpu": ("CpuBackend", "cpu"),
    "torch": ("TorchBackend", "export"),
}


def open_backend(path: Path, name: str, threads: int | None) -> Backend:
    """Open a bundle, or a checkpoint with `torch`."""
    if name != "auto" and name not in BACKENDS:
        raise FssegError(f"There is no backend {name!r}. Choose from auto, {', '.join(BACKENDS)}.")
    if not path.exists():
        raise FssegError(f"There is no bundle or checkpoint at {path}.")
    if path.is_file():
        if name not in ("auto", "torch"):
            raise FssegError(f"The {name} backend takes a bundle, and {path} is a file. Run `fsseg-export`.")
        return _create("torch", path, threads)
    if name == "torch":
        raise FssegError(f"The torch backend takes a checkpoint, and {path} is a folder.")
    bundle = Bundle.open(path)
    if name != "auto":
        return _create(name, bundle, threads)
    reasons = []
    for candidate in ("tensorrt", "cuda", "cpu"):
        try:
            return _create(candidate, bundle, threads)
        except FssegError as error:
            # Someone who has the GPU stack expects it to run, and must hear why it does not.
            level = logging.DEBUG if candidate == "cpu" or why_unavailable(candidate) else logging.WARNING
            log.log(level, "Not using the %s backend: %s", candidate, error)
            reasons.append(f"{candidate}: {error}")
    raise FssegError("No backend can run this bundle.\n  " + "\n  ".join(reversed(reasons)))


def why_unavailable(name: str) -> str | None:
    """What this machine lacks for a backend, or None if it has all that it needs."""
    try:
        _module(name).check_available()
    except FssegError as error:
        return str(error)
    return None


def _module(name: str) -> ModuleType:
    return require(f"{__name__}.{name}", BACKENDS[name][1])


def _create(name: str, source: Bundle | Path, threads: int | None) -> Backend:
    backend: Backend = getattr(_module(name), BACKENDS[name][0])(source, threads)
    log.info("Using the %s backend", name)
    return backend
