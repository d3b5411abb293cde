"""From one logit a token to a mask that follows the picture's outlines."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsseg.models.base import Tensors
from fsseg.models.blocks import as_maps, as_tokens, weighted_mean

SUBCELLS = 4  # mask cells along a token's side


def contrast(picture: Tensor) -> Tensor:
    """Each cell's colour less that of its surroundings. [B, 3, M, M]."""
    return picture - functional.interpolate(
        functional.avg_pool2d(picture, SUBCELLS), scale_factor=SUBCELLS, mode="bilinear"
    )


def object_colours(pictures: Tensor, masks: Tensor) -> Tensor:
    """The object's mean colour and contrast, which find a line that is thinner than a token.

    pictures: [N, V, 3, M, M]. masks: [N, V, M, M]. Returns [N, 6].
    """
    flat = pictures.flatten(0, 1)
    colours = as_tokens(torch.cat([flat, contrast(flat)], dim=1)).reshape(masks.shape[0], -1, 6)
    return weighted_mean(colours, (masks * masks).flatten(1)[:, None])[:, 0].float()


class Outliner(nn.Module):
    """Each mask cell takes a blend of the nine nearest tokens' verdicts, then looks at its own colour.

    The blend depends on the frame alone, so it is computed once for any number of concepts. It may read
    raw features, since it only moves edges.
    """

    def __init__(self, channels: int, width: int, dropout: float, guide: int = 16, values: int = 8) -> None:
        super().__init__()
        self.from_picture = nn.Conv2d(6, guide, 3, padding=1)
        self.from_tokens = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * channels, 64))
        self.within_token = nn.Conv2d(64, guide * SUBCELLS**2, 1)
        self.guide = nn.Conv2d(guide, guide, 3, padding=1)
        self.key = nn.Conv2d(guide + 64, guide, 1)
        self.value = nn.Linear(width, values - 1)
        self.from_concept = nn.Conv2d(values + 2, values, 3, padding=1)
        self.correction = nn.Conv2d(values, 1, 3, padding=1)
        # The blend starts as a Gaussian of the distance from each cell to each token.
        offsets = (torch.arange(SUBCELLS) + 0.5)[:, None] / SUBCELLS - 0.5 - torch.arange(-1, 2)
        distances = offsets[:, None, :, None] ** 2 + offsets[None, :, None, :] ** 2
        self.nearness = nn.Parameter(-2.5 * distances.reshape(SUBCELLS**2, 9))
        self.scale = channels**0.5  # unit tokens to unit variance

    @staticmethod
    def raw_tokens(tokens: Tensor) -> Tensor:
        """[B, L, T, D] to the [B, T, 2D] that it reads."""
        return torch.cat([tokens[:, 0], tokens[:, -1]], dim=2)

    def forward(self, features: Tensors, hidden: Tensor, logits: Tensor, colours: Tensor) -> Tensor:
        """hidden: [N, T, width]. logits: [N, T]. colours: [N, 6]. Returns [N, M, M] logits."""
        picture, tokens = features["picture"].float(), features["tokens"]
        grid = picture.shape[-1] // SUBCELLS
        detail = contrast(picture)
        reduced = self.from_tokens(self.raw_tokens(tokens)) * (self.scale / 4)
        reduced = as_maps(reduced, grid)
        guide = self.from_picture(torch.cat([picture, 2 * detail], dim=1))
        guide = self.guide((guide + functional.pixel_shuffle(self.within_token(reduced), SUBCELLS)).relu())
        keys = self.key(torch.cat([functional.avg_pool2d(guide, SUBCELLS), reduced], dim=1))
        cells = guide.unflatten(3, (grid, SUBCELLS)).unflatten(2, (grid, SUBCELLS)).permute(0, 2, 4, 3, 5, 1)
        matches = cells.flatten(3, 4).flatten(1, 2) @ _neighbourhoods(keys).transpose(2, 3)
        blend = (matches + self.nearness).softmax(3)  # [1 or N, T, 16, 9]

        values = as_maps(torch.cat([logits[..., None], self.value(hidden)], dim=2), grid)
        blended = (blend @ _neighbourhoods(values)).unflatten(2, (SUBCELLS, SUBCELLS)).unflatten(1, (grid, grid))
        blended = blended.permute(0, 5, 1, 3, 2, 4).flatten(4, 5).flatten(2, 3).float()  # [N, values, M, M]
        colour, own_contrast = colours[:, :3, None, None], colours[:, 3:, None, None]
        likeness = (-(picture - colour).square().mean(1, keepdim=True)).exp()
        stands_out = (3 * (detail * own_contrast).sum(1, keepdim=True)).tanh()
        seen = torch.cat([blended[:, :1].tanh(), blended[:, 1:], 2 * likeness, 2 * stands_out], dim=1)
        correction = self.correction(self.from_concept(seen).relu())
        return (blended[:, :1] + 2 * correction)[:, 0]


def _neighbourhoods(maps: Tensor) -> Tensor:
    """[B, C, G, G] to [B, G * G, 9, C]: each token's 3 x 3 neighbours, repeating at the border."""
    grid = maps.shape[-1]
    near = (torch.arange(grid, device=maps.device)[:, None] + torch.arange(-1, 2, device=maps.device)).clamp(
        0, grid - 1
    )
    index = near[:, None, :, None] * grid + near[None, :, None, :]
    return as_tokens(maps).index_select(1, index.flatten()).unflatten(1, (grid * grid, 9))
