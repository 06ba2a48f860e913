"""The gradient of a loop: a scan that keeps the states, and then a loop over the steps from the last to the first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topi_kernels.fusion.graph import postorder

from ..array import Array, wrap
from ..core.op import Graph
from ..hosts import host
from .body import FOR_EVER, Loop, graphs, substituted, traced
from .gradients import backward, is_float, total


def _by_shape(parts: Sequence[Array]) -> list[Array]:
    sums: dict[str, Array] = {}
    for g in parts:
        sums[str(g.type)] = sums[str(g.type)] + g if str(g.type) in sums else g
    return list(sums.values())


def loop_gradient(text: str, tensors: Sequence[Graph], grads: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    """For each operand, or None. The gradient of a tensor from outside is summed over the paths only at the end."""
    loop = Loop.of(text, tensors)
    if loop.stops and loop.steps == FOR_EVER:
        raise ValueError("gradient: while_loop has none without max_steps, which bounds the states that it keeps.")
    if loop.stops and loop.steps != 0:  # It is a plain loop of the steps that it took.
        loop = replace(loop, count=replace(loop, replay=True).results()[0], steps=None, stops=False)
    if loop.steps == 0:
        return [*grads[: len(loop.state)], *[None] * (len(tensors) - len(loop.state))]
    kept, count = len(loop.state), loop.count if loop.steps is None else loop.steps
    floats = [n for n, x in enumerate(loop.state) if is_float(x)]
    chosen = [n for n, x in enumerate(loop.outside) if is_float(x) and wanted[len(tensors) - len(loop.outside) + n]]

    # One step backwards, in terms of variables.
    key, *state = map(graphs.variable_like, [loop.key, *loop.state])
    outside = [graphs.variable_like(x) if n in chosen else x for n, x in enumerate(loop.outside)]
    later = {n: graphs.variable_like(state[n]) for n in floats}
    by_outputs = [None if g is None else wrap(g)[wrap(state[0])] for g in grads[kept:]]
    seeds = [*(later.get(n) for n in range(kept)), *by_outputs]
    owners: list[int] = []  # For each result past the earlier state's, the tensor from outside that it adds to.

    def one_step() -> list[Graph]:
        variables = [*(state[n] for n in floats), *(outside[n] for n in chosen)]
        parts = backward(loop.step(key, state, outside), seeds, variables)
        found = [total(some, wrap(state[n])) for n, some in zip(floats, parts, strict=False)]
        for n, some in zip(chosen, parts[len(floats) :], strict=True):
            found += (terms := _by_shape(some))
            owners.extend([n] * len(terms))
        return list(map(host.unwrap, found))

    results = graphs.captured(one_step, [key, *state], [])
    reached = set(postorder(results, graphs.operands, hash))
    needed = [n for n in range(1, kept) if state[n] in reached]

    def forwards(key: Graph, state: list[Graph]) -> list[Graph]:
        return [*loop.step(key, state, loop.outside)[:kept], *(state[n] for n in needed)]

    stacks = traced(forwards, loop.key, count, loop.state, replay=True).results()[kept:] if needed else []

    def backwards(own_key: Graph, carried: list[Graph]) -> list[Any]:
        done, sums = wrap(carried[0]), carried[1 + len(floats) :]
        i = wrap(loop.count) - 1 - done
        values = {key: own_key, state[0]: i, **{outside[n]: loop.outside[n] for n in chosen}}
        values |= {state[n]: wrap(stack)[i] for n, stack in zip(needed, stacks, strict=True)}
        values |= dict(zip(later.values(), carried[1:], strict=False))
        found = substituted(results, {old: host.unwrap(new) for old, new in values.items()})
        return [
            done + 1,
            *found[: len(floats)],
            *(wrap(x) + g for x, g in zip(sums, found[len(floats) :], strict=True)),
        ]

    first = [np.zeros_like(wrap(loop.state[n])) if grads[n] is None else grads[n] for n in floats]
    first += [np.zeros_like(wrap(loop.count), g.dtype, shape=g.shape) for g in map(wrap, results[len(floats) :])]
    zero = host.constant(np.array(0, "int64"))
    _, *last = traced(backwards, loop.key, count, [zero, *map(host.unwrap, first)], replay=True).results()
    found: list[Any] = [None] * len(tensors)
    for n, g in zip(floats, last, strict=False):
        found[n] = g
    for n in chosen:
        some = [wrap(g) for place, g in zip(owners, last[len(floats) :], strict=True) if place == n]
        found[len(tensors) - len(loop.outside) + n] = host.unwrap(total(some, wrap(loop.outside[n])))
    return found
