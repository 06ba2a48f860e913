"""All that importing this package changes in TVM. Each function says why."""

from __future__ import annotations

import re
from typing import Any

import tvm
from tvm import relay
from tvm.relay.op._tensor import elemwise_shape_func
from tvm.relay.quantize import QAnnotateKind, _calibrate

from ...core.op import TRACING
from .ops import parse
from .rewriting import nodes_of, op_name


def patch_tvm() -> None:
    _complete_shape_functions()
    _keep_erf_in_float64()
    _explain_drawn_weights()
    _refuse_tests_of_conditions()


def _refuse_tests_of_conditions() -> None:
    """Python takes any of Relay's expressions for true, and so `if relay.sum(x) > y` would always pass."""
    conditions = re.compile("(not_)?equal|(less|greater)(_equal)?|logical_.*|any|all|is(nan|inf|finite)")

    def is_true(call: Any) -> bool:
        if TRACING.get() and conditions.fullmatch(op_name(call)):
            raise ValueError(f"{op_name(call)} has no value while its graph is built. Choose with np.where.")
        return True

    relay.Call.__bool__ = is_true


def _explain_drawn_weights() -> None:
    """The quantizer fails on a weight that is not a constant, with an empty assertion and no hook before it."""
    stock = _calibrate._set_params

    def set_scales(mod: Any, *arguments: Any) -> Any:
        for call in nodes_of(mod["main"]):
            is_weight = op_name(call).endswith("simulated_quantize") and call.attrs.kind == QAnnotateKind.WEIGHT
            if is_weight and (drawn := next(filter(None, map(parse, filter(op_name, nodes_of(call.args[0])))), None)):
                raise ValueError(
                    f"quantize: a weight comes from {drawn[0].name}, and has no values to calibrate until it runs. "
                    "Draw it beforehand, as init.compile does, and pass it in params, "
                    "or list its layer in skip_conv_layers."
                )
        return stock(mod, *arguments)

    _calibrate._set_params = set_scales


def _keep_erf_in_float64() -> None:
    """On x86, Relay's legalization computes every `erf` in float32."""
    stock = tvm.ir.Op.get("erf").get_attr("FTVMLegalize")

    def legalize(attrs: Any, inputs: Any, types: Any) -> Any:
        return None if types[0].dtype == "float64" else stock(attrs, inputs, types)

    relay.op.op.register_legalize("erf", legalize, level=11)


def _complete_shape_functions() -> None:
    """Without one, an operator cannot take a tensor of run-time size."""
    unary = "abs sign trunc sin cos tan sinh cosh asin acos atan asinh acosh atanh erf rsqrt log2 log10 round"
    for name in (*unary.split(), "isnan", "isfinite", "isinf", "bitwise_not"):
        if tvm.ir.Op.get(name).get_attr("FShapeFunc") is None:
            relay.op.op.register_shape_func(name, False, elemwise_shape_func)
