"""Random-number kernels as TE stages, and their schedules for `llvm` and GPUs. Nothing here knows a graph IR."""

from .lower import prim_func, schedule
from .topi import philox4x32, threefry2x32, threefry4x32, threefry4x64, threefry_generate, threefry_key, threefry_split

__all__ = [
    "philox4x32",
    "prim_func",
    "schedule",
    "threefry2x32",
    "threefry4x32",
    "threefry4x64",
    "threefry_generate",
    "threefry_key",
    "threefry_split",
]
