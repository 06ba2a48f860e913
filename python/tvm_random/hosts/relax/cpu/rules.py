"""A dlight rule for any function of plain blocks: each block goes to the first of `tile`, `reduce` and `spread`."""

from __future__ import annotations

from typing import Any

from tvm import s_tir, tirx
from tvm.s_tir import dlight

from topi_kernels import _tvm, extents
from topi_kernels._tvm import Expr
from topi_kernels.vector_calls import is_costly, with_vector_math

from .blocks import Block, blocks_of, is_plain
from .reduce import reduce
from .registers import Registers
from .tile import is_product, tile

_LARGEST_REPEATED = 48  # Nodes of an expression, times its uses, for it to be computed again and not stored.
_LARGEST_INLINED = 400
_RUN = 4096  # Elements of one long row that a task takes.


def _is_worth_inlining(block: Block, users: list[Block]) -> bool:
    nodes = _tvm.nodes_of(block.value)
    own = block.node.writes[0].source
    uses = sum(buffer.same_as(own) for user in users for buffer, _ in user.reads)
    if any(is_product(user) or user.value is None for user in users) or len(nodes) > _LARGEST_INLINED:
        return False
    if any(user.work > 1.5 * block.work for user in users):  # It would be computed many times over.
        return isinstance(block.value, _tvm.Load) and all(
            isinstance(at, (tirx.Var, tirx.IntImm)) for at in block.value.indices
        )
    if any(map(is_costly, nodes)):
        return uses == 1 and not users[0].reduced  # LLVM vectorizes it only in an elementwise loop.
    return uses == 1 or len(nodes) * uses <= _LARGEST_REPEATED


def _inlined(schedule: Any, handles: list[Any], outputs: set[Expr]) -> list[Any]:
    """The blocks that are left."""
    left = []
    for handle in handles:
        block = Block(schedule, handle)
        users = [Block(schedule, user) for user in schedule.get_consumers(handle)]
        movable = users and block.value is not None and not block.reduced and block.node.writes[0].source not in outputs
        if movable and _is_worth_inlining(block, users):
            schedule.compute_inline(handle)
        else:
            left.append(handle)
    return left


def spread(block: Block) -> None:
    """Shares an elementwise block among the threads. LLVM vectorizes the inner loop, whatever its length."""
    schedule, loops = block.schedule, block.spatial
    own = block.node.body.indices if block.value is not None else []
    sizes = list(map(block.size, loops))
    if any(extents.is_exactly(size, 0) for size in sizes):
        return
    if len(loops) > 1 and extents.known(*sizes) and all(_tvm.equal(list(own), at) or not at for _, at in block.reads):
        loops, sizes = [schedule.fuse(*loops)], [extents.product(sizes)]
    if loops and extents.known(sizes[-1]) and sizes[-1] >= 2 * _RUN:
        run = next((n for n in range(_RUN, _RUN // 16, -16) if sizes[-1] % n == 0), _RUN)
        loops = [*loops[:-1], *schedule.split(loops[-1], [None, run])]
    elif len(loops) == 1 and not extents.known(sizes[0]):
        loops = schedule.split(loops[0], [None, _RUN])
        block.work *= _RUN
    block.share_out(loops[:-1])


class Default(dlight.ScheduleRule):
    """It declines a function that holds anything but plain blocks, as those that are scheduled by hand do."""

    def apply(self, func: Any, target: Any, tunable: bool) -> Any:
        if not is_plain(func):
            return None
        schedule, registers = (
            s_tir.Schedule(func.with_body(with_vector_math(func.body)), enable_check=False),
            Registers.of(target),
        )
        try:
            handles = _inlined(schedule, blocks_of(schedule), set(func.params))
            for handle in handles:
                if not schedule.get_loops(handle):  # rfactor fails beside a block that has no loop.
                    schedule.add_unit_loop(handle)
            # Products first, since each takes its neighbours into its own loops.
            taken = [
                done for h in handles if is_product(block := Block(schedule, h)) for done in tile(block, registers)
            ]
            for handle in handles:
                if not any(schedule.get_sref(handle).same_as(schedule.get_sref(done)) for done in taken):
                    block = Block(schedule, handle)
                    reduce(block, registers) if block.reduced else spread(block)
        except s_tir.ScheduleError:
            return None
        return schedule
