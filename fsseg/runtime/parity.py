"""Comparing a backend with the outputs that eager FP32 PyTorch gave at export."""

import numpy as np
import safetensors.numpy

from fsseg.errors import FssegError
from fsseg.runtime.backends.base import Arrays, Backend
from fsseg.runtime.bundle import REFERENCE, Bundle

# The most that an output may differ, as a share of its root mean square. Noise differs by 1 or more.
TOLERANCE = {"fp32": 2e-3, "fp16": 3e-2, "int8": 0.4}


def load_reference(bundle: Bundle) -> Arrays:
    """`pixels`, `masks` and `frame`, with the concept's tensors, `logits` and `score` that they give."""
    return safetensors.numpy.load_file(bundle.file(REFERENCE))


def check_support(backend: Backend, bundle: Bundle) -> float:
    """Raise FssegError unless the support graph gives the reference outputs. Returns the largest error."""
    reference = load_reference(bundle)
    outputs = backend.support(reference["pixels"], reference["masks"])
    expected = {name: reference[name] for name in bundle.signature.concept_shapes}
    return _compare("support", outputs, expected, bundle)


def check_query(backend: Backend, bundle: Bundle) -> float:
    """Raise FssegError unless the query graph gives the reference outputs. Returns the largest error."""
    reference = load_reference(bundle)
    concept = {name: reference[name] for name in bundle.signature.concept_shapes}
    outputs = backend.query(reference["frame"], concept)
    return _compare("query", outputs, {name: reference[name] for name in ("logits", "score")}, bundle)


def _compare(graph: str, outputs: Arrays, expected: Arrays, bundle: Bundle) -> float:
    tolerance, errors = TOLERANCE[bundle.precision], []
    for name, wanted in expected.items():
        subject = f"The {graph} graph fails parity with PyTorch: `{name}`"
        if outputs[name].shape != wanted.shape:
            raise FssegError(f"{subject} has shape {outputs[name].shape}, not {wanted.shape}.")
        if not np.isfinite(outputs[name]).all():
            raise FssegError(f"{subject} is not finite in {bundle.precision}.")
        # A score is a chance, so its error is absolute.
        scale = 1.0 if name == "score" else max(_root_mean_square(wanted), 1e-6)
        errors.append(_root_mean_square(outputs[name] - wanted) / scale)
        if errors[-1] > tolerance:
            raise FssegError(f"{subject} is off by {errors[-1]:.2g}; {bundle.precision} allows {tolerance}.")
    return max(errors)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
