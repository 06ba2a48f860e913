"""ARS on a CPU's AES instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tvm.target.codegen import target_has_features

from .._tvm import Target, llvm_call, tir
from ..lang import Cell, Memory, Value, const, current, index, select, when
from ..lang.control import lane_numbers, lanes_of
from ..lang.value import vector_type
from ..streams.ars import WEYL

Encrypt = Callable[[Value, list[Value], range], Value]  # A register of blocks through some rounds, under these keys.


def _as(x: Value, dtype: str) -> Value:
    """The same register, in lanes of another width."""
    lanes = x.lanes * x.bits // const(0, dtype).bits
    return Value(tir.reinterpret(vector_type(dtype, lanes), x.expr), dtype, lanes).stored()


def _call(name: str, *operands: Value) -> Value:
    dtype, lanes = operands[0].dtype, operands[0].lanes
    return Value(llvm_call(vector_type(dtype, lanes), name, *(x.expr for x in operands)), dtype, lanes).stored()


def _on_x86(x: Value, keys: list[Value], rounds: range) -> Value:
    x, width = x if rounds.start else x ^ keys[0], "" if x.lanes == 2 else f".{64 * x.lanes}"
    for n in rounds:
        x = _call(f"llvm.x86.aesni.aesenc{'last' * (n == len(keys) - 2)}{width}", x, keys[n + 1])
    return x


def _on_arm(x: Value, keys: list[Value], rounds: range) -> Value:
    """Arm's round starts with its key, where Intel's ends with it."""
    x = _as(x, "uint8")
    for n in rounds:
        x = _call("llvm.aarch64.crypto.aese", x, _as(keys[n], "uint8"))
        x = x if n == len(keys) - 2 else _call("llvm.aarch64.crypto.aesmc", x)
    return _as(x, "uint64") ^ keys[-1] if rounds.stop == len(keys) - 1 else _as(x, "uint64")


def _remembered(
    tag: Sequence[Value], place: Value, count: int, make: Callable[[], list[Value]], width: int
) -> list[Value]:
    """The registers that `make` gives, by way of a task's table of 256 blocks. It runs only when the tag is new."""
    builder = current()
    with builder.at(builder.scope.frame or builder.scope):
        table, tags = Memory.local(2 * 256, "uint64"), Memory.local(len(tag) * 256 // count, "uint64")
        for slot in range(256 // count):
            tags[slot * len(tag)] = const(2**64 - 1, "uint64")  # No tag starts with this.
    at, starts = (place // count * len(tag)).stored(), [2 * (place + n) for n in range(0, count, width)]
    with when(reduce(operator.or_, (tags[at + n] ^ word for n, word in enumerate(tag))) > 0):
        for n, word in enumerate(tag):
            tags[at + n] = word
        for start, blocks in zip(starts, make(), strict=True):
            table.store_run(start, blocks)
    return [table.load_run(start, 2 * width) for start in starts]


def _ars(
    encrypt: Encrypt, width: int, key: Sequence[Value], counter: Sequence[Value], count: int, rounds: int
) -> list[Value]:
    """A register has up to `width` blocks."""
    width = min(width, count)
    lane, starts = lane_numbers(const(0, "uint64"), 2 * width).stored(), range(0, count, width)

    def register(low: Value | int, high: Value) -> Value:
        return select((lane & 1) > 0, high, low).stored()

    def counters() -> list[Value]:
        first = register(*counter)
        return [(first ^ register((lane >> 1) + n, const(0, "uint64"))).stored() for n in starts]

    keys = [register(*(word + n * step for word, step in zip(key, WEYL, strict=True))) for n in range(rounds + 1)]
    if len(starts) < 4 or rounds < 3:
        made = [encrypt(x, keys, range(rounds)) for x in counters()]
    else:
        # After two rounds, what the counter's lowest byte changes depends only on the key and on bytes 5, 10 and 15.
        # So it repeats every 256 blocks, and a table saves those rounds. This is counter-mode caching.
        base, place = (
            encrypt(register(counter[0] >> 8 << 8, counter[1]), keys, range(2)),
            index(counter[0] & 255).stored(),
        )
        tag = [word.stored() for word in (counter[0] >> 40, counter[1], *key)]
        changes = _remembered(tag, place, count, lambda: [encrypt(x, keys, range(2)) ^ base for x in counters()], width)
        made = [encrypt((change ^ base).stored(), keys, range(2, rounds)) for change in changes]
    words = Cell(const(0, "uint32"), 4 * count)
    for n, blocks in zip(starts, made, strict=True):
        words.set_lanes(index(4 * n).expr, _as(blocks, "uint32"))
    return [lanes_of(words.peek(), index(n * count).expr, count).stored() for n in range(4)]


def hardware_ars(target: Target) -> Callable[..., list[Value]] | None:
    def has(feature: str) -> bool:
        return bool(target_has_features(feature, target))

    if not has("aes"):
        return None
    if has("sse2"):
        return partial(_ars, _on_x86, 1 if not has("vaes") else 4 if has("avx512f") else 2)
    return None if has("vfp2") else partial(_ars, _on_arm, 1)  # 32-bit Arm has other intrinsics.
