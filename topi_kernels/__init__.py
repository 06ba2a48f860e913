"""Random-number kernels as TE stages, and their schedules for `llvm` and GPUs. Nothing here knows a graph IR."""

from . import inline
from .fusion.lower import prim_func, schedule
from .topi import (
    ars4x32,
    multinomial,
    normal,
    philox4x32,
    threefry2x32,
    threefry4x32,
    threefry4x64,
    threefry_generate,
    threefry_key,
    threefry_split,
    uniform,
)

__all__ = [
    "ars4x32",
    "inline",
    "multinomial",
    "normal",
    "philox4x32",
    "prim_func",
    "schedule",
    "threefry2x32",
    "threefry4x32",
    "threefry4x64",
    "threefry_generate",
    "threefry_key",
    "threefry_split",
    "uniform",
]
