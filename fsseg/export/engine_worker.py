"""Builds one engine, in a process of its own, since TensorRT's builder can crash.

python -m fsseg.export.engine_worker GRAPH.onnx OUT.engine '{"axis": [min, opt, max], ...}'
"""

import json
import sys
from pathlib import Path

import onnx
from polygraphy.backend.trt import CreateConfig, Profile, engine_bytes_from_network, network_from_onnx_path


def build(graph: str, engine: str, axes: dict[str, list[int]]) -> None:
    profile = Profile()
    for value in onnx.load(graph, load_external_data=False).graph.input:
        ranges = [
            axes[dim.dim_param] if dim.dim_param else [dim.dim_value] * 3 for dim in value.type.tensor_type.shape.dim
        ]
        profile.add(value.name, *zip(*ranges, strict=True))
    # TensorRT 11 has no FP16 flag. A strongly typed network takes its precisions from the graph, in 10 too.
    network = network_from_onnx_path(graph, strongly_typed=True)
    Path(engine).write_bytes(engine_bytes_from_network(network, CreateConfig(profiles=[profile])))


if __name__ == "__main__":
    build(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
