"""PSPNet, which is PCNet's base learner."""

from torch import Tensor, nn
from torch.nn import functional

from fsseg.models.blocks import Resample

BINS = (1, 2, 3, 6)


class PSPNet(nn.Module):
    """[B, channels, G, G] to the logits of the background and each base class."""

    def __init__(self, channels: int, width: int, grid: int, classes: int) -> None:
        super().__init__()
        share = channels // len(BINS)
        self.pyramid = nn.ModuleList(
            nn.Sequential(Resample.pooling(grid, bins), _normed(nn.Conv2d(channels, share, 1, bias=False)))
            for bins in BINS
        )
        fuse = _normed(PyramidConv(2 * channels, width, grid))
        self.head = nn.Sequential(fuse, nn.Dropout2d(0.1), nn.Conv2d(width, classes, 1))

    def forward(self, deep: Tensor) -> Tensor:
        fuse, dropout, classify = self.head
        conv, norm, relu = fuse.children()
        return classify(dropout(relu(norm(conv(deep, *(level(deep) for level in self.pyramid))))))


class PyramidConv(nn.Conv2d):
    """A 3 x 3 convolution of features that are joined with pooled bins, enlarged to their grid.

    Enlarging and convolving are both linear, so the bins meet their part of the kernel first, and are enlarged after.
    That is half the multiplications, and a third of them in training, where only the bins need a gradient.
    """

    def __init__(self, inputs: int, outputs: int, grid: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        self.enlarge = nn.ModuleList(Resample.enlarging_taps(bins, grid) for bins in BINS)

    def forward(self, features: Tensor, *levels: Tensor) -> Tensor:
        """features: [B, C, G, G]. levels: [B, c, b, b] for each b in BINS."""
        own, *kernels = self.weight.split([each.shape[1] for each in (features, *levels)], dim=1)
        total = functional.conv2d(features, own, padding=1)
        for level, kernel, enlarge in zip(levels, kernels, self.enlarge, strict=True):
            taps = functional.conv_transpose2d(level, kernel.transpose(0, 1), stride=3)  # [B, outputs, 3b, 3b]
            total = total + enlarge(taps)
        return total


def _normed(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU())
