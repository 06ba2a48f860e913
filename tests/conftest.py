import os

os.environ["TOPHUB_LOCATION"] = "NONE"
# Test processes share the cores, so TVM's threads must neither spin nor claim one.
os.environ |= {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "0"}
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import shutil

import pytest

import cuda_host


@pytest.fixture(scope="session")
def cuda():
    """The cuda target: a GPU if there is one, else its generated source run on this CPU."""
    if not shutil.which("g++"):
        pytest.skip("running CUDA source on the host needs g++")
    return cuda_host.target()


@pytest.fixture(params=["llvm", "cuda"])
def target(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else None


def pytest_addoption(parser):
    parser.addoption("--all-vectors", action="store_true", help="on Relay too, run every vector on cuda")
