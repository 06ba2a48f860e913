"""A `numpy.random.Generator` whose large draws run our kernels."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .core.op import TRACING, Call
from .eager.stateful import refuse_tracing
from .generator import launch_of
from .numpy_laws import LAWS, dtype_of
from .ops import DRAWS
from .ops.keys import SPLIT_MANY, key_data
from .ops.native import engine as check_engine
from .typing import Engine

# The fewest elements that a kernel draws. NumPy makes fewer in the time that it takes to check new parameters.
# The values that a seed gives depend on these.
THRESHOLD = 1 << 16
_TIMES_THE_THRESHOLD = {"integers": 4, "uniform": 2}

_ROOT = key_data(0)
_NUMBERS = {float, int, np.float64, np.int64}


_NOT_ARRAYS = ("dtype", "method", "endpoint")


def _as_number_or_array(x: Any) -> Any:
    array = np.asarray(x)
    if array.dtype.kind not in "iuf" or array.itemsize > 8:
        raise TypeError
    if array.dtype.kind == "f" and (np.signbit(array) & (array == 0)).any():  # NumPy takes -0.0 for negative.
        raise ValueError
    if not array.ndim:
        return array.item()
    return array.astype("float64", copy=False) if array.dtype.kind == "f" else array  # NumPy computes in float64.


def _launch(method: str, given: dict[str, Any], engine: str) -> Any:
    """Checks the arguments, and compiles nothing. None for a small draw. It raises for a corner or a bad argument."""
    size, out = given.pop("size"), given.pop("out", None)
    if method == "integers" and given["high"] is None:
        given |= {"low": 0, "high": given["low"]}
    numbers = {name: _as_number_or_array(x) for name, x in given.items() if name not in _NOT_ARRAYS}
    if size is None:
        shape = np.broadcast_shapes(*map(np.shape, numbers.values())) if out is None else out.shape
    else:
        shape = tuple(map(operator.index, size)) if np.ndim(size) else (operator.index(size),)
    if (
        not shape
        or math.prod(shape) < THRESHOLD * _TIMES_THE_THRESHOLD.get(method, 1)
        or bool in map(type, np.ravel(np.array(size, object)))
    ):
        return None
    if np.broadcast_shapes(shape, *map(np.shape, numbers.values())) != shape:
        return None
    with np.errstate(all="raise"):
        name, arguments = LAWS[method](**given | numbers)
        if method == "uniform":
            np.subtract(arguments["high"], arguments["low"], dtype="float64")  # NumPy refuses one that overflows.
    dtype = dtype_of(name, arguments)
    fits = out is None or (type(out) is np.ndarray and out.flags.carray and (out.shape, out.dtype) == (shape, dtype))
    if not fits or not dtype.isnative or (dtype.kind != "i" and dtype.kind != "u" and dtype.char not in "fd"):
        return None
    return launch_of(DRAWS[name].function, (), (shape,), {**arguments, "dtype": dtype.name, "engine": engine})


def _method(name: str) -> Callable[..., Any]:
    stock = getattr(np.random.Generator, name)
    signature = inspect.signature(stock)
    names = list(signature.parameters)[1:]
    defaults, place = {n: signature.parameters[n].default for n in names}, names.index("size")

    def in_general(self: NumPyGenerator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = {**defaults, **dict(zip(names, args, strict=False)), **kwargs}
        is_bound = len(args) <= len(names) == len(given) and kwargs.keys().isdisjoint(names[: len(args)])
        try:
            launch = _launch(name, dict(given), self.engine) if is_bound else None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            launch = None  # NumPy knows what to make of a corner, and how to word an error.
        if launch is None:
            return stock(self, *args, **kwargs)
        launch.compile()
        launch.key.words[:4], launch.key.words[4:] = self.bit_generator.random_raw(4), _ROOT[4:]
        return launch.run(given.get("out"))

    def method(self: NumPyGenerator, *args: Any, **kwargs: Any) -> Any:
        """Fast path: it is soon clear that most calls are small."""
        if TRACING.get():
            refuse_tracing()
        if not args and not kwargs:
            return stock(self)
        size = args[place] if len(args) > place else kwargs.get("size")
        if size is None:
            for x in (*args, *kwargs.values()) if kwargs else args:
                if type(x) not in _NUMBERS and not (type(x) is np.ndarray and x.size**3 < THRESHOLD):
                    return in_general(self, args, kwargs)
        elif not (type(size) is int and size < THRESHOLD) and not _is_small(size):
            return in_general(self, args, kwargs)
        return stock(self, *args, **kwargs) if kwargs else stock(self, *args)

    method.__name__, method.__doc__, vars(method)["__signature__"] = name, stock.__doc__, signature
    return method


def _is_small(size: Any) -> bool:
    try:
        return bool((math.prod(size) if type(size) in (tuple, list) else size) < THRESHOLD)
    except (TypeError, ValueError):
        return False


class NumPyGenerator(np.random.Generator):
    """All its state is in NumPy's bit generator, from which a large draw takes 256 bits as its key."""

    def __init__(self, bit_generator: np.random.BitGenerator, engine: Engine = "threefry") -> None:
        super().__init__(bit_generator)
        self.engine = engine

    def spawn(self, n_children: int) -> list[Any]:
        with self.bit_generator.lock:  # NumPy counts its children without one.
            children = self.bit_generator.spawn(n_children)
        return [NumPyGenerator(child, self.engine) for child in children]

    def __reduce__(self) -> Any:
        return _restored, (self.bit_generator, self.engine)


def _stock_method(name: str) -> Callable[..., Any]:
    stock = getattr(np.random.Generator, name)

    @functools.wraps(stock)
    def method(self: NumPyGenerator, *args: Any, **kwargs: Any) -> Any:
        refuse_tracing()
        return stock(self, *args, **kwargs)

    return method


for _name in dir(np.random.Generator):
    if not _name.startswith("_") and _name not in ("bit_generator", "spawn"):
        setattr(NumPyGenerator, _name, _method(_name) if _name in LAWS else _stock_method(_name))


def _restored(bit_generator: np.random.BitGenerator, engine: Engine) -> NumPyGenerator:
    """Pickles name this function, so it must stay here."""
    return NumPyGenerator(bit_generator, engine)


def default_rng(seed: Any = None, *, engine: Engine = "threefry") -> np.random.Generator:
    """Makes a `numpy.random.Generator` that is faster for large draws. Use it in place of NumPy's `default_rng`.

    A large draw from a common distribution runs one of our kernels, on all allowed CPUs. Any other is NumPy's own.

    Parameters
    ----------
    seed
        Whatever NumPy's takes: None, an int, a `SeedSequence`, a bit generator, or a generator, whose state it shares.
    engine
        The hash that makes the bits of large draws. "ars5" is the fastest on a CPU with AES instructions.

    Returns
    -------
    rng : numpy.random.Generator
        With NumPy's signatures, dtypes and errors.

    Examples
    --------
    >>> x = tr.default_rng(0).normal(100, 15, 1_000_000)
    >>> round(x.mean()), round(x.std()), x.dtype.name
    (100, 15, 'float64')
    """
    check_engine(Call(SPLIT_MANY, {"after": "default_rng", "engine": engine}))
    if isinstance(seed, NumPyGenerator) and engine in ("threefry", seed.engine):
        return seed
    return NumPyGenerator(np.random.default_rng(seed).bit_generator, engine)
