"""Random small graphs of TVM's operators and draws, with odd, empty and symbolic sizes, against NumPy.

`--hypothesis-profile long` tries many more.
"""

from dataclasses import dataclass

import numpy as np
import pytest
import tvm
from hypothesis import assume, given, note
from hypothesis import strategies as st
from scipy import special

import oracle
import tvm_random as tr
from graphs import HAS_RELAY, KEY, built, cast, const, dense, module, op, runner, symbol, var
from tvm_random.compiler import as_target

nn = op.nn
SIZES = st.sampled_from([3, 16, 1, 2, 7, 17, 32, 5, 48, 0, 1030])
LARGEST = 100_000


@dataclass
class Value:
    """`sizes` has a name in place of each symbolic one. An `exact` value has lost nothing to rounding."""

    expr: object
    array: np.ndarray
    sizes: tuple
    exact: bool = True


def without(sizes, axis, keep=False):
    return (*sizes[:axis], *[1] * keep, *sizes[axis + 1 :])


class Program:
    """Each method whose name starts with `make_` gives a new value from `x`, or None if that does not suit it."""

    def __init__(self, draw):
        self.draw, self.key, self.rng = draw, tr.key_input(), np.random.default_rng(0)
        self.dtype = draw(st.sampled_from(["float32", "float32", "float64"]))
        self.inputs, self.values, self.symbols, self.draws = [], [], {}, 0

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def axis(self, x):
        return self.pick(*range(x.array.ndim))

    def size(self):
        n = self.draw(SIZES)
        return self.pick(n, n, f"n{n}")

    def operand(self, sizes):
        """An earlier value, a new parameter or a constant."""
        shape = [int(str(n).lstrip("n")) for n in sizes]
        assume(np.prod(shape) <= LARGEST)
        earlier = [value for value in self.values if value.sizes == tuple(sizes)]
        if earlier and self.pick(True, False):
            return earlier[self.pick(*range(len(earlier)))]
        array = (self.rng.integers(-8, 9, shape) / 4).astype(self.dtype)
        if self.inputs and shape == list(sizes) and self.pick(True, False):
            return Value(const(array, self.dtype), array, tuple(sizes))
        dimensions = [self.symbols.setdefault(n, symbol(n)) if isinstance(n, str) else n for n in sizes]
        dimensions = [symbol() if HAS_RELAY and not isinstance(n, int) else n for n in dimensions]
        self.inputs.append(Value(var(f"x{len(self.inputs)}", dimensions, self.dtype), array, tuple(sizes)))
        return self.inputs[-1]

    def make_elementwise(self, x):
        ours, theirs = self.pick(
            (nn.relu, lambda a: np.maximum(a, 0)), (op.abs, np.abs), (op.tanh, np.tanh), (op.sigmoid, special.expit)
        )
        return Value(ours(x.expr), theirs(x.array), x.sizes, x.exact and ours in (nn.relu, op.abs))

    def make_binary(self, x):
        y = self.operand([self.pick(n, n, 1) for n in x.sizes][self.pick(0, 0, 1) :])
        name = self.pick("add", "subtract", "multiply", "maximum")
        exact = x.exact and y.exact and name != "multiply"
        return Value(getattr(op, name)(x.expr, y.expr), getattr(np, name)(x.array, y.array), x.sizes, exact)

    def make_choice(self, x):
        y = self.operand(x.sizes)
        if x.exact and y.exact:
            return Value(op.where(op.less(x.expr, y.expr), x.expr, y.expr), np.minimum(x.array, y.array), x.sizes)

    def make_draw(self, x):
        if not HAS_RELAY and tvm.relax.BlockBuilder().normalize(x.expr).ty.shape is None:
            return None  # TVM has lost track of the shape, and a draw would ask for a match_cast.
        self.draws += 1
        u = tr.uniform_like(tr.fold_in(self.key, self.draws), x.expr)[1]
        want = oracle.uniform(oracle.fold_in(KEY, self.draws), x.array.shape, self.dtype)
        return Value(x.expr * u, x.array * want, x.sizes, False)

    def make_reduction(self, x):
        name, axis, keep = self.pick("sum", "mean", "max", "min", "variance", "argmax"), self.axis(x), self.pick(0, 1)
        if (x.array.shape[axis] or name == "sum") and (x.exact or name != "argmax"):
            want = getattr(np, name.removesuffix("iance"))(x.array, axis, keepdims=bool(keep)).astype(self.dtype)
            expr = cast(getattr(op, name)(x.expr, axis, keepdims=bool(keep)), self.dtype)
            return Value(expr, want, without(x.sizes, axis, keep), x.exact and name not in ("mean", "variance"))

    def make_less_a_slice(self, x):
        axis = self.axis(x)
        if x.array.shape[axis]:
            part = op.strided_slice(x.expr, axes=[axis], begin=[0], end=[1], strides=[1])
            return Value(x.expr - part, x.array - x.array.take([0], axis), x.sizes, x.exact)

    def make_slice(self, x):
        axis, start, step = self.axis(x), self.pick(0, 1), self.pick(1, 2)
        if isinstance(end := x.sizes[axis], int) and end > start:
            want = x.array.take(range(start, end, step), axis)
            expr = op.strided_slice(x.expr, axes=[axis], begin=[start], end=[end], strides=[step])
            return Value(expr, want, (*x.sizes[:axis], want.shape[axis], *x.sizes[axis + 1 :]), x.exact)

    def make_softmax(self, x):
        name, axis = self.pick("softmax", "log_softmax"), self.axis(x)
        if x.array.shape[axis]:
            return Value(getattr(nn, name)(x.expr, axis), getattr(special, name)(x.array, axis), x.sizes, False)

    def make_transposition(self, x):
        axes = self.draw(st.permutations(range(x.array.ndim)))
        expr = (op.transpose if HAS_RELAY else op.permute_dims)(x.expr, axes)
        return Value(expr, x.array.transpose(axes), tuple(x.sizes[n] for n in axes), x.exact)

    def make_new_axis(self, x):
        axis = self.axis(x)
        sizes = (*x.sizes[:axis], 1, *x.sizes[axis:])
        return Value(op.expand_dims(x.expr, axis), np.expand_dims(x.array, axis), sizes, x.exact)

    def make_reshape(self, x):
        if x.sizes == x.array.shape and x.array.size:
            want = x.array.reshape(-1, self.pick(*x.sizes))
            return Value(op.reshape(x.expr, want.shape), want, want.shape, x.exact)

    def make_concatenation(self, x):
        if isinstance(x.sizes[axis := self.axis(x)], int):
            y = self.operand((*x.sizes[:axis], self.draw(SIZES), *x.sizes[axis + 1 :]))
            want = np.concatenate([x.array, y.array], axis)
            expr = (op.concatenate if HAS_RELAY else op.concat)([x.expr, y.expr], axis)
            return Value(expr, want, (*x.sizes[:axis], want.shape[axis], *x.sizes[axis + 1 :]), x.exact and y.exact)

    def make_product(self, x):
        if len(x.sizes) == 2 or not HAS_RELAY:
            w = self.operand((self.pick(self.size(), x.sizes[0]), x.sizes[-1]))
            return Value(dense(x.expr, w.expr), x.array @ w.array.T, (*x.sizes[:-1], w.sizes[0]), False)

    def make_batched_product(self, x):
        if len(x.sizes) == 3:
            y = self.operand((x.sizes[0], x.sizes[2], self.size()))
            expr = nn.batch_matmul(x.expr, y.expr, transpose_b=False) if HAS_RELAY else op.matmul(x.expr, y.expr)
            return Value(expr, x.array @ y.array, (*x.sizes[:2], y.sizes[2]), False)

    def make_convolution(self, x):
        taps, stride, dilation, padding = self.pick(1, 2, 3), self.pick(1, 2), self.pick(1, 3), self.pick(0, 1, 4)
        if len(x.sizes) != 3 or x.sizes[1:] != x.array.shape[1:] or x.sizes[2] + 2 * padding <= (taps - 1) * dilation:
            return None
        w = self.operand((self.pick(1, 4, 7), x.sizes[1], taps))
        padded = np.pad(x.array, [(0, 0), (0, 0), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (taps - 1) * dilation + 1, 2)
        want = np.einsum("ncit,oct->noi", windows[:, :, ::stride, ::dilation], w.array)
        return Value(nn.conv1d(x.expr, w.expr, stride, padding, dilation), want, (x.sizes[0], *want.shape[1:]), False)

    def grow(self):
        self.values.append(self.operand([self.size() for _ in range(self.pick(2, 3, 1))]))
        for _ in range(self.draw(st.integers(3, 9))):
            x, name = self.values[-self.pick(1, 1, 1, len(self.values))], self.pick(*STEPS)
            if x.sizes and (made := getattr(self, name)(x)):
                assume(made.array.size <= LARGEST)
                note(f"{name}: {x.sizes} -> {made.sizes}")
                self.values.append(made)


STEPS = ["make_product", *(name for name in vars(Program) if name.startswith("make_"))]


def stock_tvm_runs(mod, arrays):
    try:
        runner((op.vm.compile if HAS_RELAY else tvm.compile)(mod, as_target(None)), mod)(*arrays)
    except Exception:
        return False
    return True


@pytest.mark.slow
@given(st.data())
def test_against_numpy(data):
    program = Program(data.draw)
    program.grow()
    results = program.values[-program.pick(1, 1, 2) :]
    mod = module(lambda *_: [x.expr for x in results], program.key, *(x.expr for x in program.inputs))
    note(str(mod))
    arrays = [KEY, *(x.array for x in program.inputs)]
    try:
        found = built(mod)(*arrays)
    except Exception:
        assume(stock_tvm_runs(mod, arrays))
        raise
    scale = max(np.abs(x.array).max(initial=1) for x in program.values)
    margin = 1e-4 if program.dtype == "float32" else 1e-11
    for got, want in zip(found, results, strict=True):
        np.testing.assert_allclose(got, want.array, rtol=margin, atol=margin * scale, strict=True)
