"""The kernel's values, on a GPU if there is one and otherwise in Triton's interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import ROOT

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from fsseg.kernels import dispatch  # noqa: E402
from fsseg.kernels.compile import compile_kernels  # noqa: E402
from fsseg.kernels.fused import Plan, max_cosine_fused  # noqa: E402
from fsseg.kernels.reference import max_cosine_reference  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
runnable = pytest.mark.skipif(
    DEVICE == "cpu" and not os.environ.get("TRITON_INTERPRET"), reason="run by test_in_the_interpreter"
)
# frames, concepts, queries, groups, members, channels
SHAPES = [
    (1, 1, 1, 1, 1, 1),
    (1, 2, 37, 3, 48, 70),
    (2, 2, 33, 2, 1, 130),
    (1, 1, 65, 1, 131, 17),
    (1, 1, 1030, 1, 1025, 9),
]


def expected(query, support):
    query, support = (tensor.double().cpu().numpy() for tensor in (query, support))
    query, support = (each / np.linalg.norm(each, axis=-1, keepdims=True).clip(1e-6) for each in (query, support))
    return (support @ query[:, None].swapaxes(2, 3)).max(2)


def operands(shape, dtype=torch.float16):
    torch.manual_seed(0)
    frames, concepts, queries, groups, members, channels = shape
    sizes = (frames, queries, channels), (concepts, groups, members, channels)
    return [torch.randn(size, device=DEVICE).half().to(dtype) for size in sizes]


def check(function, query, support):
    np.testing.assert_allclose(function(query, support).cpu(), expected(query, support), atol=2e-5, equal_nan=False)


@pytest.mark.parametrize("shape", SHAPES)
def test_reference(shape):
    check(max_cosine_reference, *operands(shape))


@runnable
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("shape", SHAPES)
def test_fused_on_odd_shapes(shape, dtype):
    check(max_cosine_fused, *operands(shape, dtype))


@runnable
def test_fused_on_values_that_overflow_half_or_are_zero_or_opposed():
    query = torch.full((1, 3, 384), 20.0, device=DEVICE).half()
    query[0, 1] = 0
    support = torch.stack([query[0, :1] * 10, -query[0, :1], query[0, 1:2]]).repeat(1, 70, 1)[None]
    best = max_cosine_fused(query, support).cpu()
    np.testing.assert_allclose(best[0], [[1, 0, 1], [-1, 0, -1], [0, 0, 0]], atol=1e-5)


@runnable
def test_fused_on_strided_tensors():
    query, support = operands((1, 2, 20, 2, 9, 40))
    check(max_cosine_fused, query.mT.contiguous().mT, support[:, :, ::2])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape",
    [(1, 8, 576, 3, 48, 384), (1, 1, 3600, 1, 3600, 2048), (1, 1, 2500, 2, 1, 256), (2, 2, 1681, 1, 1681, 2048)],
)
def test_fused_at_the_presets_shapes(shape):
    check(max_cosine_fused, *operands(shape))


def test_without_a_c_compiler_a_gpu_takes_the_reference(monkeypatch, caplog):
    class OnGpu(torch.Tensor):
        is_cuda = True

    def launch(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("fsseg.kernels.fused.max_cosine_fused", launch)
    monkeypatch.setattr(dispatch, "triton_launches", dispatch.triton_launches.__wrapped__)  # not remembered
    query, support = operands(SHAPES[1])
    check(dispatch.max_cosine, query.as_subclass(OnGpu), support)
    assert "C compiler" in caplog.text


def test_in_the_interpreter():
    # Triton chooses between its compiler and its interpreter on import.
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_fused_on"]
    run = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert "12 passed" in run.stdout and run.returncode == 0, run.stdout


@pytest.mark.parametrize("capability", [87, 90])
@pytest.mark.parametrize("shape", [(576, 3, 48, 384), (3600, 1, 18000, 2048), (2500, 2, 1, 256)])
def test_it_compiles_within_every_card_s_shared_memory(shape, capability):
    cubins, launch = compile_kernels(Plan.for_shape(*shape, shared_query=True), capability)
    assert set(cubins) == {each.file for each in (launch, launch.packer) if each}
    for cubin in cubins.values():
        assert cubin.startswith(b"\x7fELF")
        assert capability in cubin[48:50]  # the ELF flags; which byte depends on the ABI
        assert str(ROOT).encode() not in cubin
    assert launch.shared_bytes <= 99 * 1024
