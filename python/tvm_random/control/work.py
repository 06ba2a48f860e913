"""Estimates how much a traced graph computes, in elements. What cannot be told counts as infinite."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from topi_kernels import extents

from ..array.traces import is_transparent, nodes_behind
from ..core.op import Graph
from ..hosts import host
from .body import Loop, graphs


def _own_work(node: Graph) -> float:
    if parsed := host.loops.parse(node):
        loop = Loop.of(*parsed)
        return math.inf if loop.steps is None else loop.steps and loop.steps * work_of_a_step(loop)
    if graphs.stays_with_its_user(node):
        return 0
    if not is_transparent(node) and host.constant_value(node) is None:
        return math.inf
    shape = found.shape if (found := graphs.tensor_type(node)) else ()
    return math.prod(shape) if extents.known(*shape) else math.inf


def work_of(results: Sequence[Graph], inputs: Collection[Graph]) -> float:
    """The elements of all the tensors from the inputs to the results."""
    nodes = nodes_behind(results)
    types = filter(None, map(graphs.tensor_type, inputs))
    read = sum(math.prod(found.shape) if extents.known(*found.shape) else math.inf for found in types)
    return read + sum(_own_work(node) for node in nodes if node not in inputs)


def work_of_a_step(loop: Loop) -> float:
    key, *state = map(graphs.variable_like, [loop.key, *loop.state])
    outside = [x if graphs.tensor_type(x) is None else graphs.variable_like(x) for x in loop.outside]
    outside = [new if host.constant_value(old) is None else old for old, new in zip(loop.outside, outside, strict=True)]
    return work_of(loop.step(key, state, outside), {key, *state, *filter(graphs.tensor_type, outside)})
