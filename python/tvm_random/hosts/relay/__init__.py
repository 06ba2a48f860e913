"""The adapter for Relay, in TVM 0.19."""

from .build import bind_parameters, compile, kernel_runner, module, parameters_of, runner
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
    parts,
    row_sum,
    scalar_tensor,
    type_of,
    unwrap,
    variable,
)
from .loops import as_size, loop
from .ops import call, register
from .shields import shield
from .trace import trace
from .tracing import tracing

shield()
