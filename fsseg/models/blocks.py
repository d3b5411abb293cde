"""Pieces that several models share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TINY = 1e-12  # under sums of weights; these stay in FP32


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Masked average pooling. values: [..., T, D]. weights: [..., K, T]. Returns [..., K, D]; 0 if unmasked."""
    return (weights / weights.sum(-1, keepdim=True).clamp_min(TINY)) @ values


def average_shots(values: Tensor, areas: Tensor) -> Tensor:
    """The plain mean of [..., V, D] values over the views whose [..., V] area is not zero."""
    return weighted_mean(values, (areas > 0).float()[..., None, :])[..., 0, :].float()


def as_tokens(maps: Tensor) -> Tensor:
    """[..., C, H, W] to [..., H * W, C]."""
    return maps.flatten(-2).transpose(-1, -2)


def as_maps(tokens: Tensor, grid: int) -> Tensor:
    """[B, G * G, C] to [B, C, G, G]."""
    return tokens.unflatten(1, (grid, grid)).permute(0, 3, 1, 2)


def rescale(values: Tensor, dim: int) -> Tensor:
    """Stretch values to 0..1 along an axis."""
    low, high = values.amin(dim, keepdim=True), values.amax(dim, keepdim=True)
    return (values - low) / (high - low + 1e-5)


def for_each(shared: Tensor, concepts: Tensor) -> Tensor:
    """Repeat a frame's [1 or N, ...] tensor for each of N concepts."""
    return shared.expand(concepts.shape[0], *shared.shape[1:])


def mask_evidence(logits: Tensor, cues: Tensor) -> Tensor:
    """What a presence gate sees: how the best-marked tokens match. logits: [N, T]. cues: [N, T, C].

    Returns [N, 3C + 3]: each cue under the mask, at its peak and over the frame; then the same for the
    logits, with the mask's area in place of their mean.
    """
    cues = torch.cat([cues.float(), logits.float()[..., None] / 4], dim=2)
    probability = logits.float().sigmoid()[:, None]
    marked = weighted_mean(cues, probability * probability)[:, 0]
    return torch.cat([marked, cues.amax(1), cues[..., :-1].mean(1), (probability.mean(2) + 1e-3).log()], dim=1)


class Resample(nn.Module):
    """Resize the last two axes by one fixed [to, from] matrix, which every ONNX runtime computes alike."""

    matrix: Tensor

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.matrix @ (maps @ self.matrix.T)

    @classmethod
    def pooling(cls, cells: int, bins: int) -> "Resample":
        """Adaptive average pooling, which ONNX lacks for sizes that do not divide."""
        return cls(functional.adaptive_avg_pool1d(torch.eye(cells), bins).T.contiguous())

    @classmethod
    def enlarging_taps(cls, bins: int, grid: int) -> "Resample":
        """Sum a 3 x 3 kernel's taps, as if the bins that they were taken of had been enlarged first, bilinearly.

        Along each axis, position 3i + t holds tap t of bin i.
        """
        bilinear = functional.interpolate(torch.eye(bins)[None], grid, mode="linear", align_corners=True)[0]
        shifted = functional.pad(bilinear, (1, 1)).unfold(1, grid, 1)  # [bins, 3, grid]
        return cls(shifted.flatten(0, 1).T.contiguous())

    @classmethod
    def between(cls, grid: int, mask_size: int, size: int, corner_aligned: bool) -> tuple["Resample", "Resample"]:
        """From a stride-8 grid to masks that tile the picture, and back."""
        pixels = (torch.arange(mask_size) + 0.5) * size / mask_size
        position = ((pixels - 0.5) / 8 if corner_aligned else pixels / 8 - 0.5).clamp(0, grid - 1)
        bilinear = (1 - (position[:, None] - torch.arange(grid)).abs()).clamp_min(0)  # [mask_size, grid]
        return cls(bilinear), cls((bilinear / bilinear.sum(0)).T.contiguous())


def resize_like(maps: Tensor, other: Tensor) -> Tensor:
    return functional.interpolate(maps, size=other.shape[-2:], mode="bilinear", align_corners=True)


def conv_relu(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.ReLU())


def copy_what_fits(old: nn.Module, new: nn.Module) -> None:
    """Give `new` each tensor of `old` that has the same name and shape there."""
    shapes = {name: value.shape for name, value in new.state_dict().items()}
    fitting = {name: value for name, value in old.state_dict().items() if shapes.get(name) == value.shape}
    new.load_state_dict(fitting, strict=False)


def classifier(inputs: int, width: int) -> nn.Sequential:
    """Two convolutions to [N, 2, H, W] logits: background, then object."""
    return nn.Sequential(conv_relu(inputs, width, 3), nn.Dropout2d(0.1), nn.Conv2d(width, 2, 1))


class ResidualPair(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair = nn.Sequential(conv_relu(width, width, 3), conv_relu(width, width, 3))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.pair(maps)
