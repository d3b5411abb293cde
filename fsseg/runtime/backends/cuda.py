"""ONNX Runtime on an NVIDIA GPU, with its inputs and outputs bound to device memory."""

from functools import cached_property
from typing import Any

import numpy as np

from fsseg.errors import FssegError, install_hint, require
from fsseg.runtime.backends.base import Arrays, fit_for_upload
from fsseg.runtime.backends.cpu import run_session
from fsseg.runtime.bundle import Bundle
from fsseg.runtime.parity import check_query

PROVIDER, DEVICE = "CUDAExecutionProvider", "cuda"
# A graph of one Identity, for asking ONNX Runtime whether the provider starts.
PROBE = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a0808"
    "0112040a020801620f0a0179120a0a08080112040a02080142040a001011"
)


def check_available() -> None:
    _session(PROBE)


def _session(graph: Any, threads: int | None = None) -> Any:
    onnxruntime = require("onnxruntime", "gpu")
    if PROVIDER not in onnxruntime.get_available_providers():
        raise FssegError(f"This ONNX Runtime has no CUDA. Uninstall it, then {install_hint('gpu')}.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # TF32 would quietly lower the precision of what export left in FP32.
    session = onnxruntime.InferenceSession(graph, options, providers=[(PROVIDER, {"use_tf32": 0})])
    # Without a GPU or its libraries, ONNX Runtime logs an error and runs on the CPU.
    if PROVIDER not in session.get_providers():
        raise FssegError("ONNX Runtime could not start CUDA: there is no GPU, or CUDA or cuDNN is missing.")
    return session


class CudaBackend:
    name = "cuda"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        check_available()
        if bundle.precision == "int8":
            raise FssegError("An INT8 bundle is for the cpu backend. Export one with --fp16 for a GPU.")
        self.signature, self.precision = bundle.signature, bundle.precision
        self._bundle, self._threads = bundle, threads
        self._values = require("onnxruntime", "gpu").OrtValue
        self._query = _session(bundle.graph("query"), threads)
        self._binding = self._query.io_binding()
        self._bound: dict[str, Any] = {}
        self._concepts: Arrays | None = None
        check_query(self, bundle)

    @cached_property
    def _support(self) -> Any:
        return _session(self._bundle.graph("support"), self._threads)

    def support(self, pixels: np.ndarray, masks: np.ndarray) -> Arrays:
        return run_session(self._support, {"pixels": pixels, "masks": masks})

    def query(self, frame: np.ndarray, concepts: Arrays) -> Arrays:
        self._upload("frame", fit_for_upload(frame, self.signature.size))
        if concepts is not self._concepts:
            for name, array in concepts.items():
                self._upload(name, array)
            count, cells = len(next(iter(concepts.values()))), self.signature.mask_size
            self._binding.bind_ortvalue_output("logits", self._buffer("logits", (count, cells, cells), np.float32))
            self._binding.bind_ortvalue_output("score", self._buffer("score", (count,), np.float32))
            self._concepts = concepts
        self._query.run_with_iobinding(self._binding)
        return {name: self._bound[name].numpy().copy() for name in ("logits", "score")}

    def _upload(self, name: str, array: np.ndarray) -> None:
        value = self._buffer(name, array.shape, array.dtype.type)
        value.update_inplace(np.ascontiguousarray(array))
        self._binding.bind_ortvalue_input(name, value)

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: type) -> Any:
        """Device memory that is kept for as long as the shape stays the same."""
        if name not in self._bound or tuple(self._bound[name].shape()) != shape:
            self._bound[name] = self._values.ortvalue_from_shape_and_type(shape, dtype, DEVICE, 0)
        return self._bound[name]
