"""The half of gpu.py that runs beside the exported libraries, as run.py. It needs NumPy, torch and TVM's runtime."""

import os

os.environ |= {"TVM_USE_RUNTIME_LIB": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

import ctypes
import functools
import importlib.util
import json
import sys
from pathlib import Path

import cases
import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import torch
import tvm
from tvm.runtime.vm import VirtualMachine

import timing

HERE = Path(__file__).parent
PLAN = json.loads((HERE / "plan.json").read_text())
ON_GPU, N, REPEATS = PLAN["device"] == "cuda", PLAN["size"], 10
DEVICE, TORCH_DEVICE = (tvm.cuda(0), "cuda") if ON_GPU else (tvm.cpu(), "cpu")


def load(library, graph=True):
    module = tvm.runtime.load_module(str(HERE / library))
    return (VirtualMachine(module, DEVICE) if graph else module)["main"]


def tensor(array):
    return tvm.runtime.tensor(array, DEVICE)


def check_vectors():
    cached, failed = functools.lru_cache(8)(load), 0
    for check in PLAN["checks"]:
        faults = []
        for call in check["calls"]:
            inputs = [tensor(np.array(x["values"], x["dtype"]).reshape(x["shape"])) for x in call["inputs"]]
            if call["graph"]:
                outputs = cached(call["library"])(*inputs)
            else:
                outputs = [tensor(np.zeros_like(inputs[-1].numpy()))]
                cached(call["library"], graph=False)(*inputs, *outputs)
            faults += [cases.mismatch(case, x.numpy(), None) for case, x in zip(call["outputs"], outputs, strict=True)]
        if any(faults):
            failed += 1
            print(f"{check['label']}: {next(filter(None, faults))}")
    print(f"vectors: {len(PLAN['checks']) - failed} passed, {failed} failed")
    return failed


def check_torch_stream():
    """Against the real torch on this GPU, over successive calls of small and large sizes."""
    gpu, failed = torch.cuda.get_device_properties(0), 0
    geometry = f"{gpu.multi_processor_count} {gpu.max_threads_per_multi_processor}"
    if f"{geometry} rand" not in PLAN["streams"]:
        print(f"compat.torch_cuda: not checked. Pack again with --device {geometry}")
        return 1
    for name, tolerance in (("rand", 0), ("randn", 1e-5)):
        ours, state = load(PLAN["streams"][f"{geometry} {name}"]), tensor(np.array([1234, 0], "uint64"))
        torch.manual_seed(1234)
        for size in (10, 1000, 40_961, 300_007, 9_500_000, 7, 2**26):
            state, got = ours(state, tensor(np.zeros((size, 0), "int8")))
            error = np.abs(got.numpy() - getattr(torch, name)(size, device="cuda").cpu().numpy()).max()
            failed += not error <= tolerance
            print(f"torch.{name}({size}): largest difference {error:.2g}{'' if error <= tolerance else ' FAILED'}")
    return failed


def batched(job):
    """Several launches to one wait, so that the wait does not count."""

    def run():
        for _ in range(REPEATS):
            result = job()
        if hasattr(result, "block_until_ready"):
            result.block_until_ready()
        if ON_GPU:
            torch.cuda.synchronize()

    return run


def curand(out):
    """torch has loaded the library. 161 is its Philox-4x32-10."""
    path = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcurand" in line)
    library, generator = ctypes.CDLL(path), ctypes.c_void_p()

    def call(name, *arguments):
        assert getattr(library, name)(*arguments) == 0, name

    call("curandCreateGenerator", ctypes.byref(generator), 161)
    where = generator, ctypes.c_void_p(out.data_ptr()), ctypes.c_size_t(N)
    return {
        "uniform": lambda: call("curandGenerateUniform", *where),
        "normal": lambda: call("curandGenerateNormal", *where, ctypes.c_float(0), ctypes.c_float(1)),
    }


def jax_jobs():
    import jax

    if (jax.default_backend() == "gpu") != ON_GPU:
        return {}
    functions = {
        "uniform": lambda key, x: jax.random.uniform(key, (N,)),
        "normal": lambda key, x: jax.random.normal(key, (N,)),
        "dropout": lambda key, x: jax.numpy.where(jax.random.bernoulli(key, 0.9, (N,)), x / 0.9, 0),
        "x + sigma * normal": lambda key, x: x + 0.1 * jax.random.normal(key, (N,)),
    }
    arguments = jax.random.key(0), jax.numpy.ones(N, "float32")
    return {name: functools.partial(jax.jit(function), *arguments) for name, function in functions.items()}


def time_kernels():
    x, out = torch.ones(N, device=TORCH_DEVICE), torch.empty(N, device=TORCH_DEVICE)
    peers = {
        "torch": {
            "uniform": out.uniform_,
            "normal": out.normal_,
            "dropout": lambda: torch.nn.functional.dropout(x, 0.1),
            "x + sigma * normal": lambda: x + 0.1 * torch.randn_like(x),
        },
        "cuRAND": curand(out) if ON_GPU else {},
        "JAX": jax_jobs() if importlib.util.find_spec("jax") else {},
    }
    goals = {
        "uniform": ("cuRAND", 0.95),
        "normal": ("cuRAND", 0.95),
        "dropout": ("torch", 1.1),
        "x + sigma * normal": ("torch", 1.8),
    }
    key, ones = tensor(np.array([42, 0, 0, 0, 0, 0, 0, 0, 2**63, 0], "uint64")), tensor(np.ones(N, "float32"))
    print(timing.HEADER)
    for job, goal in goals.items():
        others = {"copy": lambda: out.copy_(x)} | {peer: jobs[job] for peer, jobs in peers.items() if job in jobs}
        for engine in ("philox", "threefry"):
            ours = functools.partial(load(PLAN["jobs"][f"{job}, {engine}"]), key, *[ones] * (goal[0] == "torch"))
            timed = {name: batched(other) for name, other in others.items()}
            row = timing.Row(f"{job}, {engine}", N * REPEATS, batched(ours), timed, [goal] * (engine == "philox"))
            print(timing.line(timing.measure(row, 0.3)), flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(0) if ON_GPU else "A trial on the CPU, without cuRAND or torch's GPU stream.")
    failures = check_vectors() + (check_torch_stream() if ON_GPU else 0)
    time_kernels()
    sys.exit(bool(failures))
