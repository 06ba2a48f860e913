"""Checks every vector file on a GPU, and times our kernels beside torch, JAX and cuRAND. It needs current TVM.

With --pack it only writes an archive that does the same on a machine without TVM's compiler.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm import te

import gpu_jobs
import topi_kernels
import tvm_random as tr
from tvm_random.cli.verify import SHIPPED
from tvm_random.compat import torch_cuda
from tvm_random.compiler import as_target
from tvm_random.hosts import host
from tvm_random.verification import cases
from tvm_random.verification.executor import Executor
from tvm_random.verification.streams import STREAMS, stream_of

HERE = Path(__file__).parent


class Packer(Executor):
    """Runs a case on this CPU, and exports each graph that it takes for the real target."""

    def __init__(self, target, folder):
        super().__init__(None)
        self.target, self.folder, self.libraries, self.calls = target, folder, {}, []

    def export(self, name, make):
        if name not in self.libraries:
            self.libraries[name] = f"{len(self.libraries)}.so"
            make().export_library(str(self.folder / self.libraries[name]))
        return self.libraries[name]

    def record(self, name, make, inputs, result, graph):
        library = self.export((*name, *((x.shape, x.dtype) for x in inputs)), make)
        self.calls.append((library, graph, inputs, result if isinstance(result, tuple) else (result,)))
        return result

    def __call__(self, function, first=None, arrays=None, /, **constants):
        arrays = arrays or {}
        inputs = [*([] if first is None else [first]), *arrays.values()]

        def make():
            given = [host.variable(f"x{n}", x.shape, x.dtype.name) for n, x in enumerate(inputs)]
            leading, named = given[: len(given) - len(arrays)], dict(zip(arrays, given[1:], strict=True))
            results = lambda: host.fields(result := function(*leading, **named, **constants)) or [result]  # noqa: E731
            return tr.compile(host.module(given, results), self.target)

        return self.record(
            (function, repr(constants)), make, inputs, super().__call__(function, first, arrays, **constants), True
        )

    def kernel(self, function, *arrays, **constants):
        def make():
            inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
            built = topi_kernels.prim_func(inputs, function(*inputs, **constants), self.target)
            return tvm.compile(built.with_attr("global_symbol", "main"), self.target)

        return self.record(
            (function, repr(constants)), make, arrays, super().kernel(function, *arrays, **constants), False
        )

    def described(self, case, label):
        """An output that is the case's result is held to the case. Any other is a key, and must equal the CPU's."""
        self.calls = []
        result, state = STREAMS[stream_of(case)][case["op"]](self, **case["args"])
        if fault := cases.mismatch(case, result, state):
            raise SystemExit(f"{label} fails on this CPU: {fault}")

        def plain(x):
            return {"dtype": x.dtype.name, "shape": list(x.shape), "values": x.ravel().tolist()}

        def expected(x):
            if x.size != result.size or not (x is result or np.shares_memory(x, result)):
                return {"expect": plain(x)}
            tolerances = {name: case[name] for name in ("atol", "rtol") if name in case}
            return {"expect": case["expect"] | {"shape": list(x.shape)}, **tolerances}

        calls = [
            {"library": library, "graph": graph, "inputs": [*map(plain, inputs)], "outputs": [*map(expected, outputs)]}
            for library, graph, inputs, outputs in self.calls
        ]
        return {"label": label, "calls": calls}


def pack(folder, target, files, size, devices):
    packer, checks = Packer(target, folder), []
    for path in files:
        for n, case in enumerate(cases.read(path)):
            if case["expect"] != "error":  # Those are refused before any target is involved.
                checks.append(packer.described(case, f"{path.name}: case {n} ({case['op']})"))
    jobs = {
        name: packer.export(name, lambda mod=mod: tr.compile(mod, target))
        for name, mod in gpu_jobs.graphs(size).items()
    }
    streams = {
        f"{device.sm_count} {device.max_threads_per_sm} {draw.__name__}": packer.export(
            (device, draw), lambda device=device, draw=draw: tr.compile(gpu_jobs.torch_stream(draw, device), target)
        )
        for device in devices
        for draw in (torch_cuda.rand, torch_cuda.randn)
    }
    plan = {
        "device": target.kind.name,
        "size": size,
        "checks": [c for c in checks if c["calls"]],
        "jobs": jobs,
        "streams": streams,
    }
    (folder / "plan.json").write_text(json.dumps(plan))
    shutil.copy(HERE / "gpu_run.py", folder / "run.py")
    for helper in (HERE / "timing.py", cases.__file__):
        shutil.copy(helper, folder)


def add_runtime(folder, python):
    """TVM less its compiler, and the packages that it imports, for that version of Python."""
    shutil.copytree(
        Path(tvm.__file__).parent, folder / "tvm", ignore=shutil.ignore_patterns("*compiler.so", "__pycache__")
    )
    ffi = f"apache-tvm-ffi=={importlib.metadata.version('apache-tvm-ffi')}"
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version", python, "--target", folder]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, ffi, "ml_dtypes", "typing_extensions"], check=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=SHIPPED, help="default: the vectors in the package")
    parser.add_argument("--pack", type=Path, metavar="FILE.tar.gz", help="unpack it there, and run `python run.py`")
    parser.add_argument("--arch", help="such as sm_90; llvm tries the command on this CPU (default: this GPU's)")
    parser.add_argument("--python", default="{}.{}".format(*sys.version_info), help="the other machine's version")
    parser.add_argument(
        "--device", nargs=2, type=int, metavar=("SMS", "THREADS"), help="a GPU that torch_cuda does not name"
    )
    parser.add_argument("--size", type=int, default=2**28, help="elements in a timed draw")
    args = parser.parse_args()

    gpu, devices = tvm.cuda(0), set(torch_cuda.DEVICES.values())
    if args.device:
        devices.add(torch_cuda.Device(*args.device))
    if not gpu.exist and not (args.arch == "llvm" or (args.arch and args.pack)):
        parser.error("there is no GPU here. Use --pack with --arch, and take the archive to one.")
    arch = args.arch or f"sm_{gpu.compute_version.replace('.', '')}"
    if gpu.exist:  # Each number of threads that a multiprocessor has had.
        devices |= {torch_cuda.Device(gpu.multi_processor_count, threads) for threads in (1024, 1536, 2048)}
    target = as_target(None if arch == "llvm" else {"kind": "cuda", "arch": arch, "host": "llvm"})

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "tvm-random-gpu")
        folder.mkdir()
        pack(folder, target, args.files, args.size, devices)
        if not args.pack:
            return subprocess.run([sys.executable, folder / "run.py"]).returncode
        add_runtime(folder, args.python)
        archive = shutil.make_archive(str(folder), "gztar", scratch, folder.name)
        print(f"{args.pack}: {os.path.getsize(archive) / 1e6:.1f} MB")
        shutil.move(archive, args.pack)
    return 0


if __name__ == "__main__":
    sys.exit(main())
