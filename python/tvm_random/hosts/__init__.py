"""The adapter for the TVM that is installed. Both packages offer the same names."""

from typing import TYPE_CHECKING

from topi_kernels._tvm import LEGACY

if LEGACY and not TYPE_CHECKING:
    from . import relay as host
else:
    from . import relax as host

__all__ = ["host"]
