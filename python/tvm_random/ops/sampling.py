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
from ..core.op import FLOATS, INTEGERS, Call, Graph, Type, batch_of, line_up
from ..core.rules import not_negative, probability, rule, rules
from ..hosts import host
from .gradients import replayed
from .native import declare, draw, engine, public, word_bits
from .rows import check_length, check_weights, words

__all__ = ["categorical", "dirichlet", "multinomial", "sample_tokens"]

_SETTINGS = ("temperature", "top_k", "top_p", "min_p")


def _indices(call: Call, name: str) -> str:
    check_length(call, name, call.expect(name, FLOATS if name == "logits" else (*FLOATS, *INTEGERS), rank=1).shape[-1])
    line_up(call, name, spare=1)
    return "int32"


def _rows(call: Call) -> extents.Shape:
    return call.types["logits"].shape[:-1]


def _has_a_class(call: Call) -> None:
    call.require(
        "logits",
        lambda x: (x == x) & (x > -np.inf).any(-1, keepdims=True) if np.ndim(x) else True,
        "free of NaN, with one above -inf in each row",
    )


def _categorical(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    inputs = {"logits": tensors["logits"], "words": words(call, tensors["key"], result.shape)}
    return call.stage(Routine(tokens.categorical), inputs, result)


def _token_types(call: Call) -> str:
    dtype = _indices(call, "logits")
    for name in _SETTINGS:
        if name in call.types:
            call.expect(name, INTEGERS if name == "top_k" else (*FLOATS, *INTEGERS))
            call.broadcasts(name, _rows(call))
    return dtype


def _sample_tokens(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    inputs = {name: tensor for name, tensor in tensors.items() if name != "key"}
    inputs["words"] = words(call, tensors["key"], (*result.shape, tokens.ATTEMPTS))
    settings = {name: call.options[name] for name in _SETTINGS if name in call.options}
    return call.stage(Routine(tokens.sample_tokens, settings), inputs, result)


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
    shape_rule=_rows,
    dtype_rule=lambda call: _indices(call, "logits"),
    stages=_categorical,
)
_SAMPLE_TOKENS = RoutineOp(
    "sample_tokens",
    (roles.KEY, roles.tensor("logits"), *_SETTINGS),
    constants=rules(
        engine,
        not_negative("temperature"),
        probability("top_p min_p"),
        rule("top_k", lambda k: not isinstance(k, float) and (k >= -1) & (k < 2**63), "an integer, -1 or more"),
    ),
    shape_rule=_rows,
    dtype_rule=_token_types,
    stages=_sample_tokens,
)
_MULTINOMIAL = RoutineOp(
    "multinomial",
    (roles.KEY, roles.SHAPE, roles.tensor("probs")),
    constants=rules(engine, check_weights("probs")),
    shape_rule=lambda call: (*call.types["probs"].shape[:-1], *call.shape),
    dtype_rule=lambda call: _indices(call, "probs"),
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


@public(_SAMPLE_TOKENS)
def sample_tokens(
    keys: Graph,
    logits: Graph,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    *,
    engine: str = "threefry",
) -> Graph:
    """An int32 token for each row of `logits`. With a key for each row, it depends on nothing but that row.

    Each setting is a number, or a tensor with one for each row. They apply in the order given, and the best token
    always survives. Temperature 0 is argmax, and top_k 0 or -1 is no limit. A row of -inf,
    a NaN or a bad setting gives -1.

    >>> sample = tr.jit(lambda keys, logits: tr.sample_tokens(keys, logits, top_k=1))
    >>> sample(tr.key_data([1, 2]), np.array([[0, 3, 1], [5, 0, 0]], "float32"))[1].tolist()
    [1, 0]
    """
    settings = dict(zip(_SETTINGS, (temperature, top_k, top_p, min_p), strict=True))
    return draw(_SAMPLE_TOKENS, keys, logits=logits, engine=engine, **settings)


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
