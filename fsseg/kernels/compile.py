"""Compiling the kernels ahead of time, so that a robot can launch them without Triton. It needs no GPU."""

from dataclasses import asdict
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from fsseg.kernels.fused import PACK_WARPS, Plan, max_cosine_kernel, pack_kernel
from fsseg.kernels.launch import Cubin, CubinLaunch, Operands, Packer

WARP_THREADS = 32
FP16_BYTES = 2


def compile_kernels(plan: Plan, capability: int) -> tuple[dict[str, bytes], CubinLaunch]:
    """Cubins over FP32 buffers for a compute capability such as 87, by their files' names; and how to launch them."""
    files = {}

    def build(
        name: str, kernel: triton.JITFunction, pointers: dict[str, str], constants: dict, **options: int
    ) -> dict[str, Any]:
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}  # cudaMalloc's are
        source = ASTSource(kernel, pointers | dict.fromkeys(constants, "constexpr"), constants, aligned)
        with triton.knobs.compilation.scope():
            triton.knobs.compilation.disable_line_info = True  # it holds the paths of the machine that compiled
            compiled = triton.compile(source, target=GPUTarget("cuda", capability, WARP_THREADS), options=options)
        metadata, file = compiled.metadata, f"{name}-sm{capability}.cubin"
        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise RuntimeError("The kernel wants scratch memory, which the runtime's launch does not give it.")
        files[file] = compiled.asm["cubin"]
        return asdict(Cubin(file, metadata.name, WARP_THREADS * metadata.num_warps, metadata.shared))

    cubin = build(
        "pack", pack_kernel, {"tokens": "*fp32", "packed": "*fp16"}, plan.pack_constants, num_warps=PACK_WARPS
    )
    packer = Packer(**cubin, row_bytes=FP16_BYTES * int(plan.pack_constants["STRIDE"]))
    pointers, tiling = vars(Operands("*fp16", "*fp16", "*fp32")), plan.tiling
    cubin = build(
        "kernel", max_cosine_kernel, pointers, plan.constants, num_warps=tiling.warps, num_stages=tiling.stages
    )
    return files, CubinLaunch(**cubin, **asdict(plan.launch), packer=packer)
