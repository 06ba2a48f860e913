"""`jax.random` with its default Threefry keys. As there, a draw returns only its values, and you split the key.

A key is uint32[2], as `jax.random.key_data` gives it. `partitionable` is JAX's `jax_threefry_partitionable`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_kernels import extents
from topi_kernels._tvm import Tensor
from topi_kernels.compat import jax as kernels
from topi_kernels.extents import Shape
from topi_kernels.kernel import Draw, KeyFunction, Routine
from topi_kernels.lang.value import bits_of
from topi_kernels.routines import orders

from ..core import roles
from ..core.kinds import DrawOp, KeyOp, RoutineOp
from ..core.op import FLOATS, INTEGERS, UNSIGNED, Call, Graph, KeyType, Type, batch_of, line_up
from ..core.rules import finite, ordered, probability, rule
from ..hosts import host
from ..ops.apply import apply, dimensions, integers, known_or_none, parameter
from ..ops.native import word_bits
from ..ops.rows import check_length

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "gumbel",
    "key",
    "key_data",
    "key_input",
    "normal",
    "permutation",
    "randint",
    "split",
    "split_tuple",
    "truncated_normal",
    "uniform",
]

KEY = KeyType(("uint32",), 2, "Make one with compat.jax.key(seed) or compat.jax.key_input().")


def _source(call: Call, kind: type[kernels.Bits], bits: int, shape: Shape, **more: Any) -> kernels.Bits:
    if not call.choose("partitionable", (True, False)):
        fits = extents.product([*shape, bits]) < 32 * (2**32 - 1)
        call.assume(fits, "shape needs 2**32 - 1 words or more, which the original layout cannot count. Draw less.")
    return kind(bits, bool(call.options["partitionable"]), **more)


def _units(call: Call, dtype: str, shape: Shape | None = None) -> kernels.Bits:
    return _source(call, kernels.Units, kernels.WORD_BITS[dtype], call.shape if shape is None else shape, dtype=dtype)


def _type_of_p(call: Call) -> str:
    return call.expect("p", FLOATS).dtype if "p" in call.types else call.choose("precision", FLOATS)


def _draw(
    name: str, function: Callable[..., Any], *parameters: str, source: Callable = _units, **details: Any
) -> DrawOp:
    return DrawOp(
        f"jax.{name}", (roles.KEY, roles.SHAPE, *parameters), key=KEY, function=function, source=source, **details
    )


def _without_axis(call: Call) -> Shape:
    sizes = list(call.types["logits"].shape)
    del sizes[call.options["axis"]]
    return tuple(sizes)


def _categorical_shape(call: Call) -> Shape:
    return (*batch_of(call), *call.shape) if call.options["shaped"] else _without_axis(call)


def _axis_from_end(call: Call) -> int:
    rank = len(call.types["logits"].shape)
    return int(call.options["axis"] % rank - rank)


def _noise_shape(call: Call) -> Shape:
    sizes = list(_categorical_shape(call))
    sizes.insert(max(len(sizes) + 1 + _axis_from_end(call), 0), call.types["logits"].shape[call.options["axis"]])
    return tuple(sizes)


def _categorical_type(call: Call) -> str:
    shape = call.expect("logits", FLOATS, rank=1).shape
    call.require("axis", lambda axis: isinstance(axis, int) and -len(shape) <= axis < len(shape), "an axis of logits")
    check_length(call, "logits", shape[call.options["axis"]])
    call.broadcasts("logits", _noise_shape(call))
    if not call.options["shaped"]:
        line_up(call, "logits", spare=-_axis_from_end(call))
    return "int32"


def _categorical(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    noise = Type(_noise_shape(call), call.types["logits"].dtype)
    source = _units(call, noise.dtype, noise.shape[len(batch_of(call)) :])
    scores = call.stage(Draw(kernels.score, source=source), {"logits": tensors["logits"]}, noise, key=tensors["key"])
    return call.stage(Routine(kernels.argmax, {"axis": _axis_from_end(call)}), {"scores": scores}, result)


def _length(call: Call) -> Any:
    return call.types["a"].shape[0] if "a" in call.types else call.options["a"]


def _permutation_type(call: Call) -> str:
    dtype = call.expect("a", (*FLOATS, *INTEGERS, "bool"), rank=1).dtype if "a" in call.types else "int32"
    call.assume(isinstance(_length(call), int), "x must be an int, or a tensor whose length is known, as in JAX.")
    check_length(call, "x", _length(call), least=0)
    return dtype


def _permutation(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    n, key, previous = _length(call), tensors["key"], dict[str, Tensor]()
    source, order = _source(call, kernels.Bits, 32, (n,)), Type((*batch_of(call), n), "int32")
    for _ in range(math.ceil(3 * math.log(max(n, 2)) / math.log(2**32 - 1))):
        options = {"partitionable": source.partitionable, "count": 2}
        key, subkey = [
            call.stage(KeyFunction(kernels.one_of_split, {**options, "which": which}), {}, call.types["key"], key=key)
            for which in range(2)
        ]
        words = call.stage(Draw(kernels.raw, source=source), {}, Type(order.shape, "uint32"), key=subkey)
        previous = {"x": call.stage(Routine(orders.sort_by_random_words), {"words": words, **previous}, order)}
    if "a" not in tensors:
        return previous["x"]
    return call.stage(
        Routine(orders.take, {"axis": 0, "batch": 0}), {"x": tensors["a"], "indices": previous["x"]}, result
    )


_KEY = KeyOp("jax.key", ("seed",), key=None, makes=KEY, function=kernels.seeded, extras=("x64",))
_FOLD_IN = KeyOp(
    "jax.fold_in",
    (roles.KEY, "data"),
    key=KEY,
    function=kernels.folded,
    consumes_key=False,
    constants=rule("data", lambda data: (data >= -(2**31)) & (data < 2**32), "a 32-bit integer"),
)
_SPLIT = KeyOp(
    "jax.split",
    (roles.KEY, roles.SHAPE),
    key=KEY,
    function=kernels.split,
    extras=("partitionable",),
    fans_out=True,
    size=lambda call: call.shape[0],
)
_SPLIT_TUPLE = KeyOp(
    "jax.split_tuple",
    (roles.KEY,),
    key=KEY,
    function=kernels.one_of_split,
    extras=("partitionable", "which", "count"),
    selects="which",
)
_BITS = _draw(
    "bits",
    kernels.raw,
    dtypes=UNSIGNED,
    source=lambda call, dtype: _source(call, kernels.Bits, bits_of(dtype), call.shape),
)
_UNIFORM = _draw("uniform", kernels.uniform, "minval", "maxval", constants=finite("minval maxval"))
_NORMAL = _draw("normal", kernels.normal)
_TRUNCATED = _draw("truncated_normal", kernels.truncated_normal, "lower", "upper", constants=ordered("lower", "upper"))
_GUMBEL = _draw("gumbel", kernels.gumbel)
_BERNOULLI = _draw(
    "bernoulli",
    kernels.bernoulli,
    "p",
    dtypes=("bool",),
    constants=probability("p"),
    source=lambda call, _: _units(call, _type_of_p(call)),
)
_RANDINT = _draw(
    "randint",
    kernels.randint,
    "minval",
    "maxval",
    dtypes=INTEGERS,
    parameter_dtypes=INTEGERS,
    constants=rule(
        "minval maxval", lambda x: not isinstance(x, float) and (x >= -(2**63)) & (x <= 2**64), "an integer of 64 bits"
    ),
    source=lambda call, dtype: _source(call, kernels.Pairs, word_bits(dtype), call.shape),
)
_CATEGORICAL = RoutineOp(
    "jax.categorical",
    (roles.KEY, roles.SHAPE, roles.tensor("logits")),
    key=KEY,
    shape_rule=_categorical_shape,
    dtype_rule=_categorical_type,
    stages=_categorical,
)
_PERMUTATION = RoutineOp(
    "jax.permutation",
    (roles.KEY, roles.Operand("a", label="x")),
    key=KEY,
    shape_rule=lambda call: (*batch_of(call), *(call.types["a"].shape if "a" in call.types else [_length(call)])),
    dtype_rule=_permutation_type,
    stages=_permutation,
)


def key_data(seed: Any, *, x64: bool = False) -> np.ndarray:
    """The key of `seed` as an array. Without `x64` (`jax_enable_x64`), JAX drops the seed's high half, as here.

    >>> tr.compat.jax.key_data(42).tolist()
    [0, 42]
    """
    seeds = integers("jax.key", "seed", seed, -(2**63), 2**63, "the range of int64")
    wide = x64 and getattr(getattr(seed, "dtype", None), "itemsize", 8) == 8
    return np.stack([np.array(half & 2**32 - 1, "uint32") for half in ((seeds >> 32) * wide, seeds)], -1)


def key(seed: Any, *, x64: bool = False) -> Graph:
    """A constant for an integer, an operator for an integer tensor."""
    if (known := known_or_none(seed)) is None:
        return apply(_KEY, seed=seed, x64=bool(x64))
    return host.like(host.constant(key_data(known if host.is_graph(seed) else seed, x64=x64)), [seed])


def key_input(name: str = "rng", batch: Any = ()) -> Graph:
    """A function parameter for a key. A batch draws as under `jax.vmap`."""
    return parameter("jax.key_input", name, batch, KEY)


def split(key: Graph, num: Any = 2, *, partitionable: bool = True) -> Graph:
    """`num` keys, as one tensor."""
    return apply(_SPLIT, [num], key=key, partitionable=partitionable)


def split_tuple(key: Graph, num: int = 2, *, partitionable: bool = True) -> Graph:
    """The rows of `split` as a tuple, for `key, subkey = split_tuple(key)`. Each fuses into its user."""
    [count] = dimensions("jax.split_tuple", [num])
    if not isinstance(count, int):
        raise TypeError("jax.split_tuple: num must be known when the graph is built. Use split.")
    return host.pair(
        *(apply(_SPLIT_TUPLE, key=key, partitionable=partitionable, which=n, count=count) for n in range(count))
    )


def fold_in(key: Graph, data: Any) -> Graph:
    """A new key for each 32-bit integer."""
    return apply(_FOLD_IN, key=key, data=data)


def bits(key: Graph, shape: Any = (), dtype: Any = "uint32", *, partitionable: bool = True) -> Graph:
    """Exact."""
    return apply(_BITS, shape, key=key, dtype=dtype, partitionable=partitionable)


def uniform(
    key: Graph,
    shape: Any = (),
    dtype: Any = "float32",
    minval: Any = 0.0,
    maxval: Any = 1.0,
    *,
    partitionable: bool = True,
) -> Graph:
    """Exact on [0, 1), and otherwise within two ulps of the larger bound."""
    return apply(_UNIFORM, shape, key=key, dtype=dtype, minval=minval, maxval=maxval, partitionable=partitionable)


def normal(key: Graph, shape: Any = (), dtype: Any = "float32", *, partitionable: bool = True) -> Graph:
    """Within a relative 1e-5 in float32."""
    return apply(_NORMAL, shape, key=key, dtype=dtype, partitionable=partitionable)


def _shape_of(op: str, shape: Any, **parameters: Any) -> Any:
    """`shape`, or for None that to which the parameters broadcast."""
    if shape is not None:
        return shape
    shapes = []
    for name, given in parameters.items():
        found = (
            host.type_of(op, name, given) if host.is_graph(given := host.unwrap(given)) else Type(np.shape(given), "")
        )
        if found is None or not extents.known(*found.shape):
            raise TypeError(f"{op}: the shape of {name} is not known yet, so pass shape.")
        shapes.append(found.shape)
    return np.broadcast_shapes(*shapes)


def truncated_normal(
    key: Graph, lower: Any, upper: Any, shape: Any = None, dtype: Any = "float32", *, partitionable: bool = True
) -> Graph:
    """Within 2e-5 in float32 for bounds within 2.5. Like JAX's, it is wrong far in a tail."""
    shape = _shape_of(_TRUNCATED.name, shape, lower=lower, upper=upper)
    return apply(_TRUNCATED, shape, key=key, dtype=dtype, lower=lower, upper=upper, partitionable=partitionable)


def bernoulli(key: Graph, p: Any = 0.5, shape: Any = None, *, x64: bool = False, partitionable: bool = True) -> Graph:
    """Exact. The uniform that `p` is compared with has the type of `p`: float32 for a Python float, unless `x64`."""
    known = known_or_none(p) if host.is_graph(host.unwrap(p)) else p
    precision = known.dtype.name if isinstance(known, (np.ndarray, np.generic)) else "float64" if x64 else "float32"
    shape = _shape_of(_BERNOULLI.name, shape, p=p)
    p = np.asarray(p, precision) if isinstance(p, (list, tuple)) else p
    return apply(_BERNOULLI, shape, key=key, dtype="bool", p=p, precision=precision, partitionable=partitionable)


def gumbel(key: Graph, shape: Any = (), dtype: Any = "float32", *, partitionable: bool = True) -> Graph:
    """JAX's default mode, "low"."""
    return apply(_GUMBEL, shape, key=key, dtype=dtype, partitionable=partitionable)


def categorical(key: Graph, logits: Graph, axis: int = -1, shape: Any = None, *, partitionable: bool = True) -> Graph:
    """With replacement. Exact, unless the two best scores are within `gumbel`'s tolerance."""
    shaped = shape is not None
    return apply(
        _CATEGORICAL,
        shape if shaped else (),
        key=key,
        logits=logits,
        axis=axis,
        shaped=shaped,
        partitionable=partitionable,
    )


def randint(
    key: Graph, shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", *, partitionable: bool = True
) -> Graph:
    """Exact, and so as biased as JAX's."""
    return apply(_RANDINT, shape, key=key, dtype=dtype, minval=minval, maxval=maxval, partitionable=partitionable)


def permutation(key: Graph, x: Any, *, partitionable: bool = True) -> Graph:
    """Of the int32 range `x`, or of a tensor's first axis. Exact."""
    return apply(_PERMUTATION, key=key, a=x, partitionable=partitionable)
