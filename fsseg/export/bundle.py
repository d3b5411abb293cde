"""From a checkpoint to a bundle that has passed parity."""

import json
import shutil
import tempfile
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
import torch

from fsseg.errors import FssegError
from fsseg.export.graphs import save_graphs, trace_graphs
from fsseg.export.half import TrueHalfBackend
from fsseg.export.int8.backbone import to_int8
from fsseg.export.int8.per_view import one_view_at_a_time
from fsseg.formats.bundle import (
    ENGINES,
    KERNELS,
    MANIFEST,
    PENDING,
    REFERENCE,
    WEIGHTS,
    Bundle,
)
from fsseg.formats.files import atomic_path, file_digest
from fsseg.geometry.views import make_views
from fsseg.io.samples import motorcycle
from fsseg.models.base import FewShotModel
from fsseg.models.checkpoint import Checkpoint, signature_of
from fsseg.models.precision import to_fp16
from fsseg.runtime.backends.cpu import CpuBackend, import_onnxruntime
from fsseg.runtime.parity import check_parity
from fsseg.spec import SIMILARITY_TENSORS, Signature

# RTX 30, Jetson Orin, RTX 40, H100, RTX 50
KERNEL_CAPABILITIES = (86, 87, 89, 90, 120)


def export_bundle(
    checkpoint: Path,
    out: Path,
    precision: str = "fp32",
    size: int | None = None,
    capabilities: tuple[int, ...] = KERNEL_CAPABILITIES,
) -> tuple[Bundle, dict[str, float]]:
    """Write a bundle to the folder `out`. Returns it, with each graph's error against eager PyTorch."""
    import_onnxruntime()
    loaded = Checkpoint.load(checkpoint)
    model = loaded.deploy(size)
    signature = signature_of(model, loaded.fingerprint)
    _refuse_foreign_files(out, signature)
    reference = _reference(model, signature)
    if precision == "fp16":
        to_fp16(model)
    elif precision == "int8":
        to_int8(model)
    graphs = trace_graphs(model, signature)
    if precision == "int8":
        graphs["support"] = one_view_at_a_time(graphs["support"])
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fsseg-", dir=out if out.is_dir() else out.parent) as scratch:
            staged = Path(scratch) / "bundle"
            staged.mkdir()
            if precision == "fp16" and find_spec("triton"):
                _write_kernels(graphs["query"], capabilities, staged)
            save_graphs(graphs, staged)
            (staged / REFERENCE).write_bytes(safetensors.numpy.save(reference))
            digests = {path.name: file_digest(path) for path in sorted(staged.iterdir())}
            bundle = Bundle(staged, signature, precision, digests)
            (staged / MANIFEST).write_text(json.dumps(bundle.manifest(), indent=2) + "\n")
            backend = (TrueHalfBackend if precision == "fp16" else CpuBackend)(bundle)
            errors = {graph: check_parity(backend, bundle, graph) for graph in signature.graphs}
            backend.close()
            _install(staged, out)
    except OSError as error:
        raise FssegError(f"Cannot write the bundle {out}: {error.strerror or error}.") from error
    return Bundle.open(out), errors


@torch.no_grad()
def _reference(model: FewShotModel, signature: Signature) -> dict[str, np.ndarray]:
    """Eager FP32 outputs for real photographs, whose activations have a camera's range."""
    shot, frame = motorcycle()
    mirrored = type(shot)(shot.image[:, ::-1], shot.mask[:, ::-1])
    views = make_views([shot, mirrored], model.config.size, model.mask_size, closeups=False)
    tensors = {
        "pixels": torch.tensor(np.stack([view.pixels for view in views])),
        "masks": torch.tensor(np.stack([view.masks for view in views])),
        "frame": torch.tensor(frame[::2, ::2].copy()),
    }
    if signature.crop_size:
        [view] = make_views([shot], signature.crop_size, signature.crop_mask_size, closeups=False)
        tensors |= {"crop": torch.tensor(view.pixels), "crop_mask": torch.tensor(view.masks[0])}
    for graph, spec in signature.graphs.items():
        outputs = model.run(graph, tensors)
        tensors |= {name: outputs[name] for name in spec.outputs}
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}


def _write_kernels(query: onnx.ModelProto, capabilities: tuple[int, ...], folder: Path) -> None:
    """Compile the similarity step, if the model has one, for the shape that this graph gives it."""
    from fsseg.kernels.compile import compile_kernels
    from fsseg.kernels.fused import Plan

    dims = {value.name: value.type.tensor_type.shape.dim for value in query.graph.value_info}
    if SIMILARITY_TENSORS[0] not in dims:
        return
    queries = dims[SIMILARITY_TENSORS[0]][1].dim_value
    groups, members, channels = (dim.dim_value for dim in dims[SIMILARITY_TENSORS[1]][1:])
    plan, launches = Plan.for_shape(queries, groups, members, channels, shared_query=True), {}
    for capability in capabilities:
        cubins, launch = compile_kernels(plan, capability)
        launches[capability] = asdict(launch)
        for name, cubin in cubins.items():
            (folder / name).write_bytes(cubin)
    (folder / KERNELS).write_text(json.dumps(launches, indent=2) + "\n")


def _owned_files(folder: Path) -> set[str]:
    """The files in a folder that an earlier export or build wrote."""
    owned = set()
    for record in (folder / MANIFEST, folder / ENGINES, folder / PENDING / MANIFEST):
        try:
            document = json.loads(record.read_bytes())
            if document["format"] in ("fsseg-bundle", "fsseg-engines"):
                owned |= {record.name, *document["digests"]}
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return owned


def _refuse_foreign_files(out: Path, signature: Signature) -> None:
    if out.exists() and not out.is_dir():
        raise FssegError(f"{out} is a file. A bundle is a folder.")
    names = {MANIFEST, WEIGHTS, REFERENCE, KERNELS, *(f"{graph}.onnx" for graph in signature.graphs)}
    if foreign := sorted(name for name in names - _owned_files(out) if (out / name).exists()):
        raise FssegError(f"{out / foreign[0]} is not part of a bundle, and export would replace it. Use another --out.")


def _install(staged: Path, out: Path) -> None:
    """Put a whole bundle in place by one rename, beside whatever else is in `out`."""
    if not out.exists():
        staged.rename(out)
        return
    if (out / PENDING).exists():
        _settle(out, staged.parent / "earlier")
    staged.rename(out / PENDING)
    _settle(out, staged)


def _settle(out: Path, trash: Path) -> None:
    """Copy the pending bundle's files to their places. Until that is done, readers use the pending one."""
    fresh, owned = {path.name for path in (out / PENDING).iterdir()}, _owned_files(out)
    for path in sorted(out.iterdir(), key=lambda path: path.name == ENGINES):
        if path.name in owned - fresh:
            path.unlink()
    for name in fresh:
        with atomic_path(out / name) as temporary:
            shutil.copyfile(out / PENDING / name, temporary)
    (out / PENDING).rename(trash)
