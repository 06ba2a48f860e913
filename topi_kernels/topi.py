"""The core operators and the block functions on TE tensors, for use without a graph IR.

Build what they return, and any elementwise `te.compute` stages after it, with `prim_func`.
"""

from __future__ import annotations

from collections.abc import Sequence

from . import blocks, extents, keys
from ._tvm import Tensor
from .distributions import integers
from .engines import Words
from .extents import Extent
from .kernel import Draw, KeyFunction, Row
from .lang import Value
from .lower import stage


def _check(op: str, name: str, tensor: Tensor, dtype: str, width: int) -> None:
    shape = extents.shape_of(tensor)
    if str(tensor.dtype) != dtype or not shape or not extents.is_exactly(shape[-1], width):
        raise TypeError(f"{op}: {name} must be {dtype}[..., {width}], got {tensor.dtype}{list(shape)}.")


def threefry_key(seed: Tensor) -> Tensor:
    """A key for each element of an integer tensor."""
    if "int" not in str(seed.dtype):
        raise TypeError(f"threefry_key: seed must hold integers, got {seed.dtype}.")
    return stage(KeyFunction(keys.seeded), {"seed": seed}, (*extents.shape_of(seed), 10), "uint64")


def _derived(op: str, kernel: KeyFunction, key: Tensor) -> Tensor:
    _check(op, "key", key, "uint64", 10)
    return stage(kernel, {"key": key}, extents.shape_of(key), "uint64")


def threefry_split(key: Tensor) -> tuple[Tensor, ...]:
    """(left, right)"""
    return tuple(_derived("threefry_split", KeyFunction(keys.child, {"side": side}), key) for side in (0, 1))


def threefry_generate(key: Tensor, shape: Sequence[Extent]) -> tuple[Tensor, Tensor]:
    """(next_key, 64-bit words)"""
    after = _derived("threefry_generate", KeyFunction(keys.advanced), key)
    whole = (*extents.shape_of(key)[:-1], *map(extents.extent, shape))
    return after, stage(Draw(integers.bits, source=Words(bits=64)), {"key": key}, whole, "uint64")


def _hashed(row: Row, counter: list[Value], rounds: int) -> list[Value]:
    return (blocks.threefry if len(row.key) == len(counter) else blocks.philox)(row.key, counter, rounds)


def _block(op: str, key: Tensor, counter: Tensor, rounds: int, dtype: str, widths: tuple[int, int]) -> Tensor:
    _check(op, "key", key, dtype, widths[0])
    _check(op, "counter", counter, dtype, widths[1])
    if not isinstance(rounds, int) or not 0 <= rounds <= 256:
        raise ValueError(f"{op}: rounds must be an integer from 0 to 256, got {rounds!r}.")
    own, wanted = extents.shape_of(key)[-2::-1], extents.shape_of(counter)[-2::-1]
    if len(own) > len(wanted) or not all(
        extents.same(a, b) or extents.same(a, 1) for a, b in zip(own, wanted, strict=False)
    ):
        raise ValueError(f"{op}: the keys {list(key.shape)} must broadcast to the counters {list(counter.shape)}.")
    kernel = KeyFunction(_hashed, {"rounds": rounds}, rows=("counter",))
    return stage(kernel, {"key": key, "counter": counter}, extents.shape_of(counter), dtype)


def threefry2x32(key: Tensor, counter: Tensor, rounds: int = 20) -> Tensor:
    """A block for each counter: uint32[..., 2]. Keys, also uint32[..., 2], broadcast."""
    return _block("threefry2x32", key, counter, rounds, "uint32", (2, 2))


def threefry4x32(key: Tensor, counter: Tensor, rounds: int = 20) -> Tensor:
    """A block for each counter: uint32[..., 4]. Keys, also uint32[..., 4], broadcast."""
    return _block("threefry4x32", key, counter, rounds, "uint32", (4, 4))


def threefry4x64(key: Tensor, counter: Tensor, rounds: int = 20) -> Tensor:
    """A block for each counter: uint64[..., 4]. Keys, also uint64[..., 4], broadcast."""
    return _block("threefry4x64", key, counter, rounds, "uint64", (4, 4))


def philox4x32(key: Tensor, counter: Tensor, rounds: int = 10) -> Tensor:
    """A block for each counter: uint32[..., 4]. Keys, which are uint32[..., 2], broadcast."""
    return _block("philox4x32", key, counter, rounds, "uint32", (2, 4))
