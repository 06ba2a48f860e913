"""The adapter for Relax, in current TVM."""

from tvm_random_cuda import autoload

from . import dropouts, graphs, loops, operators
from .build import (
    bind_parameters,
    calls_of,
    compile,
    constant_arrays,
    is_tuning,
    load,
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
from .patches import patch_tvm
from .rewriting import replace_slices
from .running import Runner, kernel_runner, runner, shared
from .trace import trace

patch_tvm()
autoload()  # TVM has already called it, unless the package is used without being installed.
