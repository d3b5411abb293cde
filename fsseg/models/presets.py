"""The models by name."""

from dataclasses import fields, replace
from typing import Any

from fsseg.errors import FssegError
from fsseg.models.base import FewShotModel, ModelConfig
from fsseg.models.iprnet import IPRNet, IPRNetConfig
from fsseg.models.lite import LiteConfig, PCNetLite
from fsseg.models.pcnet import PCNet, PCNetConfig

PRESETS: dict[str, ModelConfig] = {
    config.preset: config
    for config in (
        LiteConfig(preset="pcnet-lite", backbone="vit_small_patch14_reg4_dinov2.lvd142m", size=336),
        PCNetConfig(preset="pcnet-r50", backbone="resnet50.tv_in1k", size=473),
        PCNetConfig(preset="pcnet-vgg16", backbone="vgg16.tv_in1k", size=473),
        IPRNetConfig(preset="iprnet-r50", backbone="resnet50.tv_in1k", size=400),
        IPRNetConfig(preset="iprnet-r101", backbone="resnet101.tv_in1k", size=400),
    )
}
MODELS: dict[type, Any] = {LiteConfig: PCNetLite, PCNetConfig: PCNet, IPRNetConfig: IPRNet}
MIN_SIZE, MAX_SIZE = 28, 1024


def preset_config(preset: str, **changes: Any) -> ModelConfig:
    if preset not in PRESETS:
        raise FssegError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    return replace(PRESETS[preset], **changes)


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
    model: FewShotModel = MODELS[type(config)](config, pretrained)
    return model.eval()
