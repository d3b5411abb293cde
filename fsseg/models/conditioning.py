"""The inputs and first weights from which plain SGD teaches the papers' heads to match. See docs/papers.md."""

import math

import torch
from torch import Tensor, nn

MEASURED_BATCHES = 32
VARIANCE_FLOOR = 0.01  # of the mean variance, so that a channel that seldom fires is not blown up
PROJECTION_GAIN = 0.2
MAP_GAIN = 4.0


class Standardise(nn.BatchNorm2d):
    """Bring each channel of [B, C, G, G] to zero mean and unit variance, as measured on training's first batches.

    A ReLU network's features share a large mean, which hides the match in a cosine. A batch's own statistics are never
    used, since they would shift a support and its query apart.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, momentum=None, affine=False)

    def forward(self, features: Tensor) -> Tensor:
        if self.training and self.num_batches_tracked < MEASURED_BATCHES:
            super().forward(features)
        variance = self.running_var + VARIANCE_FLOOR * self.running_var.mean() + self.eps
        return (features - self.running_mean[:, None, None]) * variance.rsqrt()[:, None, None]


def start_relu_layers(*modules: nn.Module) -> None:
    """Start each `conv_relu` in them as He et al. do, so that it keeps its input's variance.

    PyTorch's own start divides it by six at each layer. After seven, the logits no longer depend on the picture, and
    SGD stalls on "all background".
    """
    for layer in (layer for module in modules for layer in module.modules()):
        if isinstance(layer, nn.Conv2d) and layer.bias is None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")


def start_projection(projection: nn.Module, standardised: bool) -> None:
    """Start small: a cosine ignores the weights' length, so the shorter they are, the faster a step turns them.

    A ResNet's raw features are small already, and keep He's start.
    """
    weight = next(projection.parameters())
    nn.init.normal_(weight, std=(PROJECTION_GAIN if standardised else math.sqrt(2)) / math.sqrt(weight.shape[1]))


@torch.no_grad()
def start_comparing(merge: nn.Module, width: int) -> None:
    """Start a layer over the query's features, the prototype and some maps as one of their difference, and the maps.

    A map is one channel among hundreds, so it starts louder.
    """
    (weight,) = merge.parameters()
    weight[:, width : 2 * width] = -weight[:, :width]
    weight[:, 2 * width :] *= MAP_GAIN
