"""The adapter for Relay, in TVM 0.19."""

from .build import Runner, compile, kernel_runner, module, parameters_of
from .exprs import (
    SYMBOLIC,
    cast,
    constant,
    constant_value,
    dimensions,
    fields,
    is_dimension,
    is_graph,
    is_size,
    joined,
    like,
    pair,
    scalar_tensor,
    type_of,
    unwrap,
    variable,
)
from .ops import call, register
from .trace import trace
from .tracing import tracing

__all__ = [
    "SYMBOLIC",
    "Runner",
    "call",
    "cast",
    "compile",
    "constant",
    "constant_value",
    "dimensions",
    "fields",
    "is_dimension",
    "is_graph",
    "is_size",
    "joined",
    "kernel_runner",
    "like",
    "module",
    "pair",
    "parameters_of",
    "register",
    "scalar_tensor",
    "trace",
    "tracing",
    "type_of",
    "unwrap",
    "variable",
]
