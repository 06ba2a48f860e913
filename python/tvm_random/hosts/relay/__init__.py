"""The adapter for Relay, in TVM 0.19."""

from .build import Runner, compile, kernel_runner, module, parameters_of
from .exprs import (
    SYMBOLIC,
    constant,
    constant_value,
    dimensions,
    fields,
    is_dimension,
    is_graph,
    joined,
    like,
    pair,
    type_of,
    unwrap,
    variable,
)
from .ops import call, register
from .trace import trace

__all__ = [
    "SYMBOLIC",
    "Runner",
    "call",
    "compile",
    "constant",
    "constant_value",
    "dimensions",
    "fields",
    "is_dimension",
    "is_graph",
    "joined",
    "kernel_runner",
    "like",
    "module",
    "pair",
    "parameters_of",
    "register",
    "trace",
    "type_of",
    "unwrap",
    "variable",
]
