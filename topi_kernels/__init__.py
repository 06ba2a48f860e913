"""Random-number kernels as TE stages, and their schedules for `llvm` and GPUs. Nothing here knows a graph IR."""

from .lower import finish, prim_func, schedule, stage
