"""TensorRT engines on their own stream, replayed as a CUDA graph, with the fused kernel where it is faster.

`build` makes the engines that `engines` records, through `worker` and `split`. `pipeline` runs their `steps` on
`driver`. None of it needs torch.
"""

import weakref
from contextlib import ExitStack
from functools import partial

from fsseg.errors import FssegError
from fsseg.formats.bundle import Bundle
from fsseg.runtime.backends.gpu import LoadedGraphs, PerShape, Runner, refuse_int8
from fsseg.runtime.backends.tensorrt.driver import Device
from fsseg.runtime.backends.tensorrt.engines import KERNEL_STEP, EngineSet
from fsseg.runtime.backends.tensorrt.library import describe, import_tensorrt
from fsseg.runtime.backends.tensorrt.pipeline import Pipeline, Transient
from fsseg.runtime.backends.tensorrt.steps import EngineStep, KernelStep, Step
from fsseg.spec import Arrays


def check_available() -> None:
    import_tensorrt()
    Device().close()


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, bundle: Bundle, threads: int | None = None, engines: EngineSet | None = None) -> None:
        tensorrt = import_tensorrt()
        refuse_int8(bundle)
        self.signature, self.precision = bundle.signature, bundle.precision
        self._device = device = Device()
        with ExitStack() as opening:
            opening.callback(device.close)
            engines = engines or EngineSet.open(bundle)
            engines.check_machine(describe(tensorrt), device.name)
            owner = opening.pop_all()
        self._graphs = LoadedGraphs(bundle.signature, partial(_load, device, bundle, engines, owner))
        # A backend that is dropped without `close` gives back its memory too. At exit, the driver may be gone.
        self._finalizer = weakref.finalize(self, _release, device, self._graphs, owner)
        self._finalizer.atexit = False

    def run(self, graph: str, feeds: Arrays) -> Arrays:
        self._device.activate()
        return self._graphs.run(graph, feeds)

    def close(self) -> None:
        self._finalizer()


def _load(device: Device, bundle: Bundle, engines: EngineSet, owner: ExitStack, graph: str) -> Runner:
    spec = bundle.signature.graphs[graph]
    steps: list[Step] = [
        _load_kernel(device, bundle, owner) if name == KERNEL_STEP else EngineStep(engines, name, spec.per_frame)
        for name in engines.steps[graph]
    ]
    bind = partial(Pipeline, device, steps, spec)
    return PerShape(spec, bind) if spec.per_frame else Transient(bind)


def _load_kernel(device: Device, bundle: Bundle, owner: ExitStack) -> KernelStep:
    settings = bundle.kernel(device.capability)
    if settings is None:
        raise FssegError(f"The bundle has no kernel for sm_{device.capability}. Run `fsseg build {bundle.folder}`.")
    return KernelStep(device, settings, bundle.read, owner)


def _release(device: Device, graphs: LoadedGraphs, owner: ExitStack) -> None:
    device.activate()
    graphs.close()
    owner.close()
