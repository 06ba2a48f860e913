"""Matrix products and convolutions: a tile of results stays in the registers while its sums are added up."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from topi_kernels import _tvm, extents

from .blocks import LONGEST_PRODUCT, TILE, Block, estimate
from .registers import Registers

_ROW_BYTES = 1 << 18  # Of the left operand, to stay in the second-level cache while the panels go by.
_MOST_UNROLLED = 3  # Taps.


def is_product(block: Block) -> bool:
    """`out += a * b` in floats, where just one of the two moves along the result's last axis."""
    if not block.reduced or not block.spatial or not isinstance(block.value, tirx.Add):
        return False
    if TILE in block.node.annotations:
        return True
    term, depth = block.value.b, [block.size(loop) for loop in block.reduced]
    if not isinstance(term, tirx.Mul) or not all(isinstance(x, _tvm.Load) for x in (term.a, term.b)):
        return False
    short = not extents.known(*depth) or extents.product(depth) <= LONGEST_PRODUCT
    moving = [block.moves(indices, block.spatial[-1]) for _, indices in block.reads]
    return block.dtype in ("float32", "float64") and short and sorted(moving) == [False, True]


def tile(block: Block, registers: Registers) -> list[Any]:
    """Returns the blocks that it has scheduled, which are none if no tile divides the result."""
    schedule, (*others, columns) = block.schedule, block.spatial
    wide, wide_at = next(read for read in block.reads if block.moves(read[1], columns))
    sharing = [loop for loop in others if not block.moves(wide_at, loop)]
    padded = block.node.annotations.get(TILE)
    rows = others[-1] if padded else max(sharing, key=lambda loop: estimate([block.size(loop)]), default=None)
    count = 1 if rows is None else block.size(rows)
    shape = padded or registers.tile(count, block.size(columns), block.dtype, exact=True)
    if shape is None:
        return []
    height, width = map(int, shape)
    depth = [block.size(loop) for loop in block.reduced]
    batch = [loop for loop in others if loop is not rows]
    rows = schedule.add_unit_loop(columns) if rows is None else rows
    row_tiles, row = schedule.split(rows, [None, height])
    bands, band = schedule.split(row_tiles, [None, _band(extents.ceil_div(count, height), height * estimate(depth))])
    panels, column = schedule.split(columns, [None, width])
    schedule.reorder(*batch, bands, panels, band, *block.reduced, row, column)

    taken = [block.handle]
    producers = [h for h in schedule.get_producers(block.handle) if schedule.get(h).writes[0].source.same_as(wide)]
    if padded and producers and schedule.get(producers[0]).name_hint.startswith("panels"):
        schedule.compute_at(producers[0], panels)
        taken += producers
    elif not padded and len(depth) == 1 and extents.known(depth[0]) and estimate([count]) > height:
        operand = next(n for n, region in enumerate(block.node.reads) if region.source.same_as(wide))
        schedule.compute_at(schedule.cache_read(block.handle, operand, "global"), panels)
    users = schedule.get_consumers(block.handle)
    totals = schedule.cache_write(block.handle, 0, "global")
    schedule.reverse_compute_at(totals, band, preserve_unit_loops=True)
    *copies, last = schedule.get_loops(totals)
    for unrolled, along in (([row], column), (copies[len(batch) + 3 :], last)):
        *vectors, lane = schedule.split(along, [None, registers.lanes(block.dtype)])
        schedule.vectorize(lane)
        for loop in (*unrolled, *vectors):
            schedule.unroll(loop)
    if len(users) == 1 and _follows(Block(schedule, users[0]), block):
        schedule.reverse_compute_at(users[0], band)
        taken += users
    if len(depth) > 1 and extents.known(depth[-1]) and depth[-1] <= _MOST_UNROLLED:
        schedule.unroll(block.reduced[-1])
    block.share_out([*batch, bands, panels], whole=True)
    schedule.decompose_reduction(block.handle, block.reduced[0])
    return taken


def _band(tiles: extents.Extent, elements: int) -> int:
    """How many tiles of rows go together. It divides their number, so that no tile needs a test."""
    most = max(_ROW_BYTES // (4 * elements), 8)
    return max(n for n in range(1, 2 * most) if tiles % n == 0) if extents.known(tiles) else most


def _follows(user: Block, product: Block) -> bool:
    """Whether this reads the product element by element, and needs nothing else that is yet to be computed."""
    own, axes = product.node.writes[0].source, [user.variables[loop] for loop in user.spatial]
    aligned = all(
        len(indices) == len(axes)
        and all(at.same_as(axis) or isinstance(at, tirx.IntImm) for at, axis in zip(indices, axes, strict=True))
        for buffer, indices in user.reads
        if buffer.same_as(own)
    )
    return not user.reduced and aligned and len(user.schedule.get_producers(user.handle)) == 1
