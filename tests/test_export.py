import shutil
from pathlib import Path

import numpy as np
import pytest

from fsseg import FssegError, Segmenter
from fsseg.formats.bundle import Bundle
from fsseg.runtime.backends.choice import open_backend
from fsseg.runtime.backends.tensorrt.library import tensorrt_library
from tests.gpu_checks import FRAME, teaching_call
from tests.helpers import contents, fsseg, iou, refusal, scene

torch = pytest.importorskip("torch")

import onnx  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from fsseg.export import bundle as exporter  # noqa: E402
from fsseg.export.half import true_half_session  # noqa: E402
from fsseg.models.checkpoint import Checkpoint  # noqa: E402
from fsseg.runtime.backends.tensorrt.build import build_halves  # noqa: E402

FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
needs_tensorrt = pytest.mark.skipif(not tensorrt_library(), reason="needs TensorRT")


@pytest.fixture
def pretraced(monkeypatch, fresh_bundle):
    """Skips the slow tracing, for tests of what export does with the graphs."""
    graphs = {name: onnx.load(fresh_bundle / f"{name}.onnx") for name in ("support", "query", "crop")}
    monkeypatch.setattr(
        exporter,
        "trace_graphs",
        lambda *_: {n: onnx.load_from_string(g.SerializeToString()) for n, g in graphs.items()},
    )
    return lambda checkpoint, out: exporter.export_bundle(checkpoint, out, "fp16", capabilities=())


def forms_that_tensorrt_10_3_fails(folder):
    """JetPack 6's TensorRT refuses these, or computes them wrongly. TensorRT for RTX takes them all."""
    found = set()
    for name in Bundle.open(folder).signature.graphs:
        graph = onnx.load(folder / f"{name}.onnx", load_external_data=False).graph
        types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
        scalars = {tensor.name for tensor in graph.initializer if np.prod(tensor.dims) == 1}
        scaled = {node.output[0] for node in graph.node if node.op_type == "Mul" and scalars & set(node.input)}
        for node in graph.node:
            inputs = {types.get(name) for name in node.input}
            if node.op_type in ("CumSum", "Mod", "Loop", "If", "NonZero"):
                found.add(node.op_type)
            if node.op_type == "MatMul" and scaled >= set(node.input):
                found.add("q and k each scaled")
            if node.op_type == "Equal" and onnx.TensorProto.BOOL in inputs:
                found.add("Equal on bool")
            if onnx.TensorProto.UINT8 in inputs and (node.op_type != "Cast" or types[node.output[0]] not in FLOATS):
                found.add(f"{node.op_type} on uint8")
    return found


def test_the_forms_that_tensorrt_10_3_fails_are_seen_in_version_1_and_are_gone(tiny_bundle, half_bundle):
    released = {"q and k each scaled", "CumSum", "Mod", "Equal on bool", "Shape on uint8"}
    assert forms_that_tensorrt_10_3_fails(tiny_bundle) == released
    assert not forms_that_tensorrt_10_3_fails(half_bundle)


def query_for_two(backend, shots):
    red = backend.run(*teaching_call(backend.signature, *(scene("red", seed=seed) for seed in range(shots))))
    blue = backend.run(*teaching_call(backend.signature, scene("blue")))
    return backend.run("query", {"frame": FRAME} | {name: np.concatenate([red[name], blue[name]]) for name in red})


@pytest.mark.parametrize(
    ("preset", "precision"),
    [("pcnet-r50", "fp16"), ("pcnet-vgg16", "fp32"), ("iprnet-r50", "fp32"), ("iprnet-r101", "fp16")],
)
def test_each_paper_s_preset_goes_from_training_to_the_runtime(own_set, tmp_path, preset, precision):
    checkpoint, bundle = tmp_path / "a.pth", tmp_path / "bundle"
    briefly = "--size", 41, "--steps", 1, "--batch-size", 2, "--random-backbone"
    fsseg("train", "--preset", preset, "--data", own_set, *briefly, "--out", checkpoint)
    fsseg("export", "--ckpt", checkpoint, "--out", bundle, *["--fp16"] * (precision == "fp16"))
    assert len(list(bundle.glob("[sq]*[ty].engine"))) == (2 if tensorrt_library() else 0)
    assert not forms_that_tensorrt_10_3_fails(bundle)
    backends = open_backend(bundle, "cpu", None), open_backend(checkpoint, "torch", None)
    for shots in (1, 5):
        exported, eager = (query_for_two(backend, shots) for backend in backends)
        # An untrained model may mark nothing, so each mask is cut where it covers half of the frame.
        middle = np.median(eager["logits"], axis=(1, 2), keepdims=True)
        assert iou(exported["logits"] > middle, eager["logits"] > middle) > 0.95
        np.testing.assert_allclose(exported["score"], eager["score"], atol=0.02)
    assert "pcnet-lite and pcnet-base" in refusal("export", "--ckpt", checkpoint, "--int8", "--out", bundle)
    shutil.rmtree(tmp_path)


def test_the_graphs_are_standard_and_share_their_weights(half_bundle):
    offsets = []
    for name in ("support", "query", "crop"):
        onnx.checker.check_model(half_bundle / f"{name}.onnx")
        graph = onnx.load(half_bundle / f"{name}.onnx", load_external_data=False).graph
        assert {node.domain for node in graph.node} == {""}
        halves = [tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16]
        offsets.append({tensor.external_data[1].value for tensor in halves if tensor.external_data})
        assert str(Path(torch.__file__).parent).encode() not in (half_bundle / f"{name}.onnx").read_bytes()
    assert len(set.intersection(*offsets)) >= 48
    assert (half_bundle / "weights.bin").stat().st_size < 46e6  # 22 million weights, once, in two bytes


@needs_tensorrt
def test_each_engine_and_both_halves_build(half_bundle, tmp_path):
    for engine in (half_bundle / f"{graph}.engine" for graph in ("support", "query", "crop")):
        assert 44e6 < engine.stat().st_size < 1.5 * 44e6  # the weights take 44 MB in FP16, and twice that in FP32
    before, after = (path.stat().st_size for path in build_halves(Bundle.open(half_bundle), tmp_path))
    assert before > 40e6 > 2 * after  # the backbone, of 43 MB, is in the first alone


def half_graph(body):
    header = '<ir_version: 9, opset_import: ["": 20]> g (float[4] x) => (float[?] y)'
    text = f"{header} {{ h = Cast<to=10>(x) \n {body} \n y = Cast<to=1>(r) }}"
    return onnx.parser.parse_model(text)


def test_true_half_overflows_and_rounds_as_the_reference_does():
    body, x = "s = Mul(h, h) \n r = Sqrt(s)", np.float32([300, 1e-5, 1.0007, 3])
    with np.errstate(over="ignore"):
        [expected] = ReferenceEvaluator(half_graph(body)).run(None, {"x": x})
    assert expected[:2].tolist() == [np.inf, 0]
    np.testing.assert_array_equal(true_half_session(half_graph(body)).run(None, {"x": x})[0], expected)
    with pytest.raises(FssegError, match="sums in FP16"):
        true_half_session(half_graph("r = ReduceL2(h)"))


def test_an_export_that_overflows_in_half_leaves_no_bundle(tiny_checkpoint, tmp_path):
    model = Checkpoint.load(tiny_checkpoint).build()
    for layer in (model.backbone.net.blocks[0].mlp.fc1, model.backbone.net.blocks[0].mlp.fc2):
        layer.weight *= 1e4
    Checkpoint.of(model).save(tmp_path / "a.pth")
    assert "not finite in fp16" in refusal("export", "--ckpt", tmp_path / "a.pth", "--fp16", "--out", tmp_path / "b")
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]


def test_graphs_that_differ_leave_the_earlier_bundle(pretraced, tiny_checkpoint, tiny_bundle, tmp_path):
    out, checkpoint = shutil.copytree(tiny_bundle, tmp_path / "bundle"), Checkpoint.load(tiny_checkpoint)
    checkpoint.tensors["first_logit.bias"] += 1
    checkpoint.save(tmp_path / "other.pth")
    with pytest.raises(FssegError, match="query graph fails parity"):
        pretraced(tmp_path / "other.pth", out)
    assert contents(out) == contents(tiny_bundle)


def test_export_keeps_the_user_s_files(pretraced, tiny_checkpoint, tiny_bundle, tmp_path):
    out = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    theirs = {"notes.txt": b"mine", "own.engine": b"mine too"}
    for name, content in theirs.items():
        (out / name).write_bytes(content)
    bundle, _ = pretraced(tiny_checkpoint, out)
    assert {name: content for name, content in contents(out).items() if name not in bundle.digests}.keys() == {
        *theirs,
        "manifest.json",
    }
    assert theirs.items() <= contents(out).items()
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(FssegError, match=r"manifest\.json is not part of a bundle"):
        pretraced(tiny_checkpoint, tmp_path)


def test_a_disk_that_fills_half_way_leaves_a_whole_bundle(pretraced, tiny_checkpoint, tiny_bundle, tmp_path, red):
    out, copy, copied = shutil.copytree(tiny_bundle, tmp_path / "bundle"), shutil.copyfile, []

    def copy_two(source, target):
        if len(copied) == 2:
            raise OSError(28, "No space left on device")
        copied.append(copy(source, target))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_two)
        with pytest.raises(FssegError, match="No space left"):
            pretraced(tiny_checkpoint, out)
    fsseg("info", out)
    assert Segmenter(out).segment(FRAME, red)["red"].found
    assert pretraced(tiny_checkpoint, out)[0].folder == out
