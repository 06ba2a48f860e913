"""Counts the instructions in the main loops of our aarch64 kernels, and those that touch the stack. It needs Relax."""

import re
from dataclasses import dataclass

import numpy as np
import tvm

import ours
import tvm_random as tr

N = 2**20
TARGET = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}
JOBS = {
    f"{draw.__name__}, {engine}": lambda key, draw=draw, engine=engine: draw(key, N, engine=engine)[1]
    for draw in (tr.uniform, tr.normal)
    for engine in ("threefry", "philox")
}
_STORED = {"q": 4, "d": 2, "x": 2, "s": 1, "w": 1}  # Floats in a register.


@dataclass
class Counts:
    an_element: float
    on_the_stack: float  # As a share of all.


def _loops(assembly):
    """Each stretch from a label to a branch back to it."""
    instructions, labels = [], {}
    for line in assembly.splitlines():
        if label := re.match(r"(\.LBB\w+):", line):
            labels[label[1]] = len(instructions)
        elif re.match(r"\t\w", line):
            instructions.append(line.strip())
            if (jump := re.search(r"\.LBB\w+$", line)) and jump[0] in labels:
                yield instructions[labels[jump[0]] :]


def _is_on_the_stack(instruction):
    return bool(re.search(r"\b(sp|x29)\b", instruction)) and "[" in instruction


def _floats_stored(loop):
    stores = (re.match(r"st(p|u?r)\s+(\w)", line) for line in loop if not _is_on_the_stack(line))
    return sum(_STORED[store[2]] * (1 + (store[1] == "p")) for store in stores if store)


def counts(job):
    """The main loop is the shortest that stores as many results as any does. It must hold no other."""
    [function] = (
        f
        for f in tr.transform.FuseDraws(TARGET)(ours.module(job, [np.asarray(ours.KEY)])).functions.values()
        if isinstance(f, tvm.tirx.PrimFunc)
    )
    assembly = tvm.compile(function.with_attr("global_symbol", "main"), TARGET).mod.inspect_source("asm")
    loop = max(_loops(assembly), key=lambda loop: (_floats_stored(loop), -len(loop)))
    assert sum(".LBB" in line for line in loop) == 1, "its instructions would not each run once"
    return Counts(len(loop) / _floats_stored(loop), sum(map(_is_on_the_stack, loop)) / len(loop))


if __name__ == "__main__":
    print("| kernel | instructions an element | on the stack |\n|---|---:|---:|")
    for name, job in JOBS.items():
        print(f"| {name} | {(found := counts(job)).an_element:.1f} | {found.on_the_stack:.1%} |", flush=True)
