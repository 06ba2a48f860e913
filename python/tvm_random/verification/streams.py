"""How to run each stream's cases. A handler takes an `Executor` and a case's arguments, and gives (values, state)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import topi_kernels
from topi_kernels.compat.erfinv import erfinv
from topi_kernels.fusion.lower import stage
from topi_kernels.kernel import KeyFunction
from topi_kernels.lang.floats import round_nearest

from ..compat import cinn, jax, relay, tensorflow, torch_cpu, torch_cuda, xla2018
from ..core.roles import Role
from ..ops import DRAWS, keys
from ..ops.apply import integers
from .executor import Executor
from .programs import PROGRAMS

Result = tuple[np.ndarray, Any]
Handler = Callable[..., Result]


def _words(name: str, given: Any, dtype: str) -> np.ndarray:
    limits = np.iinfo(dtype)
    return integers("case", name, given, limits.min, limits.max + 1, f"the range of {dtype}").astype(dtype)


def _stateful(function: Callable[..., Any], *tensors: str) -> Handler:
    """A draw from a ten-word key. `tensors` names the arguments that are fed as float32 at run time."""

    def handler(run: Executor, key: Any, **arguments: Any) -> Result:
        arrays = {name: np.array(arguments.pop(name), "float32") for name in tensors}
        state, values = run(function, _words("key", key, "uint64"), arrays, **arguments)
        return values, state

    return handler


def _seeded(run: Executor, seed: int) -> Result:
    if isinstance(seed, int) and -(2**63) <= seed < 2**64:
        return run(keys.threefry_key, np.array(seed)), None
    return run(lambda: keys.threefry_key(seed)), None


def _descend(split: Callable[..., Any], run: Executor, key: Any, path: str) -> Result:
    words = _words("key", key, "uint64")
    for side in path:
        words = run(split, words)["01".index(side)]
    return words, None


def _split(split: Callable[..., Any], run: Executor, key: Any, path: str = "") -> Result:
    return np.stack(run(split, _descend(split, run, key, path)[0])), None


def _keyed(function: Callable[..., Any], dtype: str, **renamed: str) -> Handler:
    """An operator that gives one tensor. `renamed` maps the case's names to the function's."""

    def handler(run: Executor, key: Any, **arguments: Any) -> Result:
        arrays = {name: np.array(arguments.pop(name), "float32") for name in {"logits"} & set(arguments)}
        return run(
            function, _words("key", key, dtype), arrays, **{renamed.get(n, n): x for n, x in arguments.items()}
        ), None

    return handler


def _jax_key(run: Executor, seed: int, x64: bool) -> Result:
    return run(jax.key, _words("seed", seed, "int64"), x64=x64), None


def _jax_bernoulli(
    run: Executor, key: Any, p: Any, shape: Any, partitionable: bool = True, dtype: str = "float32"
) -> Result:
    return run(
        jax.bernoulli, _words("key", key, "uint32"), {"p": np.array(p, dtype)}, shape=shape, partitionable=partitionable
    ), None


def _jax_fold_in(run: Executor, key: Any, data: int, partitionable: bool = True) -> Result:
    return run(jax.fold_in, _words("key", key, "uint32"), data=data), None


def _erfinv_stage(x: Any) -> Any:
    kernel = KeyFunction(_erfinv_row, {"dtype": str(x.dtype)})
    return stage(kernel, {}, [int(size) for size in x.shape], str(x.dtype), key=x)


def _erfinv_row(row: Any, dtype: str) -> list[Any]:
    return [round_nearest(erfinv(row.key[0]), dtype)]


def _erfinv(run: Executor, x: Any, dtype: str) -> Result:
    return run.kernel(_erfinv_stage, np.array(x, dtype)[..., None])[..., 0], None


def _block(function: Callable[..., Any], run: Executor, rounds: int, counter: Any, key: Any) -> Result:
    dtype = f"uint{function.__name__[-2:]}"
    return run.kernel(function, _words("key", key, dtype), _words("counter", counter, dtype), rounds=rounds), None


def _stateless(function: Callable[..., Any], **fixed: Any) -> Handler:
    def reordered(seed: Any, shape: Any, **arguments: Any) -> Any:
        return function(shape, seed, **fixed, **arguments)

    return lambda run, seed, shape, **arguments: (
        run(reordered, _words("seed", seed, "int64"), shape=shape, **arguments),
        None,
    )


def _torch(
    function: Callable[..., Any],
    run: Executor,
    seed: int,
    offset: int,
    shape: Any,
    dtype: str,
    sm_count: int,
    max_threads_per_sm: int,
) -> Result:
    device = torch_cuda.Device(sm_count, max_threads_per_sm)
    state, values = run(function, torch_cuda.state_data(seed, offset), shape=shape, dtype=dtype, device=device)
    return values, state[1]


def _torch_cpu(function: Callable[..., Any], run: Executor, seed: int, **arguments: Any) -> Result:
    return run(function, torch_cpu.state_data(seed), **arguments)[1], None


def _simple_randn(run: Executor, seed: int, call: int, shape: Any) -> Result:
    state, values = run(torch_cuda.randn, torch_cuda.state_data(seed, 4 * call), shape=shape)
    return values, state[1] // 4


def _cinn(function: Callable[..., Any], run: Executor, state: int, count: int, **arguments: Any) -> Result:
    after, values = run(function, _words("state", [state], "int64"), shape=count, **arguments)
    return values, after[0]


_JAX = ("bits", "uniform", "normal", "truncated_normal", "gumbel", "categorical", "randint")

STREAMS: dict[str, dict[str, Handler]] = {
    "native": {
        "threefry_key": _seeded,
        "descend": partial(_descend, keys.threefry_split),
        "threefry_split": partial(_split, keys.threefry_split),
        "next_key": _keyed(keys.next_key, "uint64"),
        "split_many": _keyed(keys.split_many, "uint64"),
        "fold_in": _keyed(keys.fold_in, "uint64"),
        **{name: _stateful(draw.function, *draw.op.named(Role.INPUT)) for name, draw in DRAWS.items()},
    },
    "programs": dict(PROGRAMS),
    "torch_cpu": {
        name: partial(_torch_cpu, getattr(torch_cpu, name)) for name in ("rand", "randn", "randint", "randperm")
    },
    "random123": {
        name: partial(_block, getattr(topi_kernels, name))
        for name in ("threefry2x32", "threefry4x32", "threefry4x64", "philox4x32", "ars4x32")
    },
    "jax": {
        "key": _jax_key,
        "erfinv": _erfinv,
        "split": _keyed(jax.split, "uint32", n="num"),
        "fold_in": _jax_fold_in,
        "bernoulli": _jax_bernoulli,
        "permutation": _keyed(jax.permutation, "uint32", n="x"),
        **{name: _keyed(getattr(jax, name), "uint32") for name in _JAX},
    },
    "xla2018": {
        "uniform": _stateless(xla2018.stateless_random_uniform),
        "normal": _stateless(xla2018.stateless_random_normal),
        "truncated_normal": _stateless(xla2018.stateless_truncated_normal),
    },
    "tensorflow": {
        "bits": _stateless(tensorflow.stateless_uniform, minval=None, dtype="uint32"),
        "uniform": _stateless(tensorflow.stateless_uniform),
        "randint": _stateless(tensorflow.stateless_uniform, dtype="int32"),
        "normal": _stateless(tensorflow.stateless_normal),
    },
    "torch_cuda": {
        "simple_randn": _simple_randn,
        "rand": partial(_torch, torch_cuda.rand),
        "randn": partial(_torch, torch_cuda.randn),
    },
    "cinn": {
        "normalize": lambda run, seed: (cinn.state_data(seed)[..., 0], None),
        **{
            name: partial(_cinn, getattr(cinn, name))
            for name in ("next", "fork", "uniform_int", "uniform_double", "discrete")
        },
    },
    "relay": {
        "threefry_key": _seeded,
        "threefry_split": partial(_split, relay.threefry_split),
        "multinomial": _stateful(relay.multinomial, "probs"),
        **{name: _stateful(getattr(relay, name)) for name in ("threefry_generate", "uniform", "normal")},
    },
}


def stream_of(case: dict[str, Any]) -> str | None:
    """The stream that a case names, or else the one that its operator and arguments show."""
    op, arguments = case["op"], case["args"]
    if "stream" in case:
        return str(case["stream"])
    owners = [name for name, handlers in STREAMS.items() if op in handlers and name != "torch_cpu"]
    if len(owners) == 1:
        return owners[0]
    if "partitionable" in arguments or (isinstance(arguments.get("key"), list) and len(arguments["key"]) == 2):
        return "jax"
    if isinstance(arguments.get("seed"), list):
        return "xla2018" if set(arguments) == {"seed", "shape"} and op in STREAMS["xla2018"] else "tensorflow"
    is_relay = "relay" in owners and "engine" not in arguments and ("state_after" in case or "path" in arguments)
    return "relay" if is_relay else "native" if owners else None
