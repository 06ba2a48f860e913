"""The array type, and the table through which NumPy's functions reach their versions for it."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np

from topi_kernels import extents
from topi_kernels._tvm import is_expr

from ..core.arrays import NARROW_FLOATS, as_numpy
from ..core.op import DTYPES, Call, Graph, Op, Type
from ..hosts import host

Function = TypeVar("Function", bound=Callable[..., Any])

# By NumPy's function, by a ufunc and the name of its method, or by the name of one of SciPy's ufuncs.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def scipy_function(name: str) -> Any:
    """None unless the program has imported SciPy, on which the package does not depend."""
    return getattr(sys.modules.get("scipy.special"), name, None)


def implements(*originals: Any) -> Callable[[Function], Function]:
    def record(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        return function

    return record


def arrays_in(arguments: Any) -> list[Array]:
    if isinstance(arguments, (tuple, list)):
        return [x for part in arguments for x in arrays_in(part)]
    return [arguments] if isinstance(arguments, Array) else []


def _has_a_run_time_size(x: Any) -> bool:
    """Whether this argument is an array with one, or a shape with one."""
    if isinstance(x, (tuple, list)):
        return any(isinstance(part, Weak) or _has_a_run_time_size(part) for part in x)
    return not extents.known(*x.type.shape) if isinstance(x, Array) else is_expr(x)


def _zeros_for(x: Any) -> Any:
    if isinstance(x, (tuple, list)):
        return type(x)(map(_zeros_for, x))
    if isinstance(x, Weak):
        return x.dtype.type().item()
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Array) else x


def dispatch(name: str, key: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if key not in FUNCTIONS:
        raise TypeError(
            f"{name} has no version for a tr.Array. Call it outside jit, or write it with the functions "
            "that the manual lists under Array code."
        )
    if kwargs.pop("out", None) is not None:
        raise TypeError(f"{name}: out cannot be used, since a tr.Array never changes. Assign the result to a name.")
    try:
        inspect.signature(FUNCTIONS[key]).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}: its version for a tr.Array {error}. It takes {_parameters(key)}.") from None
    # TVM's operators often fail on empty tensors. But then the values are known, or there are none.
    given = [*args, *kwargs.values()]
    if not any(map(_has_a_run_time_size, given)) and any(empty := [x.size == 0 for x in arrays_in(given)]):
        with np.errstate(all="ignore"):
            result = original(*_zeros_for(args), **{option: _zeros_for(x) for option, x in kwargs.items()})
        if isinstance(result, (np.ndarray, np.generic)) and (all(empty) or not result.size):
            return asarray(result)
    return FUNCTIONS[key](*args, **kwargs)


def _parameters(key: Any) -> str:
    return ", ".join(inspect.signature(FUNCTIONS[key]).parameters)


def _operator(ufunc: Any, *, swap: bool = False) -> Callable[..., Array]:
    def method(self: Array, *other: Any) -> Array:
        if any(x is None or isinstance(x, str) for x in other):
            return NotImplemented
        operands = (*other, self) if swap else (self, *other)
        # As in NumPy, that gives int8 for an array of bools.
        is_square = (
            ufunc is np.power and type(operands[1]) is int and operands[1] == 2 and (self.ndim or self.dtype != bool)
        )
        are_numbers = all(isinstance(x, Weak) or type(x) in (int, float) for x in operands)
        if are_numbers and ufunc is np.power and not _is_natural(operands[1]):
            operands = (operands[0] * 1.0, operands[1])  # In Python, an int to a negative power is a float.
        result = np.square(self) if is_square else ufunc(*operands)
        if not are_numbers or result.dtype == bool:
            return result
        keeps_sign = ufunc not in (np.subtract, np.negative, np.invert) and all(map(_is_natural, operands))
        is_natural = result.dtype.kind == "i" and (keeps_sign or ufunc is np.absolute)
        return natural(result) if is_natural else wrap(result, Weak)

    return method


def _in_place(method: Callable[..., Array]) -> Callable[..., Array]:
    """`x += y` gives a new array. As in NumPy, it keeps the dtype, and the shape of all but a scalar."""

    def assign(self: Array, other: Any) -> Array:
        result = method(self, other)
        if isinstance(self, Weak):
            return result
        sizes = zip(self.type.shape, result.type.shape, strict=False)
        if self.ndim and (self.ndim != result.ndim or any(m != n for m, n in sizes if extents.known(m, n))):
            raise ValueError(f"An update in place cannot turn {self.type} into {result.type}. Write x = x + y.")
        return result.astype(self.dtype, casting="same_kind")

    return assign


def _arithmetic(ufunc: Any) -> tuple[Callable[..., Array], ...]:
    return _operator(ufunc), _operator(ufunc, swap=True), _in_place(_operator(ufunc))


def _method(function: Callable[..., Any]) -> Callable[..., Array]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Array:
        return function(self, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, f"As `numpy.{function.__name__}`."
    return method


class Array(host.Wrapper):  # type: ignore[name-defined]
    """A tensor of the graph that has NumPy's operators, methods and functions, and gives NumPy's results.

    The arguments of `jit`, the states of loops and the draws from them are Arrays, and `asarray` makes one of any
    expression. It is still an expression of Relay or Relax, and so can be passed to their operators.

    Examples
    --------
    >>> def price(key, spot):
    ...     z = tr.normal(key, 10**6)[1]
    ...     return np.maximum(spot * np.exp(0.2 * z - 0.02) - 100, 0).mean()
    >>> round(float(tr.jit(price)(tr.key_data(0), 100.0)))
    8
    """

    __hash__ = host.Wrapper.__hash__

    @cached_property
    def type(self) -> Type:
        """The shape and the name of the dtype. A run-time size is a variable."""
        if (found := host.type_of("asarray", "x", host.unwrap(self))) is None:
            raise TypeError("asarray: the type of x is not known. Give its variables a shape and a dtype.")
        return found

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, and for a run-time size what the host's shapes take: a symbol on Relax, and a scalar on Relay."""
        sizes = (n if extents.known(n) else host.operators.size(self, axis) for axis, n in enumerate(self.type.shape))
        return tuple(natural(n) if host.is_graph(n) else n for n in sizes)

    @property
    def dtype(self) -> np.dtype:
        """NumPy's."""
        return np.dtype(self.type.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Array:
        """With the axes reversed."""
        return np.transpose(self)

    @property
    def mT(self) -> Array:
        """With the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Array:
        """As `numpy.ndarray.astype`."""
        dtype = _dtype("astype", dtype)
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: {self.dtype} cannot become {dtype} by {casting} casting. Write x = x + y.")
        if dtype != self.dtype and any(extents.is_exactly(n, 0) for n in self.type.shape):
            return asarray(np.zeros(self.shape, dtype)) if extents.known(*self.shape) else self
        return wrap(self if dtype == self.dtype else host.operators.cast(self, dtype.name))

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        """As `numpy.ndarray.reshape`."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Array:
        """As `numpy.ndarray.transpose`."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min: Any = None, max: Any = None) -> Array:
        """As `numpy.clip`."""
        return np.clip(self, min, max)

    all, any, argmax, argmin, argsort = map(_method, (np.all, np.any, np.argmax, np.argmin, np.argsort))
    copy, cumprod, cumsum, diagonal, dot = map(_method, (np.copy, np.cumprod, np.cumsum, np.diagonal, np.dot))
    flatten, max, mean, min, prod = map(_method, (np.ravel, np.max, np.mean, np.min, np.prod))
    ravel, repeat, round, searchsorted = map(_method, (np.ravel, np.repeat, np.round, np.searchsorted))
    squeeze, std, sum, swapaxes = map(_method, (np.squeeze, np.std, np.sum, np.swapaxes))
    take, trace, var = map(_method, (np.take, np.trace, np.var))

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __neg__, __pos__, __abs__, __invert__ = map(_operator, (np.negative, np.positive, np.absolute, np.invert))
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_operator, (np.equal, np.not_equal))

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __getitem__(self, index: Any) -> Array:
        return FUNCTIONS[operator.getitem](self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("A tr.Array never changes. In place of x[i] = v, write x = x.at[i].set(v).")

    @property
    def at(self) -> Any:
        """`x.at[index].set(v)` is a copy of x after `x[index] = v`. So are `add`, `multiply`, `min` and `max`."""
        return FUNCTIONS[Array.at](self)

    def __len__(self) -> int:
        if not self.ndim or not extents.known(self.shape[0]):
            raise TypeError(f"len: {self.type} has no first axis of a fixed size. Use shape, which may be symbolic.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[n] for n in range(len(self)))

    def _has_no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise NoValueError(
            "A tr.Array has no value while its graph is built, so Python cannot test, convert or count with it. "
            "Choose with np.where, join conditions with & and |, join arrays with np.stack, repeat with tr.loop, "
            "index a NumPy array as tr.asarray(table)[i], or list the argument in jit's static."
        )

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __contains__ = __array__ = _has_no_value
    item = tolist = _has_no_value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__":
            return dispatch(f"{name}.{method}", (ufunc, method), getattr(ufunc, method), *inputs, **kwargs)
        is_scipys = ufunc not in FUNCTIONS and ufunc is scipy_function(name)
        return dispatch(name, name if is_scipys else ufunc, ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(f"{function.__module__}.{function.__name__}", function, function, *args, **kwargs)

    def __repr__(self) -> str:
        return f"Array({self.type})"

    __str__ = __repr__


class NoValueError(TypeError, ValueError):
    """Python expects the first of a failed conversion, and NumPy gives the second for an array's truth."""


class Weak(Array):
    """Stands for a Python number, which takes the dtype of the array beside it."""

    is_natural = False  # Whether it is an int that is sure not to be negative.
    narrowed_to: set[np.dtype] | None = None  # For an argument of `jit`, the integer types that it must fit.


def natural(expr: Graph) -> Array:
    """Stands for a Python int that is 0 or more."""
    number = wrap(host.unwrap(expr), Weak)
    number.is_natural = True
    return number


def _is_natural(x: Any) -> bool:
    return x.is_natural if isinstance(x, Weak) else type(x) is int and x >= 0


def wrap(expr: Graph, kind: type[Array] = Array) -> Array:
    return expr if type(expr) is kind else host.wrap(kind, expr)


def _dtype(name: str, dtype: Any) -> np.dtype:
    found = np.dtype(dtype if isinstance(dtype, (type, np.dtype)) else str(dtype))
    if found.name not in (*DTYPES, *NARROW_FLOATS):
        raise TypeError(f"{name}: a tr.Array cannot hold {found}. Use one of {', '.join(DTYPES)}.")
    return found


def asarray(x: Any, dtype: Any = None) -> Array:
    """Gives any expression NumPy's operators and functions, for use in a model's definition.

    Parameters
    ----------
    x
        A tensor of Relay, of Relax or of `relax.frontend.nn`. A NumPy array or a number becomes a constant.
    dtype
        A type to cast it to.

    Returns
    -------
    array : Array
        The same expression.

    Examples
    --------
    >>> key = tr.asarray(tr.key_input())
    >>> (tr.uniform(key, (4, 8))[1] > 0.5).sum(axis=0)
    Array(int64[8])
    """
    x = operand(x)
    if not isinstance(x, Array):
        return _constant(np.asarray(x, dtype and _dtype("asarray", dtype)))
    return wrap(x) if dtype is None else x.astype(dtype)


def _constant(x: np.ndarray) -> Array:
    """One that repeats a single value, as `np.zeros` gives, is stored as that value."""
    x, first = x.astype(_dtype("asarray", x.dtype).name, copy=False), x.flat[:1].reshape(-1)
    if x.size > 1 and (x.view(f"u{x.itemsize}") == first.view(f"u{x.itemsize}")).all():
        return wrap(host.operators.broadcast_to(host.constant(first.reshape(())), x.shape))
    return wrap(host.constant(np.array(x, order="C")))


def operand(x: Any) -> Any:
    """An Array, or else a Python number or a NumPy array."""
    if isinstance(x, Array) or type(x) in (bool, int, float):
        return x
    if isinstance(x, (tuple, list)) and arrays_in(x):
        return np.stack([asarray(part) for part in x])
    x = host.unwrap(x)
    if is_expr(x):
        return (
            x.value if hasattr(x, "value") and not is_expr(x.value) else natural(host.scalar_tensor("asarray", "x", x))
        )
    return wrap(x) if host.is_graph(x) else np.asarray(as_numpy("asarray", "x", x))


def known(x: Any) -> Any:
    """The value of an operand, or None if it has none until run time."""
    return host.constant_value(host.unwrap(x)) if isinstance(x, Array) else x


def stock(name: str, *arguments: Any, **options: Any) -> Array:
    """A call of an operator that Relay and Relax spell alike."""
    return wrap(getattr(host.operators.stock, name)(*map(host.unwrap, arguments), **options))


def called(op: Op, **arguments: Any) -> Array:
    """A call of one of our operators. Its Arrays are tensors, and its other arguments are constants."""
    arrays = {name: x for name, x in arguments.items() if isinstance(x, Array)}
    options = {name: x for name, x in arguments.items() if name not in arrays}
    call = Call(op, options, {name: x.type for name, x in arrays.items()})
    return wrap(host.call(call, {name: host.unwrap(x) for name, x in arrays.items()}, op.infer))
