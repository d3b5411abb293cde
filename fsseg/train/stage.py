"""What a preset tells the training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.optim import Optimizer

from fsseg.models.base import Tensors


@dataclass(frozen=True)
class Batch:
    """N episodes of V support views. M is the model's `mask_size`."""

    support: Tensors  # backbone features, each [N, V, ...]
    support_masks: Tensor  # [N, V, 2, M, M]: shares of object and background; all zero in a padding view
    support_labels: Tensor  # [N, V, M, M] int64: the dataset's class ids, 0 for background, or IGNORE
    query: Tensors  # backbone features, each [N, ...]
    query_masks: Tensor  # [N, 2, M, M]
    query_labels: Tensor  # [N, M, M] int64
    classes: Tensor  # [N] int64: each episode's class id


@dataclass(frozen=True)
class Stage:
    """One stage of training. Its learning rate decays to zero."""

    name: str
    modules: Sequence[nn.Module]  # the model's children that learn; the others are frozen, in eval mode
    steps: int
    batch_size: int  # episodes a step, over all processes
    optimizer: Callable[..., Optimizer]
    losses: Callable[[Batch], Tensors]  # weighted scalar terms by name; the loop minimises their sum
    shots: tuple[int, ...] = (1,)  # each step draws one of these; 0 gives a batch of queries alone
    warmup: int = 0  # steps, and at most a tenth of them all
    derive: Callable[[Tensors], Tensors] | None = None  # more query features, by frozen modules; worth remembering
