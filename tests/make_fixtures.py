"""Make the stored fixtures of a new format version: python -m tests.make_fixtures tests/fixtures/vN

Those of a released version are never made again.
"""

import sys
import tempfile
from pathlib import Path

from fsseg import Segmenter
from fsseg.export.bundle import export_bundle
from fsseg.models.checkpoint import Checkpoint
from fsseg.models.presets import build_model, preset_config
from fsseg.train.run import Settings, train
from tests.helpers import scene, write_own_set

if __name__ == "__main__":
    out = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        config = preset_config(
            "pcnet-lite", size=112, width=16, rounds=1, dropout=0.0, kept_tokens=8, backbone_shape=(16, 3)
        )
        Checkpoint.of(build_model(config, pretrained=False)).save(scratch / "start.pth")
        settings = Settings(write_own_set(scratch / "set", 60), init=scratch / "start.pth", steps=300)
        train(settings, scratch / "trained.pth").save(out / "checkpoint.pth")
    export_bundle(out / "checkpoint.pth", out / "bundle", "fp16", capabilities=(87,))
    Segmenter(out / "bundle", backend="cpu").teach([scene("red")], name="red").save(out / "red.safetensors")
