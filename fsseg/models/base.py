"""What every model has: a frozen backbone, one method for each graph, and a presence gate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fsseg.geometry.resize import TAPS, average_taps
from fsseg.kernels.dispatch import max_cosine
from fsseg.models.backbones import Backbone, ConvNet
from fsseg.models.blocks import Resample
from fsseg.models.conditioning import Standardise
from fsseg.models.splitter import Splitter

Tensors = dict[str, Tensor]
Extractor = Callable[[Tensor], Tensors]  # from pixels to features, as `Backbone` is


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Stored in the checkpoint, so fields hold plain numbers, strings and tuples."""

    preset: str
    backbone: str  # its name in timm
    size: int  # side of the pictures that the backbone sees
    classes: tuple[int, ...] = ()  # the ids of the classes that it was trained on


@dataclass(frozen=True, kw_only=True)
class ConvNetConfig(ModelConfig):
    width: int = 256
    standardisation: bool = True  # of the features that are matched


class FewShotModel(nn.Module, ABC):
    """Training, eager inference and export all call `support` and `query` on what `backbone` gives.

    The backbone is frozen, so training may read its features from a cache, in FP16.
    """

    config: ModelConfig
    backbone: Backbone
    gate: "PresenceGate"
    splitter: Splitter | None  # trained apart, and stored apart
    mask_size: int  # side of the masks that come in and of the logits that go out
    concepts_per_pass: int
    closeups = False  # whether a small object is also shown enlarged
    crop_size: int | None = None  # side of the crop graph's pictures, in a model that has one

    def __init__(self) -> None:
        super().__init__()
        self.splitter = None

    @abstractmethod
    def support(self, features: Tensors, masks: Tensor) -> Tensors:
        """Make N concepts of V views each. Every tensor is [N, ...] float32, of one size for any V.

        features: each [N, V, ...]. masks: [N, V, 2, mask_size, mask_size], the shares of object and of
        background. A view may be all background (a counter-example) or all zero (padding).
        """

    @abstractmethod
    def query(self, features: Tensors, concept: Tensors) -> Tensors:
        """Find N concepts in one frame, or each in its own. features: each [1 or N, ...].

        Returns `logits` [N, mask_size, mask_size], `evidence` [N, E] and `score` = `gate(evidence)` [N],
        with whatever else the losses need.
        """

    def describe(self, features: Tensors, mask: Tensor) -> Tensor:
        """What the object under a crop's [m, m] mask looks like: [parts, D], each of unit length."""
        raise NotImplementedError("Only a model with a crop graph describes objects.")

    def run(self, graph: str, feeds: Tensors, backbone: Extractor | None = None) -> Tensors:
        """One of the graphs of spec.py. Returns its outputs, among other tensors.

        `backbone` stands in for the model's own, as a cache of its features does.
        """
        graphs = {"support": self._run_support, "query": self._run_query, "crop": self._run_crop}
        return graphs[graph](feeds, backbone or self.backbone)

    def _run_support(self, feeds: Tensors, backbone: Extractor) -> Tensors:
        features = backbone(feeds["pixels"].float())
        return self.support({name: value[None] for name, value in features.items()}, feeds["masks"][None])

    def _run_query(self, feeds: Tensors, backbone: Extractor) -> Tensors:
        frame = feeds["frame"].float()  # TensorRT allows nothing but a cast on uint8, so the cast comes first
        taps = torch.arange(TAPS * self.config.size, device=frame.device)
        pixels = average_taps(frame, taps, lambda values, positions, axis: values.index_select(axis, positions))
        return self._look(backbone(pixels[None]), feeds)

    def _run_crop(self, feeds: Tensors, backbone: Extractor) -> Tensors:
        features = backbone(feeds["crop"].float()[None])
        outputs = {f"crop_{name}": value for name, value in self._look(features, feeds).items()}
        return outputs | {"descriptor": self.describe(features, feeds["crop_mask"])}

    def _look(self, features: Tensors, concepts: Tensors) -> Tensors:
        outputs = self.query(features, concepts)
        if self.splitter:
            outputs["embeddings"] = self.splitter(features["tokens"], features["picture"])[0]
        return outputs


class ConvNetModel(FewShotModel):
    """A model on a ResNet or VGG16. `to_masks` and `to_grid` go between its grid and masks twice as fine."""

    backbone: ConvNet
    concepts_per_pass = 4

    def __init__(self, config: ConvNetConfig, pretrained: bool, deep: bool) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone = ConvNet(config.backbone, config.size, pretrained, deep)
        self.standardise = Standardise(backbone.middle_channels) if config.standardisation else nn.Identity()
        self.mask_size = 2 * backbone.grid
        self.to_masks, self.to_grid = Resample.between(
            backbone.grid, self.mask_size, config.size, backbone.corner_aligned
        )


class MaxCosine(nn.Module):
    """`max_cosine` as a module, so that export can name the tensors on both sides. One to a model."""

    def forward(self, query: Tensor, support: Tensor) -> Tensor:
        return max_cosine(query, support)


class PresenceGate(nn.Module):
    """The probability that the thing is in the frame. It is fitted after the mask's training, and apart."""

    mean: Tensor
    spread: Tensor

    def __init__(self, evidence: int, width: int = 16) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(evidence))
        self.register_buffer("spread", torch.ones(evidence))
        self.direct = nn.Linear(evidence, 1)
        self.mlp = nn.Sequential(nn.Linear(evidence, width), nn.Tanh(), nn.Linear(width, 1))

    def logit(self, evidence: Tensor) -> Tensor:
        standard = (evidence - self.mean) / self.spread
        return (self.direct(standard) + self.mlp(standard))[:, 0]

    def forward(self, evidence: Tensor) -> Tensor:
        return self.logit(evidence).sigmoid()
