"""ONNX Runtime on a CPU."""

from functools import cached_property
from typing import Any

import numpy as np

from fsseg.data.resize import sample_frame
from fsseg.errors import require
from fsseg.runtime.backends.base import Arrays
from fsseg.runtime.bundle import Bundle


def check_available() -> None:
    require("onnxruntime", "cpu")


class CpuBackend:
    name = "cpu"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        self.signature = bundle.signature
        self.precision = bundle.precision
        self._bundle = bundle
        self._threads = threads
        self._query = self._open("query")

    @cached_property
    def _support(self) -> Any:
        return self._open("support")

    def _open(self, graph: str) -> Any:
        onnxruntime = require("onnxruntime", "cpu")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        options.log_severity_level = 3
        # Threads that spin between frames take a core from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if self.precision == "int8":
            # The last level and its second pass only serve large convolutions, and take longer than a frame.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.add_session_config_entry("session.graph_optimizations_loop_level", "0")
        options.enable_mem_pattern = graph == "query"  # the number of views changes from run to run
        path = self._bundle.graph(graph)
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def support(self, pixels: np.ndarray, masks: np.ndarray) -> Arrays:
        # Teaching is rare, and the arena would keep its largest job's memory for good.
        options = require("onnxruntime", "cpu").RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return run_session(self._support, {"pixels": pixels, "masks": masks}, options)

    def query(self, frame: np.ndarray, concepts: Arrays) -> Arrays:
        # The graph casts a whole frame before it samples, as TensorRT demands. Sampling first skips that.
        return run_session(self._query, {"frame": sample_frame(frame, self.signature.size), **concepts})


def run_session(session: Any, inputs: Arrays, options: Any = None) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs), options), strict=True))
