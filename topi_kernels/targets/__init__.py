"""One module for each kind of machine, with all of its intrinsics."""

from __future__ import annotations

from .._tvm import Target
from ..launch.machine import Machine
from .cpu import Cpu
from .cuda import Cuda
from .gpu import Gpu, Metal

_GPUS = {"cuda": Cuda, "rocm": Gpu, "opencl": Gpu, "metal": Metal, "vulkan": Gpu}

# For one element at a time, by the name of the lowering rule.
SCALAR_MACHINES: dict[str, Machine] = {"llvm": Cpu(None), "cuda": Cuda(), "default": Gpu()}


def machine_for(target: Target) -> Machine:
    kind = target.kind.name
    if kind == "llvm":
        return Cpu(target)
    if kind == "webgpu":
        raise ValueError("tvm_random: webgpu lacks 64-bit integers, which keys are made of. Draw on another target.")
    if kind == "vulkan" and not target.attrs.get("supports_int64"):
        raise ValueError(
            "tvm_random: this vulkan target lacks 64-bit integers. Set supports_int64 if the device has them."
        )
    if kind in _GPUS:
        return _GPUS[kind]()
    raise ValueError(
        f"tvm_random: there is no schedule for the target {kind!r}. Use llvm or one of {', '.join(_GPUS)}."
    )
