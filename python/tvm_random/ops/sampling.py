"""Draws that work along the last axis of weights or logits. Each returns `(next_key, values)`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from topi_kernels import extents
from topi_kernels._tvm import Tensor
from topi_kernels.distributions import derivatives, gamma
from topi_kernels.kernel import Draw, Routine
from topi_kernels.routines import tokens, weights
from topi_kernels.routines.dirichlet import softmax
from topi_kernels.streams.engines import Substreams

from ..core import roles
from ..core.kinds import RoutineOp
from ..core.op import FLOATS, INTEGERS, Call, Graph, Type, batch_of
from ..core.rules import rules
from ..hosts import host
from .gradients import replayed
from .native import declare, draw, engine, public, word_bits
from .rows import check_length, check_weights, index_type, rows_of, words

__all__ = ["categorical", "dirichlet", "multinomial"]


def _has_a_class(call: Call) -> None:
    call.require(
        "logits",
        lambda x: (x == x) & (x > -np.inf).any(-1, keepdims=True) if np.ndim(x) else True,
        "free of NaN, with one above -inf in each row",
    )


def _categorical(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    inputs = {"logits": tensors["logits"], "words": words(call, tensors["key"], result.shape)}
    return call.stage(Routine(tokens.categorical), inputs, result)


def _multinomial(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    inputs = {"probs": tensors["probs"], "words": words(call, tensors["key"], result.shape)}
    return call.stage(Routine(weights.with_replacement), inputs, result)


def _dirichlet_shape(call: Call) -> extents.Shape:
    return (*batch_of(call), *call.shape, call.types["alpha"].shape[-1])


def _dirichlet_type(call: Call) -> str:
    check_length(call, "alpha", call.expect("alpha", (*FLOATS, *INTEGERS), rank=1).shape[-1])
    call.broadcasts("alpha", _dirichlet_shape(call))
    return call.choose("dtype", FLOATS)


def _dirichlet(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    bits = word_bits(result.dtype)
    kernel = Draw(gamma.log_gamma, source=Substreams(call.options["engine"], bits), loops=True)
    logs = call.stage(kernel, {"alpha": tensors["alpha"]}, Type(result.shape, f"float{bits}"), key=tensors["key"])
    return call.stage(Routine(softmax), {"logs": logs}, result)


def _dirichlet_gradient(call: Call, arguments: dict[str, Graph], grad: Graph) -> dict[str, Graph | None]:
    """That of the softmax of the logarithms of gamma variates."""
    y, classes = replayed(call, arguments), call.types["alpha"].shape[-1]
    slope = replayed(replace(call, shape=(*call.shape, classes)), arguments, _LOG_GAMMA_DERIVATIVE, by="alpha")
    return {"alpha": y * slope * (grad - host.row_sum(grad * y))}


_LOG_GAMMA_DERIVATIVE = declare(
    "log_gamma_derivative", derivatives.log_gamma, parameters="alpha", source=Substreams, extras=("by",), loops=True
)
_CATEGORICAL = RoutineOp(
    "categorical",
    (roles.KEY, roles.tensor("logits")),
    constants=rules(engine, _has_a_class),
    shape_rule=rows_of,
    dtype_rule=lambda call: index_type(call, "logits"),
    stages=_categorical,
)
_MULTINOMIAL = RoutineOp(
    "multinomial",
    (roles.KEY, roles.SHAPE, roles.tensor("probs")),
    constants=rules(engine, check_weights("probs")),
    shape_rule=lambda call: (*call.types["probs"].shape[:-1], *call.shape),
    dtype_rule=lambda call: index_type(call, "probs"),
    stages=_multinomial,
)
_DIRICHLET = RoutineOp(
    "dirichlet",
    (roles.KEY, roles.SHAPE, "alpha"),
    constants=rules(engine, check_weights("alpha")),
    shape_rule=_dirichlet_shape,
    dtype_rule=_dirichlet_type,
    stages=_dirichlet,
    derivative=_dirichlet_gradient,
)


@public(_CATEGORICAL)
def categorical(key: Graph, logits: Graph, *, engine: str = "threefry") -> Graph:
    """An int32 index into the last axis, by softmax(logits). A row of -inf, or one with a NaN, gives -1."""
    return draw(_CATEGORICAL, key, logits=logits, engine=engine)


@public(_MULTINOMIAL)
def multinomial(key: Graph, probs: Graph, num_samples: Any, *, engine: str = "threefry") -> Graph:
    """`num_samples` int32 indices for each row, with replacement. The weights need not sum to 1.

    A run-time row that is all zeros, or has a negative or non-finite weight, gives -1.
    """
    return draw(_MULTINOMIAL, key, [num_samples], probs=probs, engine=engine)


@public(_DIRICHLET)
def dirichlet(key: Graph, shape: Any, dtype: Any = "float32", *, alpha: Any, engine: str = "threefry") -> Graph:
    """Vectors that sum to 1, in the shape `(*shape, K)`, where K is the last size of `alpha`. That may hold zeros."""
    return draw(_DIRICHLET, key, shape, dtype=dtype, alpha=alpha, engine=engine)
