"""Initialisers that are given a graph."""

import numpy as np

import tvm_random as tr
from graphs import HAS_RELAY, KEY, dense, module, op, refused, relax_only, transpose, var


def matmul(a, b):
    return op.nn.matmul(a, b) if HAS_RELAY else op.matmul(a, b)


# The shape of the weight, its use, and its fans. The input has 64 channels or columns.
USES = {
    "hwio": ((3, 3, 64, 128), lambda x, rows, w: op.nn.conv2d(x, w, kernel_layout="HWIO"), (576, 1152)),
    "grouped": ((128, 16, 3, 3), lambda x, rows, w: op.nn.conv2d(x, w, groups=4), (144, 288)),
    "transposed": ((64, 8, 3, 3), lambda x, rows, w: op.nn.conv2d_transpose(x, w), (576, 72)),
    "matmul": ((64, 200), lambda x, rows, w: matmul(rows, w), (64, 200)),
    "on_the_left": ((200, 64), lambda x, rows, w: matmul(w, transpose(rows)), (64, 200)),
    "dense": ((200, 64), lambda x, rows, w: dense(rows, w), (64, 200)),
    "swapped": ((64, 200), lambda x, rows, w: dense(rows, transpose(w)), (64, 200)),
}


def model():
    def results(x, rows, *weights):
        return [use(x, rows, w) for (_, use, _), w in zip(USES.values(), weights, strict=True)]

    weights = [var(name, shape, "float32") for name, (shape, _, _) in USES.items()]
    return module(results, var("x", (1, 64, 8, 8), "float32"), var("rows", (2, 64), "float32"), *weights)


def test_fans_come_from_the_operator():
    seen = []

    def rule(key, shape, dtype):
        seen.append(tr.init.fans(shape))
        return tr.init.kaiming_uniform(key, shape, dtype)

    weights = tr.init.compile(model(), {"*": rule}, skip=["x", "rows"])(KEY)
    assert seen == [fans for _, _, fans in USES.values()]
    np.testing.assert_allclose([w.std() for w in weights.values()], [(2 / n) ** 0.5 for n, _ in seen], rtol=0.03)


def test_a_model_must_keep_an_input():
    with refused(match="Name its inputs in skip"):
        tr.init.bind(model(), key=0)


@relax_only
def test_an_exported_module_binds_its_forward():
    from tvm.relax.frontend import nn

    mod, _ = nn.Linear(4, 8).export_tvm({"forward": {"x": nn.spec.Tensor((2, 4), "float32")}})
    assert len(tr.init.bind(mod, key=0)["forward"].params) == 1
