"""Which schedule serves which target."""

from __future__ import annotations

from .._tvm import Target
from .cpu import Cpu
from .gpu import Gpu
from .machine import Machine

_GPUS = ("cuda", "rocm", "opencl", "metal", "vulkan")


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
        return Gpu(target)
    raise ValueError(
        f"tvm_random: there is no schedule for the target {kind!r}. Use llvm or one of {', '.join(_GPUS)}."
    )
