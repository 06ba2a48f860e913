"""Float literals that have many digits, for the targets for which TVM prints source code."""

import numpy as np

import tvm_random as tr
from graphs import KEY, run, same

LITERALS = {"float32": [1 / 3, 1.2345678e-20, -16777215], "float64": [1 / 3, 1e-10 / 3, -1e-300, 2.0**53 - 1]}


def check_literals(target, dtypes=LITERALS):
    """Each literal multiplies an argument, in one of TVM's kernels, and a draw, in one of ours."""

    def products(arrays):
        return [x * literal for x in arrays for literal in LITERALS[x.dtype.name]]

    def graph(key, *arrays):
        draws = [tr.uniform(key, 3, dtype)[1] for dtype in dtypes]
        return draws, products([*arrays, *draws])

    arrays = [np.array([1, 2, -4], dtype) for dtype in dtypes]
    draws, found = run(graph, KEY, *arrays, target=target)
    for got, want in zip(found, products([*arrays, *draws]), strict=True):
        same(got, want)
