"""NumPy's ufuncs. NumPy itself says which dtype each computes in, and the formulas here mend TVM's corners."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from topi_kernels import extents
from topi_kernels.lang.floats import carrier

from .core import FUNCTIONS, Array, Weak, asarray, implements, known, operand, stock


def is_float(x: Any) -> bool:
    return "float" in x.dtype.name


def _kind(x: Any) -> Any:
    """A dtype, or `int` or `float` for a Python number."""
    if isinstance(x, Weak):
        return float if is_float(x) else int
    return type(x) if type(x) in (int, float) else np.dtype(getattr(x, "dtype", bool))


def common_dtype(*operands: Any) -> np.dtype:
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in map(_kind, operands)))


def converted(x: Any, dtype: Any) -> Array:
    if isinstance(x, Weak) and np.dtype(dtype).kind in "iu":
        x.narrowed_to.add(np.dtype(dtype))
    with np.errstate(over="ignore"):
        return asarray(x, dtype)


def _check_shapes(name: str, *operands: Any) -> None:
    shapes = [x.type.shape if isinstance(x, Array) else np.shape(x) for x in operands]
    try:
        np.broadcast_shapes(*([n if extents.known(n) else 1 for n in shape] for shape in shapes))
    except ValueError:
        raise ValueError(f"{name}: the shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def _ufunc(ufunc: Any, formula: Callable[..., Any] | str, *, on_bools: Any = None, exact: bool = False) -> None:
    """`formula` takes Arrays of one dtype. Unless it is `exact` in any, 16-bit floats come to it as float32."""
    compute = functools.partial(stock, formula) if isinstance(formula, str) else formula

    def apply(*inputs: Any, dtype: Any = None) -> Array:
        operands = list(map(operand, inputs))
        _check_shapes(ufunc.__name__, *operands)
        kinds = list(map(_kind, operands))
        kinds = [np.dtype(kind) for kind in kinds] if all(isinstance(kind, type) for kind in kinds) else kinds
        signature = (*[None] * ufunc.nin, dtype and np.dtype(dtype))
        *taken, result = ufunc.resolve_dtypes((*kinds, None), signature=signature)
        arrays = list(map(converted, operands, taken))
        if taken[0].kind == "b" and on_bools:
            return stock(on_bools, *arrays)
        wide = "uint8" if taken[0].kind == "b" else taken[0] if exact else carrier(taken[0].name)
        return asarray(
            compute(*(x.astype(wide) if known(x) is None else asarray(known(x), wide) for x in arrays)), result
        )

    FUNCTIONS[ufunc] = apply


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Array:
    condition, x, y = map(operand, (condition, x, y))
    _check_shapes("where", condition, x, y)
    dtype = common_dtype(x, y)
    return stock("where", asarray(condition, bool), converted(x, dtype), converted(y, dtype))


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    a, bounds = asarray(a), (a_min if min is None else min, a_max if max is None else max)
    for extreme, bound in zip((np.maximum, np.minimum), bounds, strict=True):
        if type(bound) is int and a.dtype.kind in "iu":
            bound = sorted([np.iinfo(a.dtype).min, bound, np.iinfo(a.dtype).max])[1]
        a = a if bound is None else extreme(a, bound)
    return a


def _comparison(ufunc: Any) -> None:
    """Integers are compared by value, even if no dtype holds both."""
    _ufunc(ufunc, ufunc.__name__)
    alike = FUNCTIONS[ufunc]

    def apply(a: Any, b: Any) -> Array:
        a, b = map(operand, (a, b))
        if common_dtype(a).kind not in "iu" or common_dtype(b).kind not in "iu":
            return alike(a, b)
        for side, (x, other) in enumerate([(a, b), (b, a)]):
            if type(x) is int and not np.iinfo(other.dtype).min <= x <= np.iinfo(other.dtype).max:
                return np.full_like(other, ufunc(*(np.sign(x * 1.0), 0)[:: 1 - 2 * side]), bool)
        a, b = (asarray(x) if isinstance(x, Weak) else x for x in (a, b))
        if common_dtype(a, b).kind != "f":
            return alike(a, b)
        unsigned = alike(asarray(a, "uint64"), asarray(b, "uint64"))
        return where(a < 0, ufunc(-1, 0), unsigned) if a.dtype.kind == "i" else where(b < 0, ufunc(0, -1), unsigned)

    FUNCTIONS[ufunc] = apply


def _is_positive(b: Array) -> bool:
    return (value := known(b)) is not None and bool(np.all(value > 0))


def _has_plain_sign(b: Array) -> bool:
    """Whether TVM sees that an integer is positive. If not, TVM 0.19 cannot compile a floor division of vectors."""
    return not is_float(b) and _is_positive(b) and (b.dtype.kind == "u" or (not b.ndim and b.dtype != "int8"))


def _safe_divisor(b: Array) -> Array:
    """1 in place of the integers 0 and -1, on which the CPU may trap."""
    if is_float(b) or _is_positive(b):
        return b
    # Inside `where(b != 0, ...)` TVM would drop a plain test of b, and then compute both branches.
    return where((b ^ (b >> 8 * b.dtype.itemsize - 1) if b.dtype.kind == "i" else b | (b >> 1)) == 0, 1, b)


def _fmod(a: Array, b: Array) -> Array:
    return stock("mod", a, _safe_divisor(b))


def _remainder(a: Array, b: Array) -> Array:
    if _has_plain_sign(b):
        return stock("floor_mod", a, b)
    rest, zero = _fmod(a, b), np.copysign(np.zeros((), a.dtype), b) if is_float(a) else 0
    return where(rest == 0, zero, where((rest < 0) != (b < 0), rest + b, rest))


def _floor_divide(a: Array, b: Array) -> Array:
    if _has_plain_sign(b):
        return stock("floor_divide", a, b)
    rest = _fmod(a, b)
    is_above = (rest != 0) & ((rest < 0) != (b < 0))
    if is_float(a):
        return where(b == 0, a / b, np.rint((a - rest) / b - is_above))
    return stock("divide", a, safe := _safe_divisor(b)) * where(safe == 1, b, 1) - is_above


def _power(x: Array, y: Array) -> Array:
    exponent = known(y)
    exponent = exponent.item() if exponent is not None and exponent.ndim == 0 else None
    if is_float(x):
        shortcuts = {2: lambda: x * x, 1: lambda: x, 0.5: lambda: np.sqrt(x), -1: lambda: 1 / x}
        return shortcuts.get(exponent, lambda: stock("power", x, y))()
    if known(y) is not None and np.any(known(y) < 0):
        raise ValueError("power: integers cannot be raised to negative powers. Cast the base to a float.")
    result, square = np.ones_like(x), x
    for bit in range(8 * y.dtype.itemsize if exponent is None else exponent.bit_length()):
        if exponent is None:
            result = where((y >> bit) & 1, result * square, result)
        elif exponent >> bit & 1:
            result = result * square
        square = square * square
    return result if exponent is not None else where((y < 0) & (abs(x) != 1), 0, result)


def _shift(name: str, x: Array, count: Array) -> Array:
    bits = 8 * x.dtype.itemsize
    if (value := known(count)) is not None and np.all((value >= 0) & (value < bits)):
        return stock(name, x, count)
    beyond = stock(name, x, asarray(bits - 1, x.dtype)) if name == "right_shift" and x.dtype.kind == "i" else 0
    return where((count >= 0) & (count < bits), stock(name, x, count & (bits - 1)), beyond)


def _rint(x: Array) -> Array:
    """Halves go to the even neighbour, whichever way the host's `round` takes them."""
    return where(abs(x - np.trunc(x)) == 0.5, stock("round", x * 0.5) * 2, stock("round", x))


def _signbit(x: Array) -> Array:
    return (x < 0) | ((x == 0) & (1 / x < 0))


# These formulas are also differentiated as they stand. So no branch of a `where` may hold NaN, or hide a slope.


def _log1p(x: Array) -> Array:
    """The second term makes up for the rounding of 1 + x."""
    near = where(abs(x) < 1, x, 0)
    return np.log(1 + x) + (near - (1 + near - 1)) / (1 + near)


def _expm1(x: Array) -> Array:
    """The second term makes up for the rounding of the exponential."""
    near = where(abs(x) < 1, x, 0)
    return np.exp(x) - 1 + np.exp(near) * (near - np.log(np.exp(near)))


def _logaddexp(a: Array, b: Array) -> Array:
    return np.maximum(a, b) + np.log1p(np.exp(where(a == b, 0, np.minimum(a, b) - np.maximum(a, b))))


def _hypot(a: Array, b: Array) -> Array:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    return where(
        np.isinf(a) | np.isinf(b), math.inf, where(small == 0, large, large * np.sqrt(1 + (small / large) ** 2))
    )


def _arctan2(y: Array, x: Array) -> Array:
    is_steep, is_corner = abs(y) > abs(x), np.isinf(x) & np.isinf(y)
    rise, run = (where(is_corner, np.sign(v), v) for v in (where(is_steep, x, y), where(is_steep, y, x)))
    angle, half_turn = np.arctan(rise / where(run == 0, 1, run)), np.copysign(x.dtype.type(math.pi), y)
    return where(is_steep, half_turn / 2 - angle, where(np.signbit(x), angle + half_turn, angle))


def _on_floats(name: str, otherwise: Callable[[Array], Any] = lambda x: x) -> Callable[[Array], Any]:
    return lambda x: stock(name, x) if is_float(x) else otherwise(x)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Array:
    a, scale = asarray(a), 10.0 ** abs(decimals)
    if decimals >= 0 and not is_float(a):
        return a
    return (np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale).astype(a.dtype)


@implements(np.nan_to_num)
def _nan_to_num(x: Array, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if not is_float(x):
        return x
    top = float(ml_dtypes.finfo(x.dtype).max)
    finite = where(
        x == math.inf, top if posinf is None else posinf, where(x == -math.inf, -top if neginf is None else neginf, x)
    )
    return where(np.isnan(x), nan, finite)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    b = asarray(b) * 1.0
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


_ufunc(np.add, "add", on_bools="logical_or", exact=True)
_ufunc(np.subtract, "subtract", exact=True)
_ufunc(np.multiply, "multiply", on_bools="logical_and", exact=True)
_ufunc(np.divide, "divide", exact=True)
_ufunc(np.maximum, "maximum", on_bools="logical_or", exact=True)
_ufunc(np.minimum, "minimum", on_bools="logical_and", exact=True)
_ufunc(np.bitwise_and, "bitwise_and", on_bools="logical_and")
_ufunc(np.bitwise_or, "bitwise_or", on_bools="logical_or")
_ufunc(np.bitwise_xor, "bitwise_xor")
_ufunc(np.invert, "bitwise_not", on_bools="logical_not")
for _name in ("exp", "log", "sqrt", "sin", "cos", "tan", "cosh", "tanh"):
    _ufunc(getattr(np, _name), _name)
for _name in ("sin", "cos", "tan", "sinh", "cosh"):
    _ufunc(getattr(np, f"arc{_name}"), f"a{_name}")
for _compare in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    _comparison(_compare)

_FORMULAS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: x,
    np.negative: _on_floats("negative", lambda x: 0 - x),
    np.absolute: _on_floats("abs", lambda x: where(x < 0, -x, x) if x.dtype.kind == "i" else x),
    np.fabs: abs,
    np.sign: lambda x: where(x > 0, 1, where(x < 0, -np.ones((), x.dtype), x - x)),
    np.floor: _on_floats("floor"),
    np.ceil: _on_floats("ceil"),
    np.trunc: _on_floats("trunc"),
    np.rint: _rint,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.fmod: _fmod,
    np.power: _power,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x if is_float(x) else where(abs(x) == 1, x, 0),
    np.left_shift: functools.partial(_shift, "left_shift"),
    np.right_shift: functools.partial(_shift, "right_shift"),
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: np.log(x.astype("float64")) / math.log(2),
    np.log10: lambda x: np.log(x.astype("float64")) / math.log(10),
    np.log1p: _log1p,
    np.sinh: lambda x: where(abs(x) < 1, (_expm1(near := x.clip(-2, 2)) - _expm1(-near)) / 2, stock("sinh", x)),
    np.arctanh: lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    np.expm1: _expm1,
    np.logaddexp: _logaddexp,
    np.hypot: _hypot,
    np.arctan2: _arctan2,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.signbit: _signbit,
    np.copysign: lambda a, b: where(_signbit(b), -abs(a), abs(a)),
    np.fmax: lambda a, b: where((a >= b) | (b != b), a, b),
    np.fmin: lambda a, b: where((a <= b) | (b != b), a, b),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
}
for _function, _formula in _FORMULAS.items():
    _ufunc(_function, _formula)
_ufunc(np.radians, np.deg2rad)
_ufunc(np.degrees, np.rad2deg)
FUNCTIONS[np.logical_not] = lambda x: ~asarray(x, bool)
FUNCTIONS[np.logical_and] = lambda a, b: asarray(a, bool) & asarray(b, bool)
FUNCTIONS[np.logical_or] = lambda a, b: asarray(a, bool) | asarray(b, bool)
FUNCTIONS[np.logical_xor] = lambda a, b: asarray(a, bool) != asarray(b, bool)
