"""ARS on a CPU's AES instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvm.target.codegen import target_has_features

from .._tvm import Target, llvm_call, tir
from ..lang import Cell, Value, const, index, select
from ..lang.control import lane_numbers, lanes_of
from ..lang.value import vector_type
from ..streams.ars import WEYL

Encrypt = Callable[[Value, list[Value]], Value]  # Of a register of blocks, under the round keys.


def _as(x: Value, dtype: str) -> Value:
    """The same register, in lanes of another width."""
    lanes = x.lanes * x.bits // const(0, dtype).bits
    return Value(tir.reinterpret(vector_type(dtype, lanes), x.expr), dtype, lanes).stored()


def _call(name: str, *operands: Value) -> Value:
    dtype, lanes = operands[0].dtype, operands[0].lanes
    return Value(llvm_call(vector_type(dtype, lanes), name, *(x.expr for x in operands)), dtype, lanes).stored()


def _on_x86(x: Value, keys: list[Value]) -> Value:
    x, width = x ^ keys[0], "" if x.lanes == 2 else f".{64 * x.lanes}"
    for key in keys[1:]:
        x = _call(f"llvm.x86.aesni.aesenc{'last' * (key is keys[-1])}{width}", x, key)
    return x


def _on_arm(x: Value, keys: list[Value]) -> Value:
    """Arm's round starts with its key, where Intel's ends with it."""
    x = _as(x, "uint8")
    for key in keys[:-1]:
        x = _call("llvm.aarch64.crypto.aese", x, _as(key, "uint8"))
        x = x if key is keys[-2] else _call("llvm.aarch64.crypto.aesmc", x)
    return _as(x, "uint64") ^ keys[-1]


def _ars(
    encrypt: Encrypt, width: int, key: Sequence[Value], counter: Sequence[Value], count: int, rounds: int
) -> list[Value]:
    """A register has up to `width` blocks."""
    width = min(width, count)
    lane = lane_numbers(const(0, "uint64"), 2 * width).stored()

    def register(low: Value | int, high: Value) -> Value:
        return select((lane & 1) > 0, high, low).stored()

    keys = [register(*(word + n * step for word, step in zip(key, WEYL, strict=True))) for n in range(rounds + 1)]
    first, words = register(*counter), Cell(const(0, "uint32"), 4 * count)
    for n in range(0, count, width):
        made = encrypt((first ^ register((lane >> 1) + n, const(0, "uint64"))).stored(), keys)
        words.set_lanes(index(4 * n).expr, _as(made, "uint32"))
    return [lanes_of(words.peek(), index(n * count).expr, count).stored() for n in range(4)]


def hardware_ars(target: Target) -> Callable[..., list[Value]] | None:
    def has(feature: str) -> bool:
        return bool(target_has_features(feature, target))

    if not has("aes"):
        return None
    if has("sse2"):
        return partial(_ars, _on_x86, 1 if not has("vaes") else 4 if has("avx512f") else 2)
    return None if has("vfp2") else partial(_ars, _on_arm, 1)  # 32-bit Arm has other intrinsics.
