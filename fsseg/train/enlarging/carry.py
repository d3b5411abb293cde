"""Carrying a head or a splitter over to another backbone.

Each has one layer that reads raw tokens. That layer is fitted to give, from the new backbone's tokens, what it gave
from the old one's. The rest is copied.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from fsseg.models.blocks import copy_what_fits
from fsseg.models.lite import PCNetLite
from fsseg.models.splitter import Splitter

RIDGE_PENALTY = 1e-5  # against the covariance of unit tokens
TokenPairs = Sequence[tuple[Tensor, Tensor]]  # one view's [1, L, T, D] tokens, from the old backbone and the new


@torch.no_grad()
def carry_head(old: PCNetLite, new: PCNetLite, views: TokenPairs) -> None:
    copy_what_fits(old, new)
    gain, read = old.outliner.scale / new.outliner.scale, old.outliner.raw_tokens
    old_layer, new_layer = (model.outliner.from_tokens[1] for model in (old, new))
    regress(new_layer, ((read(large), gain * old_layer(read(small))) for small, large in views))


@torch.no_grad()
def carry_splitter(old: Splitter, views: TokenPairs) -> Splitter:
    read = old.raw_tokens
    new = Splitter(read(views[0][1]).shape[2]).to(views[0][1].device)
    copy_what_fits(old, new)
    regress(new.embed, ((read(large), old.scale / new.scale * old.embed(read(small))) for small, large in views))
    return new


def regress(layer: nn.Module, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Set a linear layer by ridge regression. Each example is its [1, T, in] inputs and its [1, T, out] outputs."""
    gram = moments = torch.zeros(())
    for inputs, outputs in examples:
        rows = nn.functional.pad(inputs[0], (0, 1), value=1.0)  # the ones stand for the bias
        gram, moments = gram + (rows.T @ rows).double(), moments + (rows.T @ outputs[0]).double()
    count = gram[-1, -1].item()
    gram.diagonal()[:-1] += RIDGE_PENALTY * count
    solution = torch.linalg.solve(gram, moments)
    layer.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
