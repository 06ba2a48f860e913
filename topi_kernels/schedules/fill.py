"""Chooses the loop nest that computes a tensor into memory."""

from __future__ import annotations

from .. import extents
from .._tvm import Tensor
from ..kernel import KeyFunction, Routine
from ..lang import Memory, current
from .evaluate import Evaluator
from .graph import node_of
from .group import Group, Keys
from .plan import Plan
from .span import unravel
from .tiles import Tiles

_KEY_WORK = 16  # A key costs about as much as this many elements.


def fill(group: Group, tensor: Tensor, out: Memory) -> None:
    node, machine = node_of(tensor), current().machine
    if extents.is_exactly(out.size, 0):
        if machine.gpu:  # TVM expects a function for a GPU to hold a kernel.
            with machine.each(1) as span:
                span.start.stored()
    elif node and isinstance(node.kernel, Routine):
        node.kernel.function(
            out, **node.kernel.constants, **{name: group.memory(t) for name, t in node.tensors.items()}
        )
    elif node and isinstance(node.kernel, KeyFunction):
        *batch, width = out.shape
        with machine.each(extents.product(batch), _KEY_WORK) as span:
            rows = span.positions
            for n, word in enumerate(Keys(group).row(tensor, unravel(rows, batch))):
                out[rows * width + n] = word
    else:
        plan = Plan(group, tensor)
        if plan.geometry:
            Tiles(plan, plan.geometry, out).emit()
        else:
            with machine.each(out.size) as span:
                span.store(out, Evaluator(plan)(span))
