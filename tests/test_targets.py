"""Code generation for GPUs, as far as it can be checked without one."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tvm import te

import cuda_host
import oracle
import topi_kernels
import tvm_random as tr
from graphs import module, refused, relax_only, same, var
from tvm_random.compat import cinn, jax, relay, tensorflow, torch_cuda, xla2018
from tvm_random.compiler import as_target
from tvm_random.hosts import host

needs_nvcc = pytest.mark.skipif(not cuda_host.HAS_NVCC, reason="nvcc is not on PATH")


def core(key, x):
    rng = tr.Rng(tr.threefry_split(tr.fold_in(key, 1))[0])
    return [
        rng.normal_like(x) + x,
        rng.dropout(x, 0.1, engine="philox"),
        rng.randint(99, high=7),
        rng.sample_tokens(x, top_k=3, top_p=0.5),
        rng.shuffle(x),
    ]


def everything(key, x):
    rng, seed, state = tr.Rng(tr.split_many(key, 2)), jax.key(1), cinn.state_data(1)
    draws = [rng.uniform(99, dtype, -1, 1) for dtype in ("float16", "bfloat16", "float64")]
    draws += [
        getattr(rng, name)(99) for name in ("bits", "truncated_normal", "gumbel", "laplace", "lognormal", "exponential")
    ]
    draws += [
        rng.bernoulli(99, 0.5),
        rng.beta(99, alpha=0.5, beta=2),
        rng.dirichlet(9, alpha=[1, 2]),
        rng.poisson(99, rate=50),
    ]
    draws += [
        rng.binomial(99, n=99, p=0.4),
        rng.choice(3, 2, False, [1, 2, 3]),
        tr.multinomial(tr.threefry_key(1), x, 9)[1],
    ]
    draws += [jax.normal(seed, 99), jax.permutation(jax.split_tuple(jax.key(2))[0], 99), jax.categorical(jax.key(3), x)]
    draws += [xla2018.stateless_random_normal(99, [1, 2]), tensorflow.stateless_normal(96, [3, 4])]
    draws += [*torch_cuda.randn(torch_cuda.manual_seed(0), 99, device="H100"), *cinn.uniform_int(state, 99, 0, 9)]
    return [*draws, *relay.normal(tr.threefry_key(2), 99), *core(tr.threefry_key(3), x)]


def model(fn):
    return module(fn, tr.key_input(), var("x", (4, 500), "float32"))


@needs_nvcc
def test_nvcc_accepts_every_kind_of_kernel(cuda):
    tr.compile(model(everything), cuda)
    assert cuda_host.sources[-1].count("__launch_bounds__") > 40
    # TVM 0.19 puts this before any float16 kernel, and it clashes with CUDA 12.8 and later. We never call it.
    source = cuda_host.sources[-1].replace("CUDA_UNSUPPORTED_HALF_MATH_UNARY(htanh, tanhf)", "")
    assert cuda_host.nvcc_compile(source, "sm_90")


@pytest.mark.parametrize(("size", "blocks", "threads"), [(10, 1, 16), (2**20, 512, 256), (2**32, 32768, 256)])
def test_the_grid_suits_the_size(cuda, size, blocks, threads):
    _, words = topi_kernels.threefry_generate(
        key := te.placeholder((10,), "uint64"), [size // 2 if size > 10 else size]
    )
    text = topi_kernels.prim_func([key], words, cuda).script()
    assert [int(n) for n in re.findall(r'launch_thread\((?:"\w+\.x"|\w+), (\d+)', text)] == [blocks, threads]


@relax_only
@needs_nvcc
@pytest.mark.slow
def test_instruction_counts():
    pytest.importorskip("nvidia", reason="reading SASS needs nvidia-cuda-nvdisasm")
    command = (
        "import sass, gpu_jobs; g = gpu_jobs.graphs(sass.N); print([vars(sass.counts(g[n], 'sm_90')) for n in {}])"
    )
    names = [f"{draw}, {engine}" for draw in ("split and uniform", "normal") for engine in ("threefry", "philox")]
    printed = subprocess.check_output(
        [sys.executable, "-c", command.format(names)], cwd=Path(__file__).parents[1] / "benchmarks"
    )
    counts = ast.literal_eval(printed.decode())
    assert [(c["local_bytes"], c["launches"]) for c in counts] == [(0, 1)] * 4
    for uniform, normal, most in zip(counts[:2], counts[2:], (52, 22), strict=True):
        assert 10 < uniform["in_all"] <= most
        assert normal["in_all"] <= uniform["in_all"] + 25


@relax_only
@pytest.mark.parametrize(("kind", "marker"), [("opencl", "__kernel void"), ("metal", "kernel void")])
def test_other_back_ends_generate_code(kind, marker):
    compiled = tr.compile(model(core), {"kind": kind, "host": "llvm"})
    source = compiled.mod.imports[0].imports[0].inspect_source()
    assert source.count(marker) >= 5
    assert "ulong" in source


@pytest.mark.parametrize("kind", ["webgpu", "vulkan"])
def test_a_back_end_without_64_bit_integers_says_so(kind):
    with refused(match="lacks 64-bit integers"):
        tr.compile(model(core), kind)


@relax_only
def test_metal_says_that_it_lacks_float64():
    with refused(match="metal lacks float64"):
        tr.compile(model(lambda key, x: tr.poisson(key, 9, rate=3)), {"kind": "metal", "host": "llvm"})


def test_topi_kernels_without_a_graph(target):
    seed = te.placeholder((), "int32")
    _, words = topi_kernels.threefry_generate(topi_kernels.threefry_split(topi_kernels.threefry_key(seed))[1], (300,))
    low = te.compute((300,), lambda i: words[i].astype("uint8"))
    run = host.kernel_runner(topi_kernels.prim_func([seed], low, as_target(target)), as_target(target))
    same(
        run(np.array(9, "int32"), np.zeros(300, "uint8")),
        oracle.words64(oracle.split(oracle.key(9))[1], (300,)).astype("uint8"),
    )
