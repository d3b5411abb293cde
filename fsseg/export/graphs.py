"""Tracing a model's two methods into ONNX graphs, and saving them over one file of weights."""

import hashlib
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from fsseg.data.signature import Signature
from fsseg.limits import MAX_SHOTS
from fsseg.models.base import FewShotModel, Tensors
from fsseg.runtime.bundle import SIMILARITY_TENSORS, WEIGHTS

OPSET = 20  # the first with Gelu; TensorRT 10.3 reads no later one in full
FEATURE_PREFIX = "backbone_"
ALIGNMENT = 4096  # so that a runtime can map the weights in place of reading them


class Graph(nn.Module):
    """One of a model's methods, with names on the tensors at which tools cut the graph.

    A tensor keeps a name only by being an output, so these are traced as outputs and then demoted.
    """

    def __init__(self, model: FewShotModel, run: Callable[..., Tensors]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, picture: Tensor, other: Tensor | Tensors) -> Tensors:
        marked: Tensors = {}

        def mark_features(_: nn.Module, inputs: Any, features: Tensors) -> None:
            marked.update({FEATURE_PREFIX + name: value for name, value in features.items()})

        def mark_similarity(_: nn.Module, inputs: Any, best: Tensor) -> None:
            marked.update(zip(SIMILARITY_TENSORS, [*inputs, best], strict=True))

        similarity = self.model.get_submodule("max_cosine")
        with (
            self.model.backbone.register_forward_hook(mark_features),
            similarity.register_forward_hook(mark_similarity),
        ):
            return self.run(picture, other) | marked


def trace_graphs(model: FewShotModel, signature: Signature) -> dict[str, onnx.ModelProto]:
    size, cells, names = signature.size, signature.mask_size, list(signature.concept_shapes)
    views = torch.export.Dim("views", min=1, max=MAX_SHOTS)
    concepts = torch.export.Dim("concepts", min=1, max=signature.concepts_per_pass)
    features = [FEATURE_PREFIX + name for name in model.backbone(torch.zeros(1, size, size, 3))]
    # The tracer would take an axis of length 1 for a constant.
    shots = torch.zeros(3, size, size, 3, dtype=torch.uint8), torch.zeros(3, 2, cells, cells)
    concept = {name: torch.zeros(3, *shape) for name, shape in signature.concept_shapes.items()}
    return {
        "support": _trace(
            Graph(model, model.run_support), shots, ({0: views}, {0: views}), ["pixels", "masks"], names, features
        ),
        "query": _trace(
            Graph(model, model.run_query),
            (torch.zeros(48, 64, 3, dtype=torch.uint8), concept),
            ({0: torch.export.Dim("height"), 1: torch.export.Dim("width")}, {name: {0: concepts} for name in names}),
            ["frame", *names],
            ["logits", "score"],
            [*features, *SIMILARITY_TENSORS],
        ),
    }


def _trace(
    module: nn.Module, example: Any, axes: Any, inputs: list[str], outputs: list[str], landmarks: list[str]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # they are about the exporter's own internals
        program = torch.onnx.export(
            module.eval(),
            example[:1],
            kwargs={"other": example[1]},  # a dict at the end of the arguments would be taken for keywords
            dynamic_shapes=axes,
            input_names=inputs,
            output_names=outputs + landmarks,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    graph.graph.value_info.extend(graph.graph.output[len(outputs) :])
    del graph.graph.output[len(outputs) :]
    for item in (
        graph.graph,
        *graph.graph.node,
        *graph.graph.value_info,
        *graph.graph.input,
        *graph.graph.output,
    ):
        del item.metadata_props[:]  # stack traces, with the paths of the machine that exported
    return graph


def save_graphs(graphs: dict[str, onnx.ModelProto], folder: Path) -> None:
    """Write `<name>.onnx` for each graph. A tensor that several use is stored once."""
    offsets: dict[bytes, int] = {}
    with (folder / WEIGHTS).open("wb") as weights:
        for name, graph in graphs.items():
            for tensor in graph.graph.initializer:
                content = tensor.raw_data
                if len(content) < ALIGNMENT:
                    continue
                key = hashlib.sha256(content).digest()
                if key not in offsets:
                    offsets[key] = weights.tell()
                    weights.write(content + bytes(-len(content) % ALIGNMENT))
                onnx.external_data_helper.set_external_data(tensor, WEIGHTS, offsets[key], len(content))
                tensor.ClearField("raw_data")
            (folder / f"{name}.onnx").write_bytes(graph.SerializeToString())
