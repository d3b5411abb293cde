"""The GPU backends for real. They download nothing, and skip what is not installed."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib.util import find_spec

import numpy as np
import pytest

from fsseg import Segmenter
from fsseg.runtime.backends.choice import open_backend, why_unavailable
from fsseg.spec import SIMILARITY_TENSORS
from tests.gpu_checks import assert_backends_agree, full_size_checkpoint, splitting_on_any_backbone, tracking_calls
from tests.helpers import ROOT, fsseg, iou, scene

pytestmark = pytest.mark.gpu
FRAME, TRUTH = scene("red", centre=(80, 52))


@pytest.mark.parametrize(
    "preset", ["pcnet-lite", "pcnet-base", "pcnet-r50", "pcnet-vgg16", "iprnet-r50", "iprnet-r101"]
)
def test_the_torch_backend_replays_what_the_cpu_computes(preset, tmp_path, monkeypatch, caplog):
    import torch

    from fsseg.kernels.dispatch import triton_launches

    checkpoint = full_size_checkpoint(preset, tmp_path)
    with splitting_on_any_backbone(), monkeypatch.context() as patch:
        tested = open_backend(checkpoint, "torch", None)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        reference = open_backend(checkpoint, "torch", None)
    with closing(tested):
        assert (tested.precision, reference.precision) == ("fp16", "fp32")
        assert_backends_agree(tested, reference, tolerance=0.03)
        calls = tracking_calls(tested)
        allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
        for call in calls:
            tested.run(*call)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert triton_launches(torch.device("cuda", 0)) == bool(find_spec("triton"))
    assert "without a CUDA graph" not in caplog.text


def test_the_torch_backend_without_a_c_compiler(tiny_checkpoint, tmp_path):
    program = (
        "import sys, fsseg; from tests.helpers import scene; segmenter = fsseg.Segmenter(sys.argv[1]); "
        "assert segmenter.segment(scene('red')[0], segmenter.teach([scene('red')], 'red'))['red'].found"
    )
    environment = os.environ | {"CC": str(tmp_path / "absent"), "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program, tiny_checkpoint], env=environment, cwd=ROOT, check=True)


def test_training_in_mixed_precision(own_set, tiny_checkpoint, tmp_path):
    fsseg("train", "--data", own_set, "--init", tiny_checkpoint, "--steps", 50, "--out", tmp_path / "a.pth")
    segmenter = Segmenter(tmp_path / "a.pth")
    assert iou(segmenter.segment(FRAME, segmenter.teach([scene("red")]), threshold=0).labels == 1, TRUTH) > 0.75
    for preset in ("pcnet-r50", "iprnet-r50"):
        fsseg(
            "train",
            "--preset",
            preset,
            "--data",
            own_set,
            "--random-backbone",
            "--steps",
            3,
            "--out",
            tmp_path / "b.pth",
        )


def test_the_compiled_kernel_launches_through_the_driver():
    if not find_spec("cuda.bindings"):
        pytest.skip("needs cuda-bindings")
    import torch

    from fsseg.kernels.compile import compile_kernels
    from fsseg.kernels.fused import Plan
    from fsseg.kernels.reference import max_cosine_reference
    from fsseg.runtime.backends.tensorrt.driver import Device
    from fsseg.runtime.backends.tensorrt.steps import DeviceTensor, KernelStep, Workspace

    for queries, groups, members, channels in ((576, 3, 48, 384), (3600, 1, 3600, 2048)):
        operands = [
            torch.randn(shape).half().float().cuda()
            for shape in ((1, queries, channels), (2, groups, members, channels))
        ]
        torch.cuda.synchronize()
        with closing(Device()) as device, ExitStack() as owner:
            workspace = Workspace(device, owner)
            for name, tensor in zip(SIMILARITY_TENSORS[:2], operands, strict=True):
                workspace.tensors[name] = DeviceTensor(tensor.data_ptr(), tuple(tensor.shape), np.dtype(np.float32))
            plan = Plan.for_shape(queries, groups, members, channels, shared_query=True)
            cubins, launch = compile_kernels(plan, device.capability)
            device.capture(KernelStep(device, asdict(launch), cubins.get, owner).bind(workspace).enqueue, owner)()
            best = workspace.tensors[SIMILARITY_TENSORS[2]]
            host = device.allocate_pinned(best.nbytes, owner)
            device.download(host, best.address)
            device.wait()
            found = host.view(np.float32).copy()
        np.testing.assert_allclose(found, max_cosine_reference(*operands).cpu().flatten(), atol=1e-4)


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_bundle_on_the_gpu_agrees_with_the_cpu(backend, tiny_checkpoint, tmp_path):
    if reason := why_unavailable(backend):
        pytest.skip(reason)
    fsseg("export", "--ckpt", tiny_checkpoint, "--fp16", "--out", tmp_path)
    with closing(open_backend(tmp_path, backend, None)) as tested:
        assert_backends_agree(tested, open_backend(tmp_path, "cpu", None), tolerance=0.03)
