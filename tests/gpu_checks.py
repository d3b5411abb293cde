"""What every GPU backend must do, whether the GPU is real or not."""

from unittest import mock

import numpy as np
from PIL import Image

from fsseg.geometry.views import make_views
from fsseg.shot import Shot
from tests.helpers import scene

FRAME = scene("red", centre=(80, 52))[0]


def full_size_checkpoint(preset, folder):
    """Random weights throughout, so nothing is downloaded."""
    import torch

    from fsseg.models.checkpoint import Checkpoint
    from fsseg.models.presets import build_model, preset_config

    torch.manual_seed(0)
    Checkpoint.of(build_model(preset_config(preset, classes=(1, 2)), pretrained=False)).save(folder / "random.pth")
    return folder / "random.pth"


def splitting_on_any_backbone():
    """While it lasts, a random DINOv2 gets a splitter too, so that its graphs are those of a shipped model."""
    import torch

    from fsseg.models.checkpoint import Checkpoint
    from fsseg.models.splitter import Splitter

    def deploy(checkpoint, size=None):
        model = checkpoint.build(size)
        if model.crop_size:
            torch.manual_seed(0)
            model.splitter = Splitter(len(model.backbone.blocks) * model.backbone.channels).eval()
        return model

    return mock.patch.object(Checkpoint, "deploy", deploy)


def teaching_call(signature, *shots):
    views = make_views([Shot(*shot) for shot in shots], signature.size, signature.mask_size, closeups=False)
    return "support", {name: np.stack([getattr(view, name) for view in views]) for name in ("pixels", "masks")}


def resized(image, width, height):
    return np.asarray(Image.fromarray(image).resize((width, height)))


def tracking_calls(backend):
    """As a tracker makes them: frames and tiles, a full pass of concepts and the rest, and crops for each concept."""
    signature = backend.signature
    red, blue = (backend.run(*teaching_call(signature, scene(colour))) for colour in ("red", "blue"))
    many = {name: np.concatenate([red[name]] + [blue[name]] * (signature.concepts_per_pass - 1)) for name in red}
    frames = FRAME, FRAME[::-1], FRAME[:80], FRAME[20:], FRAME[:, 30:], resized(FRAME, 2500, 90)
    calls = [("query", {"frame": frame, **concepts}) for frame in frames for concepts in (red, blue)]
    calls.insert(1, ("query", {"frame": FRAME, **many}))
    if "crop" in signature.graphs:
        side, mask = signature.crop_size, np.ones((signature.crop_mask_size,) * 2, np.float32)
        for position, concept in ((1, red), (2, blue), (5, blue), (6, red)):
            crop = resized(FRAME[:, 10 * position :], side, side)
            calls.insert(position, ("crop", {"crop": crop, "crop_mask": mask, **concept}))
    return calls


def assert_backends_agree(tested, reference, tolerance=0.02):
    """All outputs are compared at the end, so a result that a later call overwrites is seen."""
    calls = [teaching_call(reference.signature, *[scene("red")] * views) for views in (1, 5)]
    calls += tracking_calls(reference)
    results = [[tested.run(*call) for call in calls] for _ in range(2)]
    for call, *both_rounds in zip(calls, *results, strict=True):
        spec = reference.signature.graphs[call[0]]
        for name, expected in reference.run(*call).items():
            scale = expected.size**0.5 if spec.outputs[name].probability else np.linalg.norm(expected)
            for outputs in both_rounds:
                assert outputs[name].shape == expected.shape
                assert np.linalg.norm(outputs[name] - expected) <= tolerance * scale, name
