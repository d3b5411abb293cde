"""`fsseg export`, which is also `fsseg-export`, and `fsseg build`."""

import shlex
from pathlib import Path

import click

from fsseg.cli.common import CHECKPOINT, PATH, POSITIVE, Command
from fsseg.errors import FssegError, needs
from fsseg.formats.bundle import Bundle
from fsseg.runtime.backends.tensorrt.build import build_engines
from fsseg.runtime.backends.tensorrt.library import tensorrt_library
from fsseg.weights import DEFAULT_CHECKPOINT


@click.command(cls=Command)
@click.option(
    "--ckpt", type=CHECKPOINT, default=DEFAULT_CHECKPOINT, help="A file, pcnet-lite (the default) or pcnet-base."
)
@click.option("--fp16", is_flag=True, help="Half precision, for a GPU.")
@click.option("--int8", is_flag=True, help="Integer arithmetic, for a CPU.")
@click.option("--size", type=POSITIVE, help="The side that frames are resized to. Smaller is faster.")
@click.option("--engines/--no-engines", default=True, help="Build engines too, where TensorRT is installed.")
@click.option("--out", type=PATH, default="bundle", show_default=True, help="The bundle's folder.")
def export(ckpt: Path, fp16: bool, int8: bool, size: int | None, engines: bool, out: Path) -> None:
    """Split a checkpoint into a support graph and a query graph, and check both against PyTorch."""
    if fp16 and int8:
        raise FssegError("Choose --fp16 or --int8, not both.")
    with needs("export"):
        from fsseg.export.bundle import export_bundle
    bundle, errors = export_bundle(ckpt, out, "fp16" if fp16 else "int8" if int8 else "fp32", size)
    click.echo(f"Wrote {out}: {bundle.signature.preset} at {bundle.signature.size} px in {bundle.precision}")
    click.echo(
        "Relative error against PyTorch: " + ", ".join(f"{graph} {error:.1e}" for graph, error in errors.items())
    )
    if int8:
        return
    if engines and tensorrt_library():
        try:
            _build(bundle)
        except FssegError as error:
            raise FssegError(f"The bundle is whole, but it has no engines. {error}") from error
    else:
        click.echo(f"For TensorRT engines, copy it to the device and run there: fsseg build {shlex.quote(str(out))}")


@click.command(cls=Command)
@click.argument("bundle", type=PATH)
def build(bundle: Path) -> None:
    """Build TensorRT engines for this machine, inside the bundle."""
    _build(Bundle.open(bundle))


def _build(bundle: Bundle) -> None:
    engines = build_engines(bundle)
    click.echo(f"Built {', '.join(sorted(engines.digests))} in {bundle.precision} with {engines.library}")
