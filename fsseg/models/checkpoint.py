"""Checkpoints: a configuration, trained tensors, and the frozen backbone's hub name and digest."""

import hashlib
import io
import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fsseg.errors import FssegError
from fsseg.formats.files import PathLike, write_atomically
from fsseg.formats.versions import Document, Format
from fsseg.models.backbones import tensors_digest
from fsseg.models.base import FewShotModel, ModelConfig, Tensors
from fsseg.models.presets import PRESETS, build_model, preset_config
from fsseg.models.splitter import Splitter
from fsseg.spec import Signature
from fsseg.weights import splitter_path


def _to_version_2(stored: Document) -> Document:
    """Switch off the modules that version 1's PCNet and IPRNet lack. The tensors, and so the fingerprint, stay."""
    match stored:
        case {"config": {"preset": "pcnet-r50" | "pcnet-vgg16"} as config}:
            lacking = dict.fromkeys(("standardisation", "shared_projection", "fusion"), False)
            return stored | {"config": {**config, **lacking}}
        case {"config": {"preset": "iprnet-r50" | "iprnet-r101"} as config}:
            return stored | {"config": {**config, "standardisation": False}}
    return stored


FORMAT = Format("fsseg-checkpoint", (_to_version_2,))
# Names are part of the fingerprint, so a module that is renamed keeps its old name in the file.
STORED_PREFIXES = {"gate.mlp.": "gate.bend."}
WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")  # DistributedDataParallel's and torch.compile's


@dataclass(frozen=True)
class Checkpoint:
    source: str  # what messages call it
    config: ModelConfig
    tensors: Tensors  # the head's; and the backbone's, if it is random and so not on the hub
    backbone_digest: str
    training: dict[str, Any]  # how it was made, and in an unfinished run what resuming needs

    @classmethod
    def of(cls, model: FewShotModel, training: dict[str, Any] | None = None) -> "Checkpoint":
        tensors = {
            _stored_name(name): value.detach().to("cpu", copy=True).contiguous()
            for name, value in model.state_dict().items()
            if not name.startswith(("splitter.", "backbone.") if model.backbone.pretrained else "splitter.")
        }
        return cls("The model", model.config, tensors, model.backbone.digest, training or {})

    @classmethod
    def load(cls, path: PathLike) -> "Checkpoint":
        if not Path(path).is_file():
            raise FssegError(f"There is no checkpoint at {path}.")
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # the unpickler raises nearly any type on a damaged file
            raise FssegError(
                f"Cannot open {path}: it is damaged, or holds more than tensors and plain values, "
                "which is unsafe to load."
            ) from error
        if not isinstance(stored, dict) or stored.get("format") != FORMAT.name:
            raise FssegError(f"{path} is not an fsseg checkpoint. Make one with `fsseg train`.")
        stored = FORMAT.migrate(stored, path)
        try:
            config = preset_config(**stored["config"])
            tensors = {WRAPPER_PREFIXES.sub("", name): value.detach() for name, value in stored["state_dict"].items()}
            checkpoint = cls(str(path), config, tensors, stored["backbone_digest"], stored["training"])
        except (KeyError, TypeError, AttributeError) as error:
            raise FssegError(f"{path} is not a whole checkpoint ({error!r}).") from error
        # timm takes a name as an instruction to fetch from anywhere, so a file may not choose one.
        if config.backbone != PRESETS[config.preset].config.backbone:
            raise FssegError(f"{path} names the backbone {config.backbone}, which is not {config.preset}'s.")
        return checkpoint

    def save(self, path: PathLike) -> None:
        stored = {
            **FORMAT.header,
            "config": asdict(self.config),
            "backbone_digest": self.backbone_digest,
            "state_dict": self.tensors,
            "training": self.training,
        }
        content = io.BytesIO()
        torch.save(stored, content)
        write_atomically(path, content.getvalue())

    @property
    def fingerprint(self) -> str:
        """Binds concepts to these weights. It leaves out the configuration, whose fields may grow."""
        parts = [self.config.preset, self.backbone_digest, tensors_digest(self.tensors)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def build(self, size: int | None = None) -> FewShotModel:
        """The model in eval mode, at its own size or another."""
        pretrained = not any(name.startswith("backbone.") for name in self.tensors)
        model = build_model(replace(self.config, size=size or self.config.size), pretrained)
        self.restore(model)
        return model

    def deploy(self, size: int | None = None) -> FewShotModel:
        """The model as it finds objects: with the splitter that is shipped for its backbone, if there is one."""
        model, path = self.build(size), splitter_path(self.config.backbone)
        if model.backbone.pretrained and path.is_file():
            model.splitter = Splitter.load(path)
        return model

    def restore(self, model: FewShotModel) -> None:
        expected = Checkpoint.of(model).tensors
        for name in sorted(expected.keys() | self.tensors.keys()):
            if name not in self.tensors:
                raise FssegError(f"{self.source} lacks the tensor {name}.")
            if name not in expected or expected[name].shape != self.tensors[name].shape:
                raise FssegError(f"{self.source} has a tensor {name} that does not fit {model.config.preset}.")
            if not self.tensors[name].isfinite().all():
                raise FssegError(f"{self.source} has NaN or infinity in the tensor {name}.")
        stored_names = {name: _stored_name(name) for name in model.state_dict()}
        state = {name: self.tensors[stored] for name, stored in stored_names.items() if stored in self.tensors}
        model.load_state_dict(state, strict=False)
        if model.backbone.digest != self.backbone_digest:
            raise FssegError(f"timm/{self.config.backbone} is not the backbone that {self.source} was trained on.")


def _stored_name(name: str) -> str:
    for prefix, stored in STORED_PREFIXES.items():
        if name.startswith(prefix):
            return stored + name.removeprefix(prefix)
    return name


def signature_of(model: FewShotModel, fingerprint: str) -> Signature:
    size, mask_size, device = model.config.size, model.mask_size, model.backbone.mean.device
    with torch.no_grad():
        pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8, device=device)
        masks = torch.full((1, 2, mask_size, mask_size), 0.5, device=device)
        concept = model.run("support", {"pixels": pixels, "masks": masks})
        descriptor_shape = None
        if side := model.crop_size:
            mask = masks[0, 0, : side * mask_size // size, : side * mask_size // size]
            crop = {"crop": pixels[0, :side, :side], "crop_mask": mask}
            descriptor_shape = list(model.run("crop", crop | concept)["descriptor"].shape)
    shapes = {name: list(tensor.shape[1:]) for name, tensor in concept.items()}
    return Signature(
        model.config.preset,
        fingerprint,
        size,
        mask_size,
        model.closeups,
        model.concepts_per_pass,
        shapes,
        model.crop_size,
        descriptor_shape,
        splits=model.splitter is not None,
    )
