"""What differs between TVM 0.19 (Relay) and current TVM (Relax)."""

import ctypes
import importlib.util
import os
from pathlib import Path
from unittest import mock

import tvm

from .toolchain import HERE, shared_library

RELAY = importlib.util.find_spec("tvm.relay") is not None

DEFINES = [f"-DCUDA_HOST_RELAY={int(RELAY)}"]

SYMBOL_PREFIX = "" if RELAY else "__tvm_ffi_"


def register(name, function):
    (tvm.register_func if RELAY else tvm.register_global_func)(name, function, override=True)


def register_device():
    """Make `tvm.cuda(0)` a device whose memory is the CPU's."""
    if tvm.get_global_func("device_api.cuda", allow_missing=True) is not None:
        raise RuntimeError("TVM has loaded its CUDA runtime, which finds no GPU and cannot be replaced")
    library = _load_extension("device_api.cc")
    library.cuda_host_device_api.restype = ctypes.c_void_p
    register("device_api.cuda", lambda: ctypes.c_void_p(library.cuda_host_device_api()))


def code_generator():
    """Return TVM's own function from a device IRModule and a target to CUDA C."""
    if RELAY:
        _load_extension("relay_codegen.cc")
        return lambda mod, target: tvm.get_global_func("cuda_host.generate")(mod.functions)
    stock = tvm.get_global_func("target.build.cuda")

    def generate(mod, target):
        with mock.patch.dict(os.environ, TVM_COMPILE_FORCE_FALLBACK="1"):
            return stock(mod, target).inspect_source("cuda")

    return generate


def param_dtype(param):
    """The dtype of a kernel parameter, "handle" for a pointer."""
    if RELAY:
        return str(param.dtype)
    return "handle" if isinstance(param.ty, tvm.ir.PointerType) else str(param.ty.dtype)


def launch_tags(function):
    """The names of the launch arguments that follow a kernel's own."""
    return [str(tag) for tag in function.attrs.get(f"{'tir' if RELAY else 'tirx'}.kernel_launch_params", [])]


def _load_extension(name):
    # The headers are inside the package in a wheel, and two levels up in a source checkout.
    root = next(folder for folder in Path(tvm.__file__).parents if (folder / "include" / "tvm").is_dir())
    folders = [root / "include"]
    flags = list(DEFINES)
    if RELAY:
        folders += [root / "3rdparty/dlpack/include", root / "3rdparty/dmlc-core/include"]
        flags += ["-DDMLC_USE_LOGGING_LIBRARY=<tvm/runtime/logging.h>"]
    else:
        from tvm_ffi import libinfo

        folders += [libinfo.find_include_path(), libinfo.find_dlpack_include_path()]
    flags += [f"-I{folder}" for folder in folders]
    # TVM's symbols are left undefined: it has already loaded its libraries globally.
    return ctypes.CDLL(shared_library((HERE / name).read_text(), flags, depends_on=tvm.__version__))
