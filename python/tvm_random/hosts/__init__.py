"""The adapter for the TVM that is installed."""

from topi_kernels._tvm import HAS_RELAY

from ..core.op import register_with
from .protocol import Host

host: Host
if HAS_RELAY:
    from . import relay

    host = relay
else:
    from . import relax

    host = relax

register_with(host.register)
