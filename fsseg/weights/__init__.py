"""The default checkpoint: a `pcnet-lite` head, trained on all of PASCAL VOC's classes."""

from pathlib import Path

DEFAULT_CHECKPOINT = Path(__file__).with_name("pcnet-lite.pth")
