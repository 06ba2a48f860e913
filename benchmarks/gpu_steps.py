"""What gpu_run.py does on the GPU. It needs NumPy, torch and TVM's runtime, but no compiler."""

import os

os.environ |= {"TVM_USE_RUNTIME_LIB": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

import ctypes
import functools
import hashlib
import importlib.util
import json
from pathlib import Path

import cases
import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

import timing

HERE = Path(__file__).parent
PLAN = json.loads((HERE / "plan.json").read_text())
N, VOCABULARY, REPEATS = PLAN["size"], PLAN["vocabulary"], 10
KEY = np.array([42, 0, 0, 0, 0, 0, 0, 0, 2**63, 0], "uint64")
GOALS = {
    "uniform, philox": ("cuRAND", 0.95),
    "normal, philox": ("cuRAND", 0.95),
    "dropout, philox": ("torch", 1.1),
    "x + sigma * normal, philox": ("torch", 1.8),
    "top-p, 1": ("torch", 5),
    "top-p, 64": ("torch", 5),
}

# Without its compiler TVM neither loads its CUDA runtime nor can compile the source that a module holds.
ctypes.CDLL(str(HERE / "libcudart.so.13"))
ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / "libtvm_runtime_cuda.so"))
GPU = tvm.cuda(0)


@tvm.register_global_func("tvm_callback_cuda_compile", override=True)
def _compiled(source):
    return bytearray((HERE / f"{hashlib.sha256(source.encode()).hexdigest()}.kernel").read_bytes())


@functools.lru_cache(8)
def load(library, graph=True):
    module = tvm.runtime.load_module(str(HERE / library))
    return (VirtualMachine(module, GPU) if graph else module)["main"]


def tensor(array):
    return tvm.runtime.tensor(array, GPU)


def describe():
    return f"{GPU.device_name}, compute capability {GPU.compute_version}, kernels for {PLAN['arch']}"


def check_case(calls):
    """What is wrong with each output."""
    faults = []
    for call in calls:
        inputs = [tensor(np.array(x["values"], x["dtype"]).reshape(x["shape"])) for x in call["inputs"]]
        if call["graph"]:
            outputs = load(call["library"])(*inputs)
        else:
            outputs = [tensor(np.zeros_like(inputs[-1].numpy()))]
            load(call["library"], graph=False)(*inputs, *outputs)
        faults += [cases.mismatch(case, x.numpy(), None) for case, x in zip(call["outputs"], outputs, strict=True)]
    return list(filter(None, faults))


def check_torch_stream(name):
    """Against the real torch on this GPU, over successive calls of small and large sizes."""
    import torch

    if not torch.cuda.is_available():
        return "not checked, as this torch has no GPU"
    gpu, largest = torch.cuda.get_device_properties(0), 0
    geometry = f"{gpu.multi_processor_count} {gpu.max_threads_per_multi_processor}"
    assert f"{geometry} {name}" in PLAN["streams"], f"pack again with --device {geometry}"
    ours, state = load(PLAN["streams"][f"{geometry} {name}"]), tensor(np.array([1234, 0], "uint64"))
    torch.manual_seed(1234)
    for size in (10, 1000, 40_961, 300_007, 9_500_000, 7, 2**26):
        state, got = ours(state, tensor(np.zeros((size, 0), "int8")))
        error = np.abs(got.numpy() - getattr(torch, name)(size, device="cuda").cpu().numpy()).max()
        assert error <= (1e-5 if name == "randn" else 0), f"{size} values differ by up to {error:.2g}"
        largest = max(largest, error)
    return f"differs from torch by at most {largest:.2g}"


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


def jax_jobs(job):
    import jax

    if jax.default_backend() != "gpu":
        return {}
    functions = {
        "uniform": lambda key, x: jax.random.uniform(key, (N,)),
        "normal": lambda key, x: jax.random.normal(key, (N,)),
        "dropout": lambda key, x: jax.numpy.where(jax.random.bernoulli(key, 0.9, (N,)), x / 0.9, 0),
        "x + sigma * normal": lambda key, x: x + 0.1 * jax.random.normal(key, (N,)),
    }
    return {"JAX": functools.partial(jax.jit(functions[job]), jax.random.key(0), jax.numpy.ones(N))}


def _top_p(logits):
    probabilities, order = logits.softmax(-1).sort(descending=True)
    kept = probabilities * (probabilities.cumsum(-1) - probabilities < 0.9)
    return order.gather(-1, (kept / kept.new_empty(kept.shape).exponential_()).argmax(-1, keepdim=True))


def torch_jobs(job, data):
    import torch

    if not torch.cuda.is_available():
        return {}
    x = torch.from_numpy(data).cuda()
    out = torch.empty_like(x)
    jobs = {
        "uniform": out.uniform_,
        "normal": out.normal_,
        "dropout": lambda: torch.nn.functional.dropout(x, 0.1),
        "x + sigma * normal": lambda: torch.add(x, torch.randn_like(x), alpha=0.1),
        "top-p": lambda: _top_p(x),
    }
    found = {"torch": jobs[job], "copy": lambda: out.copy_(x)}
    return found | {"cuRAND": curand(out)[job]} if job in ("uniform", "normal") else found


def peers(job, data):
    """Those that have a GPU. On a CPU, one would outlast the step's time limit."""
    return torch_jobs(job, data) | (jax_jobs(job) if job != "top-p" and importlib.util.find_spec("jax") else {})


def batched(job):
    """Several launches to one wait, so that the wait does not count. torch and cuRAND use TVM's stream."""

    def run():
        for _ in range(REPEATS):
            result = job()
        getattr(result, "block_until_ready", GPU.sync)()

    return run


def time_job(name):
    job, variant = name.split(", ")
    if job == "top-p":
        data = 3 * np.random.default_rng(0).standard_normal((int(variant), VOCABULARY), "float32")
        inputs = [np.tile(KEY, (len(data), 1)), data]
    else:
        data = np.ones(N, "float32")
        inputs = [KEY] if job in ("uniform", "normal") else [KEY, data]
    ours = batched(functools.partial(load(PLAN["jobs"][name]), *map(tensor, inputs)))
    others = {peer: batched(other) for peer, other in peers(job, data).items()}
    row = timing.Row(name, data.size * REPEATS, ours, others, [GOALS[name]] if name in GOALS else [])
    return timing.line(timing.measure(row, 0.2))
