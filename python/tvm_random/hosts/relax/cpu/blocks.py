"""What the rules need to know of a block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tvm import s_tir, tirx

from topi_kernels import _tvm, extents
from topi_kernels._tvm import Buffer, Expr
from topi_kernels.extents import Extent

TILE = "tvm_random.tile"  # The (height, width) to which a product has been padded.

_SPATIAL, _REDUCED = 0, 2
_LEAST_PARALLEL = 1 << 15  # Less work than this takes about as long as waking a thread.
_ENOUGH_TASKS = 64
_TYPICAL = 1 << 10  # What a symbolic size is taken for.


def is_plain(function: Any) -> bool:
    """Whether a function has only plain blocks. One that was scheduled by hand does not."""
    if not isinstance(function.body, s_tir.SBlockRealize) or function.body.block.iter_vars:
        return False
    body = function.body.block.body
    return all(map(_is_plain_nest, body.seq if isinstance(body, tirx.SeqStmt) else [body]))


def blocks_of(schedule: Any) -> list[Any]:
    return schedule.get_child_blocks(schedule.get_sblock("root"))


def _is_plain_nest(statement: Any) -> bool:
    """Whether this is a loop nest as TE writes one, with a loop for each axis of one block."""
    variables: list[Expr] = []
    while isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.SERIAL:
        variables, statement = [*variables, statement.loop_var], statement.body
    if not isinstance(statement, s_tir.SBlockRealize) or not isinstance(statement.predicate, tirx.IntImm):
        return False
    block, bound = statement.block, [value for value in statement.iter_values if not isinstance(value, tirx.IntImm)]
    stores = block.body.seq if isinstance(block.body, tirx.SeqStmt) else [block.body]
    return (
        _tvm.equal(bound, variables)
        and (len(variables) == len(block.iter_vars) or not variables)
        and all(axis.iter_type in (_SPATIAL, _REDUCED) for axis in block.iter_vars)
        and all(isinstance(store, (tirx.BufferStore, tirx.Bind)) for store in stores)
        and (block.init is not None or not {r.source for r in block.reads} & {w.source for w in block.writes})
    )


def estimate(sizes: Sequence[Extent]) -> int:
    return math.prod(size if extents.known(size) else _TYPICAL for size in sizes)


class Block:
    """A plain block as it is now. `spatial` and `reduced` are its loops, and `variables` has the axis of each."""

    def __init__(self, schedule: Any, handle: Any) -> None:
        self.schedule, self.handle, self.node = schedule, handle, schedule.get(handle)
        axes = list(zip(schedule.get_loops(handle), self.node.iter_vars, strict=False))
        self.spatial, self.reduced = (
            [loop for loop, a in axes if a.iter_type == kind] for kind in (_SPATIAL, _REDUCED)
        )
        self.variables = {loop: axis.var for loop, axis in axes}
        self.value = self.node.body.value if isinstance(self.node.body, tirx.BufferStore) else None
        self.work = estimate([self.size(loop) for loop, _ in axes])

    def size(self, loop: Any) -> Extent:
        return extents.extent(self.schedule.get(loop).extent)

    @property
    def terms(self) -> Extent:
        """Of each result."""
        return extents.product(map(self.size, self.reduced))

    @property
    def dtype(self) -> str:
        return str(self.node.writes[0].source.dtype)

    @property
    def reads(self) -> list[tuple[Buffer, list[Expr]]]:
        """Of other tensors than its own."""
        loads = [] if self.value is None else [n for n in _tvm.nodes_of(self.value) if isinstance(n, _tvm.Load)]
        return [
            (load.source, list(load.indices)) for load in loads if not load.source.same_as(self.node.writes[0].source)
        ]

    def moves(self, indices: Sequence[Expr], loop: Any) -> bool:
        """Whether these indices change along the loop."""
        return any(self.variables[loop] in set(tirx.analysis.undefined_vars(at)) for at in indices)

    def share_out(self, loops: Sequence[Any], *, whole: bool = False) -> Any:
        """Gives the threads as many of these outermost loops as it takes, or all. Returns the last loop of those."""
        if not loops or self.work < _LEAST_PARALLEL:
            return loops[-1] if loops else None
        counts = range(1, len(loops) + 1)
        known = [size if extents.known(size := self.size(loop)) else 1 for loop in loops]
        count = len(loops) if whole else next((n for n in counts if math.prod(known[:n]) >= _ENOUGH_TASKS), len(loops))
        tasks = self.schedule.fuse(*loops[:count]) if count > 1 else loops[0]
        self.schedule.parallel(tasks)
        return tasks if count == len(loops) else loops[-1]
