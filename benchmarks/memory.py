"""Measures the memory that a compiled draw touches, at one size and at ten times that. It needs Linux."""

import ctypes
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import ours
import tvm_random as tr

N = 2**22
# Each is given a key, a float32 tensor and its size.
JOBS = {
    "normal": lambda key, x, n: tr.normal_like(key, x),
    "dropout": lambda key, x, n: tr.dropout(key, x, 0.1),
    "gamma": lambda key, x, n: tr.gamma(key, n, alpha=2.5),
    "permutation": lambda key, x, n: tr.permutation(key, n),
    "shuffle": lambda key, x, n: tr.shuffle(key, x),
    "categorical, one row": lambda key, x, n: tr.categorical(key, x),
    "sample_tokens, top-p, one row": lambda key, x, n: tr.sample_tokens(key, x, top_p=0.9),
}


def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def megabytes(job):
    """What a call adds to resident memory, at its peak."""
    ctypes.CDLL(None).malloc_trim(0)  # A block that malloc reused would not show.
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = peak()
    job()
    return (peak() - before) / 1e6


def bytes_an_element(name, size):
    """What the first call adds to resident memory: its result and its temporaries."""
    x = np.random.default_rng(0).normal(size=size).astype("float32")
    job = ours.compiled(lambda key, traced: JOBS[name](key, traced, size)[1], x)
    return megabytes(job) * 1e6 / size


def main():
    # A fresh process for each, in which malloc gives large blocks back: a reused one would not show.
    os.environ |= {"TOPHUB_LOCATION": "NONE", "MALLOC_MMAP_THRESHOLD_": "65536"}
    print("| job | bytes an element at 2^22 | at 10 × 2^22 |\n|---|---:|---:|")
    for name in JOBS:
        figures = []
        for size in (N, 10 * N):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures.append(process.submit(bytes_an_element, name, size).result())
        print(f"| {name} | {figures[0]:.1f} | {figures[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
