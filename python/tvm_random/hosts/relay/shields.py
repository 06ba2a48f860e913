"""Relay's quantizer fails on a weight that is not a constant, with an empty assertion and no hook before it."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relay
from tvm.relay.op._tensor import elemwise_shape_func
from tvm.relay.quantize import QAnnotateKind, _calibrate

from .ops import parse


def _nodes(expr: Any) -> list[Any]:
    found: list[Any] = []
    relay.analysis.post_order_visit(expr, found.append)
    return [node for node in found if isinstance(node, relay.Call)]


def shield() -> None:
    _complete_shape_functions()
    stock = _calibrate._set_params

    def set_scales(mod: Any, *arguments: Any) -> Any:
        for call in _nodes(mod["main"]):
            is_weight = (
                getattr(call.op, "name", "").endswith("simulated_quantize") and call.attrs.kind == QAnnotateKind.WEIGHT
            )
            if is_weight and (drawn := next(filter(None, map(parse, _nodes(call.args[0]))), None)):
                raise ValueError(
                    f"quantize: a weight comes from {drawn[0].name}, and has no values to calibrate until it runs. "
                    "Draw it beforehand, as init.compile does, and pass it in params, "
                    "or list its layer in skip_conv_layers."
                )
        return stock(mod, *arguments)

    _calibrate._set_params = set_scales


def _complete_shape_functions() -> None:
    """Without one, an operator cannot take a tensor of run-time size."""
    unary = "abs sign trunc tan sinh cosh asin acos atan asinh acosh atanh isnan isfinite isinf log2 log10 bitwise_not"
    for name in unary.split():
        if tvm.ir.Op.get(name).get_attr("FShapeFunc") is None:
            relay.op.op.register_shape_func(name, False, elemwise_shape_func)
