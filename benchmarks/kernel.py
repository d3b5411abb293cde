"""The fused kernel beside eager PyTorch and `torch.compile`, on a GPU. Operands are FP32, as the models give them."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fsseg.kernels.fused import max_cosine_fused

# concepts, queries, groups, members, channels
SHAPES = {
    "pcnet-lite": (1, 576, 3, 48, 384),
    "pcnet-lite, 32 concepts": (32, 576, 3, 48, 384),
    "pcnet-base": (1, 1024, 3, 48, 768),
    "iprnet-r50": (1, 2500, 2, 1, 256),
    "pcnet-vgg16": (1, 3481, 1, 3481, 512),
    "pcnet-r50": (1, 3600, 1, 3600, 2048),
}
ROUNDS, REPLAYS = 15, 20


def eager(query: Tensor, support: Tensor) -> Tensor:
    """As a user would write it: the product runs in FP16, on tensor cores."""
    query, support = (functional.normalize(each, dim=-1).half() for each in (query, support))
    cosines = support.flatten(1, 2) @ query.mT
    return cosines.unflatten(1, support.shape[1:3]).amax(2).float()


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """Replaying takes Python's launch costs out of every contender alike."""
    for _ in range(3):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPLAYS):
            work()
    return graph


def interleaved(graphs: dict[str, torch.cuda.CUDAGraph]) -> dict[str, float]:
    """Median milliseconds for one call."""
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) / REPLAYS)
    return {name: statistics.median(own) for name, own in times.items()}


def card_limits() -> tuple[float, float]:
    """What this card reaches, each millisecond: operations in a large product, and bytes in a large copy."""
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    copy = torch.empty_like(matrix)
    times = interleaved({"product": captured(lambda: matrix @ matrix), "copy": captured(lambda: copy.copy_(matrix))})
    return 2 * 8192**3 / times["product"], 2 * matrix.nbytes / times["copy"]


def measure(shape: tuple[int, ...], limits: tuple[float, float]) -> dict[str, dict[str, float]]:
    concepts, queries, groups, members, channels = shape
    query = torch.randn(1, queries, channels, device="cuda")
    support = torch.randn(concepts, groups, members, channels, device="cuda")
    floor = max(2 * queries * support.numel() / limits[0], (query.nbytes + support.nbytes) / limits[1])
    torch.compiler.reset()
    functions = {"fused": max_cosine_fused, "eager": eager, "torch.compile": torch.compile(eager, dynamic=False)}
    peaks = {}
    for name, function in functions.items():
        torch.testing.assert_close(function(query, support), eager(query, support), atol=2e-3, rtol=0)
        torch.cuda.reset_peak_memory_stats()
        function(query, support)
        peaks[name] = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6
    times = interleaved({name: captured(lambda run=run: run(query, support)) for name, run in functions.items()})
    return {
        name: {"ms": round(time, 4), "peak_mb": round(peaks[name], 2), "share_of_limit": round(floor / time, 3)}
        for name, time in times.items()
    }
