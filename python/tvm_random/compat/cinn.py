"""CINN's LinearRandomEngine: a host class, and its successive draws as parallel graph operators. All are exact.

In a graph the state is int64[1], and a draw returns `(next_state, values)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import te

from topi_kernels import extents
from topi_kernels._tvm import Tensor
from topi_kernels.compat import cinn as kernels
from topi_kernels.kernel import Draw, Routine

from ..core import roles
from ..core.kinds import DrawOp, KeyOp, RoutineOp
from ..core.op import FLOATS, INTEGERS, Call, Graph, KeyType, Op, Type, batch_of
from ..core.rules import finite, ordered, rules
from ..hosts import host
from ..ops.apply import apply, parameter
from ..ops.rows import check_length, check_weights
from .cinn_engine import LinearRandomEngine, int_range

__all__ = [
    "LinearRandomEngine",
    "discrete",
    "fork",
    "next",
    "state_data",
    "state_input",
    "uniform_double",
    "uniform_int",
]

STATE = KeyType(("int64",), 1, "Make one with cinn.state_data(seed) or cinn.state_input().", "state")


def _draws_used(call: Call) -> extents.Extent:
    """One weight needs no draw."""
    needed = extents.smaller(call.types["like"].shape[0] - 1, 1) if "like" in call.types else 1
    return extents.product([*call.shape, call.options["each"], needed])


def _samples(call: Call) -> extents.Shape:
    return (*batch_of(call), *call.shape)


def _discrete_type(call: Call) -> str:
    shape = call.expect("weights", (*FLOATS, *INTEGERS), rank=1).shape
    call.assume(len(shape) == 1, f"weights must be a vector, got the shape {list(shape)}.")
    check_length(call, "weights", shape[0])
    return "int32"


def _discrete(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    kernel = Draw(kernels.canonical, source=kernels.Draws(2))
    units = call.stage(kernel, {}, Type(result.shape, "float64"), key=tensors["key"])
    return call.stage(Routine(kernels.discrete), {"weights": tensors["weights"], "units": units}, result)


def _uniform_int(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    if not call.op.consumes_key:
        tensors = {**tensors, "count": te.compute((), lambda: extents.expr(extents.product(call.shape)))}
    return call.stage(Routine(kernels.uniform_int, call.options), tensors, result)


def _elementwise(
    name: str, function: Callable[..., Any], dtype: str, *parameters: str, each: int = 1, **details: Any
) -> DrawOp:
    source = kernels.Draws(each)
    return DrawOp(
        f"cinn.{name}",
        (roles.KEY, roles.SHAPE, *parameters),
        key=STATE,
        function=function,
        source=lambda *_: source,
        dtypes=(dtype,),
        **details,
    )


_ADVANCE = KeyOp(
    "cinn.next_state",
    (roles.KEY, roles.SHAPE, roles.LIKE),
    key=STATE,
    function=kernels.advanced,
    size=_draws_used,
    consumes_key=False,
)
_NEXT = _elementwise("next", kernels.draw, "int64")
_FORK = _elementwise("fork", kernels.fork, "int64")
_DOUBLE = _elementwise(
    "uniform_double",
    kernels.uniform_double,
    "float64",
    "min",
    "max",
    each=2,
    constants=rules(finite("min max"), ordered("min", "max")),
)
_DISCRETE = RoutineOp(
    "cinn.discrete",
    (roles.KEY, roles.SHAPE, "weights"),
    key=STATE,
    constants=check_weights("weights"),
    shape_rule=_samples,
    dtype_rule=_discrete_type,
    stages=_discrete,
)
_INT = RoutineOp(
    "cinn.uniform_int",
    (roles.KEY, roles.SHAPE),
    key=STATE,
    shape_rule=_samples,
    dtype_rule=lambda call: "int32",
    stages=_uniform_int,
)
_AFTER_INT = RoutineOp(
    "cinn.state_after_uniform_int",
    (roles.KEY, roles.SHAPE),
    key=STATE,
    shape_rule=lambda call: call.types["key"].shape,
    dtype_rule=lambda call: "int64",
    stages=_uniform_int,
    consumes_key=False,
)


def state_data(seed: Any) -> np.ndarray:
    """The normalized state of `seed` as an array, to feed a graph or to pass to a draw as a constant."""
    return np.vectorize(LinearRandomEngine.normalize_state, ["int64"])(np.asarray(seed, object))[..., None]


def state_input(name: str = "rng", batch: Any = ()) -> Graph:
    """A function parameter for the state."""
    return parameter("cinn.state_input", name, batch, STATE)


def _draw(op: Op, state: Graph, shape: Any, each: int, **arguments: Any) -> Graph:
    values = apply(op, shape, key=state, **arguments)
    return host.pair(
        apply(_ADVANCE, shape, optional=["like"], key=state, like=arguments.get("weights"), each=each), values
    )


def next(state: Graph, shape: Any) -> Graph:
    """Successive raw draws, as int64."""
    return _draw(_NEXT, state, shape, 1, dtype="int64")


def fork(state: Graph, shape: Any) -> Graph:
    """Successive results of `fork_state`, as int64."""
    return _draw(_FORK, state, shape, 1, dtype="int64")


def uniform_double(state: Graph, shape: Any, min: Any, max: Any) -> Graph:
    """Successive float64 in [min, max)."""
    return _draw(_DOUBLE, state, shape, 2, dtype="float64", min=min, max=max)


def discrete(state: Graph, shape: Any, weights: Any) -> Graph:
    """Successive int32 indices into the vector `weights`."""
    return _draw(_DISCRETE, state, shape, 2, weights=weights)


def uniform_int(state: Graph, shape: Any, min: int, max: int) -> Graph:
    """Successive int32 in [min, max), which are constants. A range of over 2**31 - 1 is drawn serially."""
    low, high = int_range(_INT.name, min, max)
    values = apply(_INT, shape, key=state, min=low, max=high)
    return host.pair(apply(_AFTER_INT, shape, key=state, min=low, max=high), values)
