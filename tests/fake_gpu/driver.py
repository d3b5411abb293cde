"""A strict stub of CUDA's driver, with the C signatures of cuda.h.

Work on the stream runs only when the host waits for it, and fresh memory holds NaN, so a missing wait or
copy gives wrong results.
"""

import ctypes
import math
import subprocess
import threading
from collections import Counter
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, CAPTURE_INVALIDATED = 1, 2, 100, 901
NON_BLOCKING, THREAD_LOCAL, MAX_DYNAMIC_SHARED = 1, 1, 8
MAJOR, MINOR = 75, 76
CONTEXT = 1
HANDLE_OUT, INT_OUT = POINTER(c_uint64), POINTER(c_int)
SIGNATURES = {}


def takes(*types):
    def declare(function):
        SIGNATURES[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)
        return function

    return declare


class Library:
    """The compiled stub, loaded into this process for good. Its calls go to `self.driver`."""

    def __init__(self, folder):
        path, source = folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, source], check=True)
        self.driver = Driver()
        self._functions = {name.encode(): signature(self._forward(name)) for name, signature in SIGNATURES.items()}
        self._lookup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._functions.get(name), c_void_p).value
        )
        ctypes.CDLL(path).set_lookup(self._lookup)

    def _forward(self, name):
        def call(*arguments):
            driver = self.driver
            driver.calls[name] += 1
            try:
                return driver.failures.get(name) or getattr(driver, name)(*arguments) or 0
            except Exception as error:  # it cannot pass through C
                driver.misuses.append(f"{name}: {error!r}")
                return INVALID_VALUE

        return call


class Driver:
    def __init__(self):
        self.name, self.capability = b"Fake Orin", 87
        self.similarity_shape = None  # queries, groups, members and channels, which a real cubin has built in
        self.calls, self.failures, self.misuses = Counter(), {}, []  # failures: a status, by function
        self.launches = 0  # of the kernel, in a replay too
        self.packed_rows = 0
        self.memory_left = math.inf
        self.device, self.pinned, self.handles = {}, {}, {}  # all that is not yet freed
        self.capture, self.capture_is_void = None, False
        self._queue, self._thread, self._numbers = [], threading.local(), count(100)

    def memory(self, address, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        assert size <= len(self.device[address]), "past the end of device memory"
        return self.device[address][:size].view(dtype).reshape(shape)

    def enqueue(self, stream, work):
        assert self.handles.get(stream) == "stream", "not on a stream of the backend's own"
        assert getattr(self._thread, "context", None) == CONTEXT, "no context on this thread"
        (self._queue if self.capture is None else self.capture).append(work)

    def _allocate(self, pool, out, size):
        assert size and self.capture is None and self._thread.context == CONTEXT
        if sum(map(len, self.device.values())) + size > self.memory_left:
            return OUT_OF_MEMORY
        memory = np.full(size, 255, np.uint8)
        out[0], pool[memory.ctypes.data] = memory.ctypes.data, memory

    def _create(self, out, value):
        out[0] = next(self._numbers)
        self.handles[out[0]] = value

    @takes(INT_OUT)
    def cuDriverGetVersion(self, out):
        out[0] = 13000

    @takes(c_uint)
    def cuInit(self, flags):
        assert flags == 0

    @takes(INT_OUT, c_int)
    def cuDeviceGet(self, out, ordinal):
        out[0] = ordinal

    @takes(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, out, length, device):
        assert len(self.name) < length
        ctypes.memmove(out, self.name, len(self.name) + 1)

    @takes(INT_OUT, c_int, c_int)
    def cuDeviceGetAttribute(self, out, attribute, device):
        out[0] = {MAJOR: self.capability // 10, MINOR: self.capability % 10}[attribute]

    @takes(HANDLE_OUT, c_int)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = CONTEXT

    @takes(c_uint64)
    def cuCtxSetCurrent(self, context):
        self._thread.context = context

    @takes(HANDLE_OUT, c_uint)
    def cuStreamCreate(self, out, flags):
        assert flags == NON_BLOCKING
        self._create(out, "stream")

    @takes(c_uint64)
    def cuStreamDestroy(self, stream):
        assert self.handles.pop(stream) == "stream"

    @takes(HANDLE_OUT, c_size_t)
    def cuMemAlloc(self, out, size):
        return self._allocate(self.device, out, size)

    @takes(HANDLE_OUT, c_size_t)
    def cuMemAllocHost(self, out, size):
        return self._allocate(self.pinned, out, size)

    @takes(c_uint64)
    def cuMemFree(self, address):
        self._drain()  # as the real one does
        del self.device[address]

    @takes(c_uint64)
    def cuMemFreeHost(self, address):
        self._drain()
        del self.pinned[address]

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: np.copyto(self.memory(target, [size], np.uint8), self.pinned[source][:size]))

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: np.copyto(self.pinned[target][:size], self.memory(source, [size], np.uint8)))

    @takes(c_uint64, c_uint, c_size_t, c_uint64)
    def cuMemsetD32Async(self, target, bits, number, stream):
        self.enqueue(stream, lambda: self.memory(target, [number], np.uint32).fill(bits))

    @takes(c_uint64)
    def cuStreamSynchronize(self, stream):
        assert self.capture is None and self.handles[stream] == "stream"
        self._drain()

    def _drain(self):
        while self._queue:
            self._queue.pop(0)()

    @takes(c_uint64, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        assert self.capture is None and mode == THREAD_LOCAL
        self.capture, self.capture_is_void = [], False

    @takes(c_uint64, HANDLE_OUT)
    def cuStreamEndCapture(self, stream, out):
        recorded, self.capture = self.capture, None
        return CAPTURE_INVALIDATED if self.capture_is_void else self._create(out, recorded)

    @takes(HANDLE_OUT, c_uint64, c_uint64)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._create(out, tuple(self.handles[graph]))

    @takes(c_uint64)
    def cuGraphDestroy(self, graph):
        assert isinstance(self.handles.pop(graph), list)

    @takes(c_uint64)
    def cuGraphExecDestroy(self, executable):
        assert isinstance(self.handles.pop(executable), tuple)

    @takes(c_uint64, c_uint64)
    def cuGraphLaunch(self, executable, stream):
        for work in self.handles[executable]:
            self.enqueue(stream, work)

    @takes(HANDLE_OUT, c_void_p)
    def cuModuleLoadData(self, out, image):
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        self._create(out, {"shared_bytes": 0})

    @takes(c_uint64)
    def cuModuleUnload(self, module):
        assert isinstance(self.handles.pop(module), dict)

    @takes(HANDLE_OUT, c_uint64, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        assert name in (b"max_cosine_kernel", b"pack_kernel")
        self.handles[module]["entry"] = name
        out[0] = module

    @takes(c_uint64, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED
        self.handles[function]["shared_bytes"] = value

    @takes(c_uint64, *[c_uint] * 7, c_uint64, POINTER(HANDLE_OUT), c_uint64)
    def cuLaunchKernel(self, function, x, y, z, threads, block_y, block_z, shared_bytes, stream, parameters, extra):
        assert (z, threads % 32, block_y, block_z, extra) == (1, 0, 1, 1, 0)
        assert shared_bytes == self.handles[function]["shared_bytes"]
        if self.handles[function]["entry"] == b"pack_kernel":
            self.enqueue(stream, partial(self._pack, x, *pointers(parameters, 2)))
            return
        query, support, best = pointers(parameters, 3)
        queries, groups, members, channels = self.similarity_shape
        concepts = len(self.device[best]) // (4 * groups * queries)
        assert x in [concepts * groups * math.ceil(queries / block) for block in (32, 64, 256)]

        def work():
            self.launches += 1
            left = self.memory(query, (queries, channels), np.float32)
            right = self.memory(support, (concepts * groups, members, channels), np.float32)
            left, right = (each / np.linalg.norm(each, axis=-1, keepdims=True).clip(1e-6) for each in (left, right))
            out, cosines = self.memory(best, (concepts * groups, queries), np.float32), (right @ left.T).max(1)
            out[:] = np.maximum(out, cosines) if y > 1 else cosines

        self.enqueue(stream, work)

    def _pack(self, rows, tokens, packed):
        """A plain copy. The real layout is the two kernels' own affair."""
        shape = rows, self.similarity_shape[3]
        self.memory(packed, shape, np.float32)[:] = self.memory(tokens, shape, np.float32)
        self.packed_rows += rows


def pointers(parameters, count):
    """A kernel's own arguments. Triton's two scratch pointers follow them."""
    *own, first, second = (parameters[index][0] for index in range(count + 2))
    assert first == second == 0
    return own
