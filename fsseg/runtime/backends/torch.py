"""A checkpoint in PyTorch: FP32 on a CPU, and on a GPU FP16 with the Triton kernel and CUDA graphs."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsseg.data.resize import sample_frame
from fsseg.errors import require
from fsseg.runtime.backends.base import MAX_CAPTURED_GRAPHS, Arrays, fit_for_upload

WARM_UP_RUNS = 3  # libraries choose algorithms and Triton compiles, which a capture forbids


def check_available() -> None:
    require("timm", "export")


class TorchBackend:
    name = "torch"

    def __init__(self, checkpoint: Path, threads: int | None = None, replay: bool = True) -> None:
        """`replay=False` runs a GPU eagerly, as the benchmark's baseline does."""
        check_available()
        from fsseg.models.checkpoint import Checkpoint, signature_of
        from fsseg.models.precision import halve

        if threads:
            torch.set_num_threads(threads)
        loaded = Checkpoint.load(checkpoint)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model = loaded.build().to(self.device)
        self.precision = "fp16" if self.device.type == "cuda" else "fp32"
        if self.precision == "fp16":
            halve(self.model)
        self.signature = signature_of(self.model, loaded.fingerprint)
        self._replay = replay and self.device.type == "cuda"
        self._concepts: tuple[Arrays, dict[str, Tensor]] = {}, {}
        self._graphs: dict[tuple[int, ...], _CapturedQuery] = {}

    @torch.no_grad()
    def support(self, pixels: np.ndarray, masks: np.ndarray) -> Arrays:
        concept = self.model.run_support(self._tensor(pixels), self._tensor(masks))
        return {name: tensor.cpu().numpy() for name, tensor in concept.items()}

    @torch.no_grad()
    def query(self, frame: np.ndarray, concepts: Arrays) -> Arrays:
        if concepts is not self._concepts[0]:
            self._concepts = concepts, {name: self._tensor(array) for name, array in concepts.items()}
        on_device = self._concepts[1]
        frame = (sample_frame if self.device.type == "cpu" else fit_for_upload)(frame, self.signature.size)
        if not self._replay:
            outputs = self.model.run_query(self._tensor(frame), on_device)
            return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}
        shapes = (*frame.shape, len(next(iter(concepts.values()))))
        if shapes not in self._graphs:
            if len(self._graphs) >= MAX_CAPTURED_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[shapes] = _CapturedQuery(self, frame, on_device)
        return self._graphs[shapes].run(frame, on_device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)


class _CapturedQuery:
    """The query graph for one size of frame and number of concepts, copies to and from the host included."""

    def __init__(self, backend: TorchBackend, frame: np.ndarray, concepts: dict[str, Tensor]) -> None:
        self._frame = torch.zeros(frame.shape, dtype=torch.uint8, pin_memory=True)
        self._concepts, self._loaded = {name: tensor.clone() for name, tensor in concepts.items()}, concepts
        self._stream = torch.cuda.Stream()

        def compute() -> dict[str, Tensor]:
            return backend.model.run_query(self._frame.to(backend.device, non_blocking=True), self._concepts)

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_RUNS):
                outputs = compute()
        self._outputs = {name: torch.empty(value.shape, pin_memory=True) for name, value in outputs.items()}
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            for name, value in compute().items():
                self._outputs[name].copy_(value, non_blocking=True)

    def run(self, frame: np.ndarray, concepts: dict[str, Tensor]) -> Arrays:
        np.copyto(self._frame.numpy(), frame)
        with torch.cuda.stream(self._stream):
            if concepts is not self._loaded:
                for name, tensor in concepts.items():
                    self._concepts[name].copy_(tensor)
                self._loaded = concepts
            self._graph.replay()
        self._stream.synchronize()
        return {name: tensor.numpy().copy() for name, tensor in self._outputs.items()}
