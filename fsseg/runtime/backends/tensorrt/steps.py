"""The steps that run a graph, engines and the fused kernel, and the device memory by which they pass tensors."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fsseg.errors import FssegError
from fsseg.kernels.launch import SCRATCH_POINTERS, Cubin, CubinLaunch, Operands
from fsseg.runtime.backends.tensorrt.driver import Device
from fsseg.runtime.backends.tensorrt.engines import EngineSet
from fsseg.runtime.backends.tensorrt.library import import_tensorrt, is_rtx
from fsseg.spec import SIMILARITY_TENSORS


class DeviceTensor(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Workspace:
    """A graph's tensors by name, for one shape of its inputs. They last until `owner` closes."""

    def __init__(self, device: Device, owner: ExitStack) -> None:
        self.device, self.owner = device, owner
        self.tensors: dict[str, DeviceTensor] = {}

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> DeviceTensor:
        tensor = DeviceTensor(0, shape, np.dtype(dtype))
        self.tensors[name] = tensor._replace(address=self.device.allocate(tensor.nbytes, self.owner))
        return self.tensors[name]


class BoundStep(NamedTuple):
    enqueue: Callable[[], None]
    capturable: Callable[[], bool] = lambda: True


class Step(Protocol):
    def bind(self, workspace: Workspace) -> BoundStep:
        """Take the step's inputs from the workspace, and allocate its outputs there."""


@cache
def _logger(tensorrt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return tensorrt.Logger(tensorrt.Logger.ERROR)


class EngineStep:
    """An engine's weights. Each shape gets a context of its own, as a change of shape voids a captured graph."""

    def __init__(self, engines: EngineSet, name: str, per_frame: bool) -> None:
        self._tensorrt = tensorrt = import_tensorrt()
        self._name, self._runtime = name, tensorrt.Runtime(_logger(tensorrt))
        self._engine = engine = self._runtime.deserialize_cuda_engine(engines.read(name))
        if engine is None:
            raise FssegError(f"TensorRT cannot load {name} on this GPU. Run `fsseg build {engines.folder}`.")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        # Left to itself, a context takes the memory of the profile's largest shapes: gigabytes, for 32 views.
        self._settings = tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
        if is_rtx(tensorrt):
            self._settings = self._rtx_settings(per_frame)

    def bind(self, workspace: Workspace) -> BoundStep:
        context, stream = self._engine.create_execution_context(self._settings), workspace.device.stream
        self._check(context is not None, "start on this GPU")
        for name in self._inputs:
            shape = workspace.tensors[name].shape
            self._check(context.set_input_shape(name, shape), f"take {name} of shape {shape}")
        for name in self._outputs:
            dtype = self._tensorrt.nptype(self._engine.get_tensor_dtype(name))
            workspace.allocate(name, tuple(context.get_tensor_shape(name)), dtype)
        for name in self._inputs + self._outputs:
            self._check(context.set_tensor_address(name, workspace.tensors[name].address), f"bind {name}")
        size = context.update_device_memory_size_for_shapes()
        context.set_device_memory(workspace.device.allocate(size, workspace.owner), size)
        return BoundStep(
            enqueue=lambda: self._check(context.execute_async_v3(stream), "run"),
            capturable=lambda: not is_rtx(self._tensorrt) or context.is_stream_capturable(stream),
        )

    def _rtx_settings(self, per_frame: bool) -> Any:
        """TensorRT for RTX compiles its kernels here, and not when it builds."""
        config, specialize = (
            self._engine.create_runtime_config(),
            self._tensorrt.DynamicShapesKernelSpecializationStrategy,
        )
        config.set_execution_context_allocation_strategy(self._settings)
        # By default the kernels for a shape arrive later, and a capture would keep their slow stand-ins.
        config.dynamic_shapes_kernel_specialization_strategy = specialize.EAGER if per_frame else specialize.NONE
        self._compiled = config.create_runtime_cache()  # so that the next context does not compile them again
        config.set_runtime_cache(self._compiled)
        return config

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise FssegError(f"The engine {self._name} could not {action}.")


class KernelStep:
    """The fused kernel, in the place of the similarity step between the query graph's halves."""

    def __init__(
        self, device: Device, settings: dict[str, Any], read: Callable[[str], bytes], owner: ExitStack
    ) -> None:
        """`settings` are as kernels.json has them. `read` gives a cubin by its file's name."""
        launch = CubinLaunch.parse(settings)
        self._device, self._launch = device, launch
        self._functions: dict[Cubin, Any] = {
            cubin: device.load_function(read(cubin.file), cubin.entry, cubin.shared_bytes, owner)
            for cubin in (launch, launch.packer)
            if cubin
        }

    def bind(self, workspace: Workspace) -> BoundStep:
        launch, names = self._launch, Operands(*SIMILARITY_TENSORS)
        query, support = workspace.tensors[names.query], workspace.tensors[names.support]
        concepts, groups = support.shape[:2]
        best = workspace.allocate(names.best, (concepts, groups, query.shape[1]), np.float32)
        calls, operands = [], []
        if launch.fill is not None:
            calls.append(partial(self._device.fill, best.address, launch.fill, math.prod(best.shape)))
        for tokens in (query, support):
            rows, address = math.prod(tokens.shape[:-1]), tokens.address
            if launch.packer:
                address = self._device.allocate(rows * launch.packer.row_bytes, workspace.owner)
                calls.append(partial(self._enqueue, launch.packer, (rows, 1, 1), tokens.address, address))
            operands.append(address)
        calls.append(partial(self._enqueue, launch, launch.grid(concepts), *operands, best.address))

        def enqueue() -> None:
            for call in calls:
                call()

        return BoundStep(enqueue)

    def _enqueue(self, cubin: Cubin, grid: tuple[int, int, int], *addresses: int) -> None:
        arguments = *addresses, *SCRATCH_POINTERS
        self._device.launch(self._functions[cubin], grid, cubin.threads, cubin.shared_bytes, arguments)
