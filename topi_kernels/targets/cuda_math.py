"""Puts CUDA's accurate functions in place of the rough ones that TVM would call.

TVM 0.19 calls `__sinf` and its kin by name, and current TVM gets them from `--use_fast_math`, which no flag undoes.
They lose all their digits for a large angle or for a logarithm near 1, and give NaN for any power of a negative number.
"""

from __future__ import annotations

from .. import _tvm
from .._tvm import HAS_RELAY, Expr, Stmt, tir
from ..lang.floats import NARROW

_ROUGH = ("exp", "exp10", "log", "log2", "log10", "pow", "sin", "cos", "tan", "tanh")


def _accurate(name: str, *operands: Expr) -> Expr:
    if HAS_RELAY:
        return tir.call_pure_extern("float32", f"{name}f", *operands)
    # The flag renames the functions of CUDA C++, but not those of libdevice, which is beneath them.
    names = [f"x{n}" for n in range(len(operands))]
    parameters = ", ".join(f"float {x}" for x in names)
    code = f"""
extern "C" __device__ float __nv_{name}f({parameters});
__forceinline__ __device__ float tvm_random_{name}({parameters}) {{
  return __nv_{name}f({", ".join(names)});
}}
"""
    return tir.call_intrin("float32", "tirx.cuda.func_call", f"tvm_random_{name}", *operands, code)


def _replaced(call: Expr) -> Expr:
    name = _tvm.called(call)
    if name not in (*_ROUGH, "sigmoid") or _tvm.dtype_of(call) not in ("float32", *NARROW):
        return call
    operands = [x.astype("float32") for x in call.args]
    result = 1 / (1 + _accurate("exp", -operands[0])) if name == "sigmoid" else _accurate(name, *operands)
    return result.astype(_tvm.dtype_of(call))


def with_accurate_math(code: Stmt) -> Stmt:
    return _tvm.rewrite_nodes(code, {_tvm.Call: _replaced}, in_externs=True)
