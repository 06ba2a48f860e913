"""The other libraries' side of a benchmark. Those that are not installed are left out."""

import ctypes
import functools
import importlib
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import timing


def optional(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


torch, jax, randompack = map(optional, ("torch", "jax", "randompack"))
numpy = np.random.default_rng(0)
if torch:
    torch.set_num_threads(1)


def jitted(fn, *arrays, key=None):
    """`fn(jax.random, key, *arrays)`"""
    arguments = [jax.random.key(0) if key is None else key, *map(jax.numpy.asarray, arrays)]
    function = jax.jit(functools.partial(fn, jax.random))
    return lambda: function(*arguments).block_until_ready()


def libraries(*arrays, NumPy=None, Torch=None, JAX=None, MKL=None):
    """Each is a function of its library's generator or module, and of the arrays in that library's type.

    MKL is the arguments of `mkl`.
    """
    jobs = {"NumPy": functools.partial(NumPy, numpy, *arrays)} if NumPy else {}
    if Torch and torch:
        jobs["torch"] = functools.partial(Torch, torch, *map(torch.from_numpy, arrays))
    if JAX and jax:
        jobs["JAX"] = jitted(JAX, *arrays)
    return jobs | (mkl(*MKL) if MKL else {})


def mkl(routine, methods, parameters, out):
    """A job for each of its generators, with that one's fastest method. The fastest comes first."""
    fills = {
        (f"MKL {name}", method): _mkl_fill(generator, routine, method, parameters, out)
        for name, generator in (_MKL_GENERATORS.items() if _mkl() else ())
        for method in methods
    }
    jobs, times = {}, timing.best_times(fills, 0.02)
    for name, method in sorted(times, key=times.get):
        jobs.setdefault(name, fills[name, method])
    return jobs


_MKL_GENERATORS = {"Philox": 16 << 20, "ARS-5": 15 << 20, "SFMT": 13 << 20, "MT19937": 8 << 20}


@functools.cache
def _mkl():
    """Of the `mkl` package. It keeps its fastest code for Intel's CPUs, so it is told that this is one."""
    with tempfile.TemporaryDirectory() as folder:
        source = b"static int yes(void) { return 1; } void *mkl_serv_get_cpu_true(void) { return yes; }"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", f"{folder}/intel.so"], input=source, check=True)
        ctypes.CDLL(f"{folder}/intel.so", ctypes.RTLD_GLOBAL)
    return next((ctypes.CDLL(path) for path in Path(sys.prefix, "lib").glob("libmkl_rt.so*")), None)


def _mkl_fill(generator, routine, method, parameters, out):
    """Into a buffer that is already there."""
    stream, kind = ctypes.c_void_p(), {"float32": "s", "float64": "d", "int32": "i"}[out.dtype.name]
    real = ctypes.c_float if kind == "s" else ctypes.c_double
    parameters = [real(x) if isinstance(x, float) else x for x in parameters]
    assert _mkl().vslNewStream(ctypes.byref(stream), generator, 1) == 0
    function = getattr(_mkl(), f"v{kind}Rng{routine}")
    job = functools.partial(function, method, stream, out.size, out.ctypes.data_as(ctypes.c_void_p), *parameters)
    assert job() == 0
    return job


def aligned(count, dtype):
    raw = np.zeros(count * np.dtype(dtype).itemsize + 64, "uint8")
    return raw[-raw.ctypes.data % 64 :][: raw.size - 64].view(dtype)


@functools.cache
def _limits():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-mprefer-vector-width=512", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, Path(__file__).with_name("limit.c"), "-o", f"{folder}/limit.so"], check=True)
        return ctypes.CDLL(f"{folder}/limit.so")


def limit(words, bits=64):
    """limit.c, making as many bits as there are in `words` 32-bit words."""
    key, out = np.arange(8, dtype=f"uint{bits}"), aligned(words * 32 // bits, f"uint{bits}")
    function = _limits().threefry4x64 if bits == 64 else _limits().threefry2x32
    arguments = key.ctypes.data_as(ctypes.c_void_p), out.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(out.size)
    return lambda: function(*arguments)


def numpy_gpu_randn(count):
    """The simple stream of torch's GPU noise, as vectorised NumPy."""
    x = [np.zeros(count, "uint64") for _ in range(4)]
    x[2] = np.arange(count, dtype="uint64")
    for r in range(10):
        p, q = x[0] * np.uint64(0xD2511F53), x[2] * np.uint64(0xCD9E8D57)
        k0, k1 = (np.uint64(r * step % 2**32) for step in (0x9E3779B9, 0xBB67AE85))
        x = [q >> 32 ^ x[1] ^ k0, q & 0xFFFFFFFF, p >> 32 ^ x[3] ^ k1, p & 0xFFFFFFFF]
    u, turn = (word.astype("float32") * np.float32(2**-32) + np.float32(2**-33) for word in x[:2])
    return np.sqrt(-2 * np.log(u)) * np.sin(turn * np.float32(2 * np.pi))
