"""Frozen features on disk, found by the pixels that made them, so that no entry can go stale."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from fsseg.formats.files import write_atomically
from fsseg.models.backbones import Backbone
from fsseg.models.base import FewShotModel, Tensors
from fsseg.models.checkpoint import signature_of
from fsseg.spec import Arrays

MAX_BYTES = 10 * 10**9  # for one backbone; past it, features are computed each time
Entry = Path | np.ndarray  # a view's file, or its pixels


def default_cache_folder() -> Path:
    return Path(os.environ.get("FSSEG_CACHE") or Path.home() / ".cache" / "fsseg")


class FeatureCache:
    """With no folder, it keeps nothing."""

    def __init__(self, backbone: Backbone, folder: Path | None, autocast: torch.dtype | None) -> None:
        self._backbone, self._autocast = backbone, autocast
        precision = str(autocast or torch.float32).removeprefix("torch.")
        self._folder = folder and folder / f"{backbone.name}-{backbone.digest[:12]}-{precision}"
        self._bytes = sum(path.stat().st_size for path in self._folder.glob("[0-9a-f]*")) if self._folder else 0

    def store(self, pixels: np.ndarray) -> Entry:
        """Cache the features of a [S, S, 3] uint8 view, if there is room."""
        if self._folder is None:
            return pixels
        path = self._folder / f"{hashlib.sha256(pixels.tobytes()).hexdigest()[:32]}.safetensors"
        if not path.exists():
            if self._bytes >= MAX_BYTES:
                return pixels
            write_atomically(path, content := safetensors.torch.save(self._in_fp16(pixels)))
            self._bytes += len(content)
        return path

    def load(self, entries: Sequence[Entry]) -> Tensors:
        """The views' features, each [B, ...] float32, on the backbone's device."""
        if not entries:
            return {}
        if self._folder is None:
            return self._extract(np.stack([np.asarray(entry) for entry in entries]))
        views = [safetensors.torch.load_file(e) if isinstance(e, Path) else self._in_fp16(e) for e in entries]
        device = self._backbone.mean.device
        batch = {name: torch.empty(len(views), *value.shape, device=device) for name, value in views[0].items()}
        for index, view in enumerate(views):
            for name, value in view.items():
                batch[name][index] = value
        return batch

    def _in_fp16(self, pixels: np.ndarray) -> Tensors:
        return {name: value[0].half().contiguous() for name, value in self._extract(pixels[None]).items()}

    def _extract(self, pixels: np.ndarray) -> Tensors:
        device = self._backbone.mean.device
        with torch.no_grad(), torch.autocast(device.type, self._autocast, enabled=self._autocast is not None):
            return self._backbone(torch.tensor(pixels, device=device).float())


class DerivedFeatures:
    """What a frozen module makes of cached views. It is small, and is kept in memory."""

    def __init__(self, derive: Callable[[Tensors], Tensors]) -> None:
        self._derive = derive
        self._known: dict[Path, Tensors] = {}

    @torch.no_grad()
    def of(self, entries: Sequence[Entry], features: Tensors) -> Tensors:
        """`features` are the entries' own, each [B, ...]. So is the result."""
        views = []
        for index, entry in enumerate(entries):
            known = self._known.get(entry) if isinstance(entry, Path) else None
            views.append(known or self._derive({name: value[index, None] for name, value in features.items()}))
            if isinstance(entry, Path):
                self._known[entry] = views[-1]
        return {name: torch.cat([view[name] for view in views]) for name in views[0]}


class CachedBackend:
    """A backend for a model in memory, whose backbone is a feature cache: for comparing heads on one backbone."""

    name = "cached"
    precision = "fp32"

    def __init__(self, model: FewShotModel, cache: FeatureCache | None = None) -> None:
        self._model, self.signature = model.eval(), signature_of(model.eval(), self.name)
        self._cache = cache or FeatureCache(model.backbone, default_cache_folder(), None)

    @torch.no_grad()
    def run(self, graph: str, feeds: Arrays) -> Arrays:
        device = self._model.backbone.mean.device
        tensors = {name: torch.tensor(array.copy(), device=device) for name, array in feeds.items()}
        outputs = self._model.run(graph, tensors, self._features)
        return {name: outputs[name].float().cpu().numpy() for name in self.signature.graphs[graph].outputs}

    def close(self) -> None:
        """It holds nothing but the model, which is its caller's."""

    def _features(self, views: torch.Tensor) -> Tensors:
        return self._cache.load([self._cache.store(pixels) for pixels in views.to("cpu", torch.uint8).numpy()])
