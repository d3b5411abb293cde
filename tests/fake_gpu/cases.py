"""The `tensorrt` backend over the stub driver and the fake. FSSEG_TEST_BUNDLE is a fresh FP16 export."""

import gc
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import cycle, islice
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from fsseg import FssegError, Segmenter
from fsseg.formats.bundle import Bundle
from fsseg.kernels.launch import CubinLaunch, Packer
from fsseg.runtime.backends import gpu as shared
from fsseg.runtime.backends.choice import open_backend, why_unavailable
from fsseg.runtime.backends.tensorrt import build as builder
from fsseg.runtime.backends.tensorrt.driver import Device
from fsseg.runtime.backends.tensorrt.engines import EngineSet
from fsseg.runtime.backends.tensorrt.steps import KernelStep, Workspace
from tests.fake_gpu import driver as stub
from tests.fake_gpu import tensorrt as fake
from tests.gpu_checks import FRAME, assert_backends_agree, tracking_calls
from tests.helpers import fsseg, refusal, save, scene

FUSED = ["query-before.engine", "kernel", "query-after.engine"]
SET_UP = ("cuMemAlloc", "cuMemAllocHost", "cuStreamBeginCapture")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return stub.Library(tmp_path_factory.mktemp("driver"))


class Machine:
    def __init__(self, driver, monkeypatch, folder):
        self.driver, self._monkeypatch, self._folder = driver, monkeypatch, folder
        monkeypatch.setitem(sys.modules, "polygraphy", SimpleNamespace())
        monkeypatch.setattr(builder, "build_engine", fake.build_engine)
        self.install("tensorrt")
        self.copy(os.environ["FSSEG_TEST_BUNDLE"])

    def install(self, name):
        self.tensorrt, self.state = fake.make_module(self.driver, name)
        self._monkeypatch.setitem(sys.modules, "tensorrt", None)
        self._monkeypatch.setitem(sys.modules, name, self.tensorrt)

    def copy(self, bundle):
        shutil.rmtree(self._folder / "bundle", ignore_errors=True)
        self.bundle = shutil.copytree(bundle, self._folder / "bundle")
        values = onnx.load(self.bundle / "query.onnx", load_external_data=False).graph
        shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values.value_info
        }
        self.driver.similarity_shape = shapes["similarity_query"][1], *shapes["similarity_support"][1:]

    def build(self, fused=False):
        """On a clock by which the path with the kernel is the faster or the slower."""

        def clock():
            return self.driver.calls["cuGraphLaunch"] + self.driver.launches * (-0.5 if fused else 0.5)

        self._monkeypatch.setattr(builder, "time", SimpleNamespace(perf_counter=clock))
        self._monkeypatch.setattr(builder, "TIMED_RUNS", 3)
        fsseg("build", self.bundle)
        return EngineSet.open(Bundle.open(self.bundle))

    def open(self, name="tensorrt"):
        return closing(open_backend(self.bundle, name, 1))

    def holdings(self):
        return [*self.driver.device, *self.driver.pinned, *self.driver.handles, *self.state.engines]


@pytest.fixture
def gpu(library, monkeypatch, tmp_path):
    library.driver = stub.Driver()
    machine = Machine(library.driver, monkeypatch, tmp_path)
    yield machine
    gc.collect()
    assert not machine.driver.misuses
    assert not machine.holdings()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", ["stock", "RTX", "version 1"])
def test_the_faster_path_is_kept_and_agrees_with_the_cpu(gpu, tiny_bundle, kind, fused):
    if kind == "RTX":
        gpu.install("tensorrt_rtx")
    if kind == "version 1":
        gpu.copy(tiny_bundle)
    engines = gpu.build(fused)
    assert engines.steps["query"] == (FUSED if fused else ["query.engine"])
    assert engines.gpu == (None if kind == "RTX" else "Fake Orin")
    with gpu.open("auto") as tested, gpu.open("cpu") as reference, ThreadPoolExecutor(1) as other_thread:
        assert tested.name == "tensorrt"
        other_thread.submit(assert_backends_agree, tested, reference).result()
    assert not gpu.holdings()


@pytest.mark.parametrize("fused", [False, True])
def test_teach_and_predict_give_the_cpu_s_masks(gpu, tmp_path, fused):
    gpu.build(fused)
    image, mask = (save(tmp_path / name, part) for name, part in zip(("a.png", "m.png"), scene("red"), strict=True))
    for number in range(3):
        save(tmp_path / "frames" / f"{number}.png", scene("red", centre=(40 + 20 * number, 50))[0])
    found, launches = {}, gpu.driver.launches
    for backend in ("tensorrt", "cpu"):
        concept, out, options = tmp_path / f"{backend}.safetensors", tmp_path / backend, ("--backend", backend)
        fsseg("teach", gpu.bundle, "--shot", image, mask, "--out", concept, "--name", "red", *options)
        fsseg("predict", gpu.bundle, tmp_path / "frames", "--concept", concept, "--out", out, *options)
        lines = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
        found[backend] = [line["concepts"][0]["area"] for line in lines]
    assert found["cpu"] == pytest.approx([np.pi * 22**2] * 3, rel=0.25)
    assert found["tensorrt"] == pytest.approx(found["cpu"], rel=0.01)
    assert (gpu.driver.launches > launches) == fused


def test_a_frame_costs_one_upload_and_one_replay(gpu):
    gpu.build(fused=True)
    with gpu.open() as backend:
        feeds = backend.signature.graphs["query"].feeds(Bundle.open(gpu.bundle).reference())
        for number in range(7):
            if number == 2:
                before, launches = gpu.driver.calls.copy(), gpu.driver.launches
            backend.run("query", feeds | {"frame": FRAME.copy()})
        spent = gpu.driver.calls - before
        assert spent == dict.fromkeys(
            ("cuCtxSetCurrent", "cuMemcpyHtoDAsync", "cuGraphLaunch", "cuStreamSynchronize"), 5
        )
        assert gpu.driver.launches == launches + 5
        assert FRAME.nbytes in map(len, gpu.driver.pinned.values())  # it went whole, and not as its sample


def test_crops_tiles_and_passes_in_turn_cause_no_allocation_or_capture(gpu):
    gpu.build(fused=True)
    with gpu.open() as backend:
        calls = tracking_calls(backend)
        for call in calls * 2:
            backend.run(*call)
        before = gpu.driver.calls.copy()
        for call in calls * 3:
            backend.run(*call)
        spent = gpu.driver.calls - before
        assert {graph for graph, _ in calls} == {"query", "crop"}
        assert [spent[name] for name in SET_UP] == [0, 0, 0]
        assert spent["cuGraphLaunch"] == 3 * len(calls)


def test_a_tracker_s_changing_crops_cause_no_allocation_or_capture(gpu):
    gpu.build(fused=True)
    frames = [scene("red", (240, 320), (60 + 4 * n, 100 + n), 20 + 6 * (n % 2))[0] for n in range(40)]
    with gpu.open() as backend:
        segmenter, graphs, run = Segmenter(backend), [], backend.run
        red = segmenter.teach([scene("red", (240, 320), radius=24)])
        tracker = segmenter.tracker([red, replace(red, name="twin")], threshold=0)
        for n, frame in enumerate(frames[:15]):
            tracker.update(frame, time=n / 5)
        backend.run = lambda graph, feeds: graphs.append(graph) or run(graph, feeds)
        before = gpu.driver.calls.copy()
        boxes = {tracker.update(frame, time=n / 5).objects[0].box for n, frame in enumerate(frames[15:], 15)}
        spent = gpu.driver.calls - before
    assert len(boxes) == 25 and graphs.count("crop") > 10 and "query" in graphs
    assert [spent[name] for name in SET_UP] == [0, 0, 0]
    assert spent["cuGraphLaunch"] == len(graphs)


def test_ever_new_sizes_are_not_each_captured_and_old_shapes_are_freed(gpu):
    gpu.build()
    with gpu.open() as backend:
        feeds = backend.signature.graphs["query"].feeds(Bundle.open(gpu.bundle).reference())
        before = gpu.driver.calls["cuStreamBeginCapture"]
        for height in np.repeat(range(50, 70), 3):
            backend.run("query", feeds | {"frame": FRAME[:height]})
        assert gpu.driver.calls["cuStreamBeginCapture"] == before + 1
        for count in range(2, 2 * shared.MAX_SHAPES):
            backend.run("query", {name: a if name == "frame" else a.repeat(count, 0) for name, a in feeds.items()})
        assert sum(isinstance(handle, tuple) for handle in gpu.driver.handles.values()) == shared.MAX_SHAPES


def test_teaching_is_not_captured_loads_its_engine_once_and_gives_all_back(gpu, monkeypatch):
    monkeypatch.setattr(shared, "IDLE_RUNS", 5)
    gpu.build()
    with gpu.open() as backend:
        reference = Bundle.open(gpu.bundle).reference()
        support, query = (backend.signature.graphs[graph].feeds(reference) for graph in ("support", "query"))
        backend.run("query", query)
        memory, captures, loads = set(gpu.driver.device), gpu.driver.calls["cuStreamBeginCapture"], gpu.state.loads
        for graph, feeds in islice(cycle([("support", support), ("query", query)]), 63):
            backend.run(graph, feeds)
            assert set(gpu.driver.device) == memory
        assert (gpu.driver.calls["cuStreamBeginCapture"], gpu.state.loads) == (captures, loads + 1)
        engines = [backend.run("query", query) and len(gpu.state.engines) for _ in range(5)]
        assert engines == [2, 2, 2, 2, 1]
        np.testing.assert_allclose(backend.run("support", support)["probes"], reference["probes"], atol=0.05)


@pytest.mark.parametrize(
    ("library_name", "failure"),
    [
        ("tensorrt", "refuses"),
        ("tensorrt", "voids"),
        ("tensorrt", "cuGraphInstantiateWithFlags"),
        ("tensorrt_rtx", "refuses"),
    ],
)
def test_a_failed_capture_falls_back_to_plain_launches(gpu, caplog, library_name, failure):
    gpu.install(library_name)
    gpu.build(fused=True)
    if failure.startswith("cu"):
        gpu.driver.failures[failure] = stub.OUT_OF_MEMORY
    else:
        gpu.state.in_capture = failure
    replays = gpu.driver.calls["cuGraphLaunch"]
    with gpu.open() as tested, gpu.open("cpu") as reference:
        assert_backends_agree(tested, reference)
    assert gpu.driver.calls["cuGraphLaunch"] == replays
    assert "without a CUDA graph" in caplog.text


def test_a_capture_that_records_nothing_fails_parity(gpu):
    gpu.build()
    gpu.state.in_capture = "unrecorded"
    with pytest.raises(FssegError, match="query graph fails parity"):
        gpu.open()


def test_memory_that_runs_out_is_named_and_leaves_the_backend_whole(gpu):
    gpu.build()
    with Segmenter(gpu.bundle, "tensorrt") as segmenter:
        red = segmenter.teach([scene("red")], name="red")
        memory = set(gpu.driver.device)
        gpu.driver.memory_left = sum(map(len, gpu.driver.device.values())) + 1_250_000  # the pictures alone fit
        with pytest.raises(FssegError, match="OUT_OF_MEMORY"):
            segmenter.teach([scene("red")] * 32)
        assert set(gpu.driver.device) == memory
        gpu.driver.memory_left *= 10
        assert segmenter.segment(FRAME, red)["red"].found


def test_a_backend_that_is_dropped_gives_all_back(gpu):
    gpu.build(fused=True)
    segmenter = Segmenter(gpu.bundle, "tensorrt")
    segmenter.segment(FRAME, segmenter.teach([scene("red")]))
    assert gpu.holdings()
    del segmenter
    gc.collect()
    assert not gpu.holdings()


@pytest.mark.parametrize("packer", [None, Packer("kernel-sm87.cubin", "pack_kernel", 128, 0, row_bytes=256)])
def test_a_kernel_whose_programs_share_a_maximum_starts_each_launch_afresh(gpu, tiny_bundle, packer):
    launch = CubinLaunch(
        "kernel-sm87.cubin", "max_cosine_kernel", 128, 0, programs_per_concept=1, spans=2, packer=packer
    )
    gpu.driver.similarity_shape = 1, 1, 2, 2
    with closing(Device()) as device, ExitStack() as owner:
        workspace = Workspace(device, owner)
        query = gpu.driver.memory(*workspace.allocate("similarity_query", (1, 1, 2), np.float32))
        gpu.driver.memory(*workspace.allocate("similarity_support", (1, 1, 2, 2), np.float32))[:] = [[3, 4], [4, 3]]
        step = KernelStep(device, asdict(launch), Bundle.open(tiny_bundle).read, owner).bind(workspace)
        for query[:], cosine in (([1, 0], 0.8), ([-1, 0], -0.6)):
            step.enqueue()
            device.wait()
            assert gpu.driver.memory(*workspace.tensors["similarity_best"]).item() == pytest.approx(cosine)
    assert gpu.driver.packed_rows == (2 * 3 if packer else 0)


def test_a_faster_path_that_fails_parity_is_not_kept(gpu):
    gpu.state.faults["similarity_query"] = -1
    assert gpu.build(fused=True).steps["query"] == ["query.engine"]


def test_a_wrong_engine_is_caught_before_its_first_use(gpu, caplog):
    gpu.build()
    gpu.state.faults["probes"] = np.nan
    with Segmenter(gpu.bundle, "tensorrt") as tested:
        for _ in range(2):
            with pytest.raises(FssegError, match="support graph fails parity"):
                tested.teach([scene("red")])
    gpu.state.faults = {"descriptor": -1}
    assert "crop graph fails parity" in refusal("build", gpu.bundle)
    gpu.state.faults["logits"] = 1.2
    with pytest.raises(FssegError, match="query graph fails parity"):
        gpu.open()
    assert Segmenter(gpu.bundle).backend != "tensorrt"
    assert "Not using the tensorrt backend: The query graph fails parity" in caplog.text


def test_an_engine_from_elsewhere_is_refused_with_the_command(gpu):
    with pytest.raises(FssegError, match=r"no engines.*fsseg build"):
        gpu.open()
    gpu.build()
    (gpu.bundle / "query.engine").write_bytes(b"cut")
    with pytest.raises(FssegError, match=r"query\.engine is .*altered"):
        gpu.open()
    gpu.tensorrt.__version__, gpu.driver.name = "11.4.0", b"Fake H100"
    with pytest.raises(FssegError, match=r"10\.3\.0 for Fake Orin.*11\.4\.0 on Fake H100.*fsseg build"):
        gpu.open()


def test_rtx_engines_for_turing_are_not_called_portable(gpu):
    gpu.install("tensorrt_rtx")
    gpu.driver.capability = 75
    assert gpu.build().gpu == "Fake Orin"


def test_a_driver_without_a_gpu_is_named(gpu):
    assert why_unavailable("tensorrt") is None
    gpu.driver.failures["cuInit"] = stub.NO_DEVICE
    assert "no NVIDIA GPU" in why_unavailable("tensorrt")
    assert "no NVIDIA GPU" in refusal("build", gpu.bundle)
