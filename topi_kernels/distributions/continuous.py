"""Real-valued distributions that take one word, or one normal value, for each element."""

from __future__ import annotations

import numpy as np

from ..elementary import exp, log, log1p
from ..kernel import Element
from ..lang import Operand, Value, const, maximum, minimum, select
from ..lang.floats import (
    FRACTION_BITS,
    LARGEST,
    NARROW,
    absolute,
    carrier,
    flip_sign,
    is_finite,
    is_nan,
    next_below,
    round_down,
    round_nearest,
    round_up,
    truncate,
)
from .basics import checked, is_constant, open_unit, scaled, unit, valid_if


def _at_least(bound: Operand, dtype: str) -> Value:
    """The least value of `dtype` that is not below the bound. Only a float64 or integer tensor needs float64 for it."""
    if not isinstance(bound, Value):
        near = np.array(bound, carrier(dtype))
        bound = const(
            float(np.nextafter(near, np.inf, dtype=near.dtype) if float(near) < bound else near), carrier(dtype)
        )
    return round_up(bound if bound.dtype == carrier(dtype) else bound.to("float64"), dtype)


def uniform(element: Element, low: Operand, high: Operand) -> Value:
    u, dtype = unit(element.raw), element.dtype
    if is_constant(low, 0) and is_constant(high, 1):
        return truncate(u, dtype)
    start, end = element.real(low), element.real(high)
    first = _at_least(low, dtype)
    last = next_below(round_nearest(end, dtype), dtype)
    shrink = select(is_finite(end - start), const(1, u.dtype), 0.5)  # Halved, no two bounds overflow.
    x = (u * (end * shrink - start * shrink) + start * shrink) * (1 / shrink)
    x = round_down(x, dtype) if dtype in NARROW else x
    valid = (first <= last) & (absolute(start) <= LARGEST[dtype]) & (absolute(end) <= LARGEST[dtype])
    return minimum(maximum(x, first), valid_if(valid, last))


def normal(element: Element, mean: Operand, scale: Operand) -> Value:
    return scaled(element, element.raw, scale, mean)


def lognormal(element: Element, mean: Operand, scale: Operand) -> Value:
    x = normal(element, mean, scale)
    return select(is_nan(x), x, exp(x))


def _unit_exponential(word: Value) -> Value:
    return absolute(log(open_unit(word)))


def exponential(element: Element, rate: Operand) -> Value:
    """-ln(u) / rate, with u in (0, 1] so that the result is finite."""
    rate = checked(element, rate, lambda r: (r > 0) & is_finite(r) & is_finite(1 / r))
    return _unit_exponential(element.raw) * (1 / rate)


def gumbel(element: Element, loc: Operand, scale: Operand) -> Value:
    """-ln(-ln(1 - u)): the long tail comes from small u, which are the finest."""
    u = open_unit(element.raw)
    u = minimum(u, 1 - 2.0 ** -(FRACTION_BITS[u.dtype] + 1))
    return scaled(element, -log(-log1p(-u)), scale, loc)


def laplace(element: Element, loc: Operand, scale: Operand) -> Value:
    word = element.raw
    return scaled(element, flip_sign(_unit_exponential(word | 1), word << word.bits - 1), scale, loc)
