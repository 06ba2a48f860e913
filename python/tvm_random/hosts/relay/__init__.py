"""The adapter for Relay, in TVM 0.19."""

from . import dropouts, graphs, loops, operators
from .build import (
    bind_parameters,
    calls_of,
    compile,
    constant_arrays,
    is_tuning,
    module,
    parameters_of,
    with_parameters,
)
from .exprs import (
    SYMBOLIC,
    Tuple,
    Wrapper,
    constant,
    constant_value,
    dimensions,
    fields,
    is_dimension,
    is_graph,
    is_size,
    like,
    repoint,
    scalar_tensor,
    type_of,
    unwrap,
    variable,
    wrap,
)
from .ops import call, register
from .rewriting import replace_slices
from .running import Runner, kernel_runner, load, runner, shared
from .trace import trace
