"""The shipped heads, which are trained on PASCAL VOC's twenty classes, and a splitter for each one's backbone."""

from pathlib import Path

DEFAULT_CHECKPOINT = Path(__file__).with_name("pcnet-lite.pth")


def shipped_checkpoints() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.pth"))}


def splitter_path(backbone: str) -> Path:
    """Where the splitter for a backbone, by its name in timm, is shipped."""
    return Path(__file__).with_name(f"splitter-{backbone.partition('.')[0]}.safetensors")
