"""NVIDIA's instructions, where they beat what nvcc makes of the portable code."""

from __future__ import annotations

import math
from types import MappingProxyType

from .._tvm import tir
from ..elementary import polar, quick_sqrt, quotient
from ..lang import Memory, Value, const, maximum, select
from ..lang.floats import absolute, is_finite, unfused
from ..lang.memory import exchange
from ..lang.value import extern
from ..streams.blocks import wide_product
from .gpu import Gpu


def _quotient(x: Value, divisor: Value) -> Value | None:
    """A division has a branch, which keeps loads from overlapping.

    One correction of the product by the reciprocal gives the same bits, unless the result is under 2**-100, where the
    product alone is within an ulp.
    """
    if x.bits != 32:
        return None
    reciprocal = (1 / divisor).stored()
    guess = (x * reciprocal).stored()
    corrected = extern("fmaf", extern("fmaf", guess, -divisor, x), reciprocal, guess)
    return select((absolute(guess) > 2.0**-100) & is_finite(guess), corrected, guess)


def _quick_sqrt(x: Value) -> Value | None:
    """The correctly rounded root has a branch."""
    return x * extern("rsqrtf", maximum(x, 2.0**-126)) if x.bits == 32 else None


def _polar(radius: Value, turn: Value) -> tuple[Value, Value] | None:
    if radius.bits != 32:
        return None
    angle = (turn.to("int32").to(radius.dtype) * (math.pi * 2.0**-31)).stored()
    return radius * extern("__cosf", angle), radius * extern("__sinf", angle)


def _wide_product(x: Value, multiplier: int) -> tuple[Value, Value]:
    """Written in 64 bits, it costs an extra addition."""
    return x * multiplier, extern("__umulhi", x, const(multiplier, "uint32"))


def _unfused(x: Value) -> Value | None:
    if not x.dtype.startswith("float"):
        return None
    return extern("__fmul_rn" if x.bits == 32 else "__dmul_rn", x, const(1, x.dtype))


def _exchange(memory: Memory, position: Value, value: Value) -> Value:
    return Value(tir.call_extern(value.dtype, "atomicExch", memory.address(position), value.expr), value.dtype).stored()


class Cuda(Gpu):
    largest_block, has_atomics = 1024, True
    intrinsics = MappingProxyType(
        {
            quotient: _quotient,
            quick_sqrt: _quick_sqrt,
            polar: _polar,
            wide_product: _wide_product,
            unfused: _unfused,
            exchange: _exchange,
        }
    )
