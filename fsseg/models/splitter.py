"""Which cells of a frame belong to one object, whatever its class.

It reads the frozen backbone alone, so one splitter serves every head on that backbone, and no concept depends
on it. Shapes: B pictures, T = G x G tokens of D channels.
"""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from fsseg.formats.files import write_atomically
from fsseg.geometry.instances import CELLS_PER_TOKEN, CHANNELS
from fsseg.models.blocks import as_maps, as_tokens

WIDTH, FINE_WIDTH = 96, 24
HEADS, HEAD_WIDTH = 2, 24
ROUNDS = 3
REACH = 4.0  # tokens; the unit of the distances that the layers see


class Splitter(nn.Module):
    def __init__(self, channels: int) -> None:
        """`channels` are those of all the blocks that it reads."""
        super().__init__()
        self.embed = nn.Linear(channels, WIDTH)
        self.rounds = nn.ModuleList(Grouping() for _ in range(ROUNDS))
        self.norm = nn.LayerNorm(WIDTH)
        self.to_cells = nn.Linear(WIDTH, FINE_WIDTH * CELLS_PER_TOKEN**2)
        self.from_picture = nn.Conv2d(3, FINE_WIDTH, 4, stride=2, padding=1)
        self.mix = nn.Conv2d(FINE_WIDTH, FINE_WIDTH, 3, padding=1)
        self.coarse = nn.Linear(WIDTH, CHANNELS * CELLS_PER_TOKEN**2)
        self.fine = nn.Conv2d(FINE_WIDTH, CHANNELS, 1)
        self.scale = channels**0.5 / 2  # from unit tokens to about unit variance

    @classmethod
    def load(cls, path: Path) -> "Splitter":
        tensors = safetensors.torch.load_file(path)
        splitter = cls(tensors["embed.weight"].shape[1])
        splitter.load_state_dict(tensors)
        return splitter.eval().requires_grad_(False)

    def save(self, path: Path) -> None:
        tensors = {name: value.half().contiguous() for name, value in self.state_dict().items()}
        write_atomically(path, safetensors.torch.save(tensors))

    @staticmethod
    def raw_tokens(tokens: Tensor) -> Tensor:
        """[B, L, T, D] to the [B, T, L * D] that it reads."""
        return tokens.transpose(1, 2).flatten(2)

    def forward(self, tokens: Tensor, picture: Tensor) -> Tensor:
        """tokens: [B, L, T, D]. picture: [B, 3, 4G, 4G]. Returns [B, CHANNELS, 2G, 2G], as instances.py reads it."""
        grid = picture.shape[-1] // (2 * CELLS_PER_TOKEN)
        steps = torch.arange(grid, device=tokens.device) / REACH
        places = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2).flatten(0, 1)  # [T, 2]
        hidden = self.scale * self.embed(self.raw_tokens(tokens)).float()
        for group in self.rounds:
            hidden = group(hidden, places - places.mean(0), grid)
        hidden = self.norm(hidden)
        cells, coarse = (
            functional.pixel_shuffle(as_maps(layer(hidden), grid), CELLS_PER_TOKEN)
            for layer in (self.to_cells, self.coarse)
        )
        return (coarse + self.fine(self.mix((cells + self.from_picture(picture)).relu()).relu())).float()


class Grouping(nn.Module):
    """Each token attends to its like nearby, and learns where they lie from it: towards its object's centre."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Conv2d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH)
        self.norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attend = nn.Linear(WIDTH, HEADS * (3 * HEAD_WIDTH + 1))
        self.gather = nn.Linear(HEADS * (HEAD_WIDTH + 4), WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, hidden: Tensor, places: Tensor, grid: int) -> Tensor:
        """hidden: [B, T, WIDTH]. places: [T, 2]."""
        hidden = hidden + as_tokens(self.local(as_maps(hidden, grid)))
        parts = self.attend(self.norm(hidden)).float().unflatten(2, (HEADS, -1)).transpose(1, 2)
        queries, keys, values, sharpness = parts.split([HEAD_WIDTH, HEAD_WIDTH, HEAD_WIDTH, 1], dim=3)
        with torch.autocast(hidden.device.type, enabled=False):  # differences of squares need FP32
            # A Gaussian of the distance, of each query's own width, is a product with these moments of the key.
            moments = torch.cat([places, places * places], dim=1).expand(*keys.shape[:3], 4)
            nearness = functional.softplus(sharpness) * torch.cat([2 * places, -torch.ones_like(places)], dim=1)
            queries = torch.cat([queries * HEAD_WIDTH**-0.5, nearness], dim=3)
            keys, values = torch.cat([keys, moments], dim=3), torch.cat([values, moments], dim=3)
            if self.training:  # faster, but it exports in a form that TensorRT 10.3 gets wrong
                gathered = functional.scaled_dot_product_attention(queries, keys, values, scale=1.0)
            else:
                gathered = (queries @ keys.mT).softmax(3) @ values
            values, mean, squares = gathered.split([HEAD_WIDTH, 2, 2], dim=3)
            spread = ((squares - mean * mean).relu() + 0.01).sqrt()
        hidden = hidden + self.gather(torch.cat([values, mean - places, spread], dim=3).transpose(1, 2).flatten(2))
        return hidden + self.mlp(self.mlp_norm(hidden))
