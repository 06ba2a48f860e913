"""The adapter for Relax, in current TVM."""

from tvm_random_cuda import autoload

from .build import (
    bind_parameters,
    compile,
    compile_for_arrays,
    compile_kernel,
    export,
    holds_data,
    is_tuning,
    load,
    module,
    parameters_of,
)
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
from .running import array_runner, in_place, kernel_runner, runner
from .shields import shield
from .trace import trace
from .tracing import tracing

shield()
autoload()  # TVM has already called it, unless the package is used without being installed.
