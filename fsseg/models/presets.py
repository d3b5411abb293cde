"""The models by name."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from fsseg.errors import FssegError
from fsseg.models.base import FewShotModel, ModelConfig
from fsseg.models.iprnet import IPRNet, IPRNetConfig
from fsseg.models.lite import LiteConfig, PCNetLite
from fsseg.models.pcnet import PCNet, PCNetConfig


@dataclass(frozen=True)
class Preset:
    model: Callable[[Any, bool], FewShotModel]  # of a config, and whether the backbone is the hub's
    config: ModelConfig
    recipe: str  # one of `fsseg.train.recipes.RECIPES`
    coco_size: int | None = None  # where its paper trains on COCO at another size


DINOV2_S = "vit_small_patch14_reg4_dinov2.lvd142m"
DINOV2_B = "vit_base_patch14_reg4_dinov2.lvd142m"
PRESETS = {
    preset.config.preset: preset
    for preset in (
        Preset(PCNetLite, LiteConfig(preset="pcnet-lite", backbone=DINOV2_S, size=336), "lite"),
        Preset(PCNetLite, LiteConfig(preset="pcnet-base", backbone=DINOV2_B, size=448), "lite"),
        Preset(PCNet, PCNetConfig(preset="pcnet-r50", backbone="resnet50.tv_in1k", size=473), "pcnet", coco_size=641),
        Preset(PCNet, PCNetConfig(preset="pcnet-vgg16", backbone="vgg16.tv_in1k", size=473), "pcnet", coco_size=641),
        Preset(IPRNet, IPRNetConfig(preset="iprnet-r50", backbone="resnet50.tv_in1k", size=400), "iprnet"),
        Preset(IPRNet, IPRNetConfig(preset="iprnet-r101", backbone="resnet101.tv_in1k", size=400), "iprnet"),
    )
}
MIN_SIZE, MAX_SIZE = 28, 1024


def preset_config(preset: str, **changes: Any) -> ModelConfig:
    if preset not in PRESETS:
        raise FssegError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    return replace(PRESETS[preset].config, **changes)


def without_modules(config: ModelConfig, names: tuple[str, ...]) -> ModelConfig:
    """Switch off some of a paper's modules, named as on the command line."""
    switches = {field.name.replace("_", "-"): field.name for field in fields(config) if field.type is bool}
    if unknown := [name for name in names if name not in switches]:
        raise FssegError(f"{config.preset} has no module {unknown[0]!r}. It has: {', '.join(switches) or 'none'}.")
    changes: dict[str, Any] = {switches[name]: False for name in names}
    return replace(config, **changes)


def build_model(config: ModelConfig, pretrained: bool = True) -> FewShotModel:
    """An untrained head, in eval mode, on the hub's backbone or on a random one."""
    if not MIN_SIZE <= config.size <= MAX_SIZE:
        raise FssegError(f"The size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {config.size}.")
    return PRESETS[config.preset].model(config, pretrained).eval()
