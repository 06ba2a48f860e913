import os

os.environ["TOPHUB_LOCATION"] = "NONE"
# Test processes share the cores, so TVM's threads must neither spin nor claim one.
os.environ |= {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "0"}
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import pytest

import cuda_host
from topi_kernels._tvm import LEGACY

# These import, or start, what only the slow suite installs.
SLOW_FILES = ("test_torch", "test_real_models", "test_cuda_host")


@pytest.fixture(scope="session")
def cuda():
    """The cuda target: a GPU if there is one, else its generated source run on this CPU."""
    return cuda_host.target()


@pytest.fixture(params=["llvm", pytest.param("cuda", marks=pytest.mark.slow)])
def target(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else None


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["quick", "slow", "all"], default="quick")
    parser.addoption("--in-depth", action="store_true", help="on Relay too: the mathematics, and every vector on cuda")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--suite") == "quick" and collection_path.stem in SLOW_FILES) or None


def pytest_collection_modifyitems(config, items):
    """Leaves out, rather than skips, what is not for this host or suite. So a skip means that something is missing."""

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        slow = "slow" in marks or "cuda" in item.fixturenames or item.path.stem in SLOW_FILES
        shallow = LEGACY and "mathematics" in marks and not config.getoption("--in-depth")
        in_suite = config.getoption("--suite") in ("all", "slow" if slow else "quick")
        return in_suite and not shallow and ("relax_only" if LEGACY else "relay_only") not in marks

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
