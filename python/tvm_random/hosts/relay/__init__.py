"""The adapter for Relay, in TVM 0.19."""

from .build import Runner, compile, module
from .exprs import (
    SYMBOLIC,
    constant,
    constant_value,
    dimensions,
    fields,
    is_dimension,
    is_graph,
    like,
    pair,
    type_of,
    unwrap,
    variable,
)
from .ops import call, register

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
    "like",
    "module",
    "pair",
    "register",
    "type_of",
    "unwrap",
    "variable",
]
