"""The fused cosine kernel and its PyTorch reference."""

from importlib.util import find_spec

import torch
from torch import Tensor

from fsseg.kernels.reference import max_cosine_reference

HAS_TRITON = find_spec("triton") is not None  # torch for Windows and for Jetson comes without it


def max_cosine(query: Tensor, support: Tensor) -> Tensor:
    """Each query token's best cosine within each group of support tokens. It has no gradient on CUDA.

    query: [1 or N, Q, D]. support: [N, G, M, D]. Returns [N, G, Q] float32.
    """
    if query.is_cuda and HAS_TRITON and not torch.compiler.is_exporting():
        from fsseg.kernels.fused import max_cosine_fused

        return max_cosine_fused(query, support)
    return max_cosine_reference(query, support)
