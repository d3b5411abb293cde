"""`max_cosine` in Triton: both norms, the product and the maximum, with no similarity matrix.

Each token is read many times, so the tokens are first packed: rounded to FP16, with their norms. The product then
streams half the bytes, straight to the tensor cores.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from fsseg.kernels.launch import Launch, Operands
from fsseg.kernels.reference import EPSILON

LARGE_PAIRS = 2**20  # of a query token and a member, from which large tiles still fill the card
CACHE_LINE = 64  # FP16 values
PACK_WARPS = 4


@triton.jit
def norm_slots(rows: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """A packed row ends with its inverse norm, in FP32."""
    return (rows + (STRIDE - 2)).to(tl.pointer_type(tl.float32))


@triton.jit
def pack_kernel(
    tokens: tl.tensor,  # [R, CHANNELS]
    packed: tl.tensor,  # [R, STRIDE] float16
    CHANNELS: tl.constexpr,
    STRIDE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """The grid is (R,)."""
    row, channels = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_D)
    values = tl.load(tokens + row * CHANNELS + channels, channels < CHANNELS, 0.0).to(tl.float16)
    tl.store(packed + row * STRIDE + channels, values, channels < CHANNELS)
    squares = tl.sum(values.to(tl.float32) * values.to(tl.float32))  # 384 squares of 20 overflow FP16
    tl.store(norm_slots(packed + row * STRIDE, STRIDE), tl.rsqrt(tl.maximum(squares, EPSILON)))


@triton.jit
def max_cosine_kernel(
    query: tl.tensor,  # [1 or N, QUERIES, STRIDE], packed
    support: tl.tensor,  # [N, GROUPS, MEMBERS, STRIDE], packed
    best: tl.tensor,  # [N, GROUPS, QUERIES] float32, holding `Launch.fill`
    QUERIES: tl.constexpr,
    GROUPS: tl.constexpr,
    MEMBERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STRIDE: tl.constexpr,
    SHARED_QUERY: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The grid is (groups of all concepts x blocks of queries, blocks of members)."""
    blocks: tl.constexpr = (QUERIES + BLOCK_Q - 1) // BLOCK_Q
    group = (tl.program_id(0) // blocks).to(tl.int64)
    rows = tl.program_id(0) % blocks * BLOCK_Q + tl.arange(0, BLOCK_Q)
    members = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    if not SHARED_QUERY:
        query += group // GROUPS * (QUERIES * STRIDE)
    support += group * (MEMBERS * STRIDE)
    # Past the end, the last token is read again: that cannot change a maximum, and needs no mask.
    query_rows = query + tl.minimum(rows, QUERIES - 1) * STRIDE
    support_rows = support + tl.minimum(members, MEMBERS - 1) * STRIDE

    products = tl.zeros([BLOCK_Q, BLOCK_M], tl.float32)
    for offset in range(0, CHANNELS, BLOCK_D):
        channels = offset + tl.arange(0, BLOCK_D)[None, :]
        left = tl.load(query_rows[:, None] + channels, channels < CHANNELS, 0.0)
        right = tl.load(support_rows[:, None] + channels, channels < CHANNELS, 0.0)
        products = tl.dot(left, tl.trans(right), products)
    query_scales, support_scales = tl.load(norm_slots(query_rows, STRIDE)), tl.load(norm_slots(support_rows, STRIDE))
    # The query's norm is positive and constant along a row, so it is applied after the maximum.
    nearest = tl.max(products * support_scales[None, :], 1) * query_scales

    if BLOCK_M < MEMBERS:
        tl.atomic_max(best + group * QUERIES + rows, nearest, rows < QUERIES, sem="relaxed")
    else:
        tl.store(best + group * QUERIES + rows, nearest, rows < QUERIES)


@dataclass(frozen=True)
class Tiling:
    queries: int
    members: int
    channels: int
    warps: int
    stages: int


# The fastest on an H100 of those that fit the 99 KB of shared memory that every card has.
SMALL_TILING, LARGE_TILING = Tiling(64, 64, 64, warps=4, stages=3), Tiling(256, 128, 32, warps=8, stages=4)


@dataclass(frozen=True)
class Plan:
    """How the kernels are specialised and launched for one shape."""

    constants: dict[str, int | float]
    pack_constants: dict[str, int | float]
    tiling: Tiling
    launch: Launch

    @classmethod
    def for_shape(cls, queries: int, groups: int, members: int, channels: int, shared_query: bool) -> "Plan":
        tiling = LARGE_TILING if queries * members >= LARGE_PAIRS else SMALL_TILING
        block_m = min(tiling.members, max(16, triton.next_power_of_2(members)))
        stride = (triton.cdiv(channels, CACHE_LINE) + 1) * CACHE_LINE
        layout = {"CHANNELS": channels, "STRIDE": stride}
        constants = {
            "QUERIES": queries,
            "GROUPS": groups,
            "MEMBERS": members,
            "SHARED_QUERY": shared_query,
            "BLOCK_Q": tiling.queries,
            "BLOCK_M": block_m,
            "BLOCK_D": tiling.channels,
        }
        pack_constants = layout | {"BLOCK_D": triton.next_power_of_2(channels), "EPSILON": EPSILON}
        launch = Launch(groups * triton.cdiv(queries, tiling.queries), triton.cdiv(members, block_m))
        return cls(layout | constants, pack_constants, tiling, launch)


def max_cosine_fused(query: Tensor, support: Tensor) -> Tensor:
    """query: [1 or N, Q, D]. support: [N, G, M, D]. Both are read as FP16. Returns [N, G, Q] float32."""
    concepts, groups, members, channels = support.shape
    if query.shape[0] not in (1, concepts) or query.shape[2] != channels:
        raise ValueError(f"Cannot match {tuple(query.shape)} against {tuple(support.shape)}.")
    plan = Plan.for_shape(query.shape[1], groups, members, channels, shared_query=query.shape[0] == 1)
    best = torch.empty(concepts, groups, query.shape[1], dtype=torch.float32, device=query.device)
    if plan.launch.fill is not None:
        best.fill_(plan.launch.fill)
    operands = Operands(_packed(query, plan), _packed(support, plan), best)
    max_cosine_kernel[plan.launch.grid(concepts)](
        *vars(operands).values(), **plan.constants, num_warps=plan.tiling.warps, num_stages=plan.tiling.stages
    )
    return best


def _packed(tokens: Tensor, plan: Plan) -> Tensor:
    packed = tokens.new_empty(tokens.shape[:-1].numel(), int(plan.pack_constants["STRIDE"]), dtype=torch.float16)
    pack_kernel[(len(packed),)](tokens.contiguous(), packed, **plan.pack_constants, num_warps=PACK_WARPS)
    return packed
