"""Calls g++ and nvcc."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def shared_library(source, flags, depends_on=""):
    """Compile C++ text and return the library's path, cached by the text, the flags and `depends_on`."""
    key = hashlib.sha256(repr((source, flags, depends_on, _own_inputs())).encode()).hexdigest()[:32]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tvm_random" / "cuda_host"
    library = cache / f"{key}.so"
    if not library.exists():
        cache.mkdir(parents=True, exist_ok=True)
        # Renamed into place, because another test worker may be loading or building the same library.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            output = Path(folder) / "library.so"
            options = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-w", f"-I{HERE}", "-o", str(output)]
            _run(["g++", *options, "-xc++", "-", "-xnone", *flags], source)
            output.replace(library)
    return str(library)


def nvcc_compile(source, arch="sm_80"):
    """Return the cubin for CUDA C, or raise RuntimeError with nvcc's output."""
    with tempfile.TemporaryDirectory() as folder:
        code, cubin = Path(folder) / "kernels.cu", Path(folder) / "kernels.cubin"
        code.write_text(source)
        _run(["nvcc", "--cubin", "-O3", f"-arch={arch}", "-o", str(cubin), str(code)])
        return cubin.read_bytes()


@functools.cache
def _own_inputs():
    return [_run(["g++", "-v"]), *(header.read_text() for header in sorted(HERE.glob("*.h")))]


def _run(command, stdin=""):
    done = subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}")
    return done.stdout
