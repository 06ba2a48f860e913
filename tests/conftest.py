import importlib
import os

os.environ["TOPHUB_LOCATION"] = "NONE"
# Test processes share the cores, so TVM's threads must neither spin nor claim one.
os.environ |= {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "0"}
os.environ["TVM_RANDOM_CACHE_MB"] = "0"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import pytest

from topi_kernels._tvm import LEGACY

# These import, or start, what only that suite installs.
SUITES = dict.fromkeys(
    (
        "test_torch",
        "test_torch_distributions",
        "test_torch_indexing",
        "test_torch_seeds",
        "test_real_models",
        "test_llm_peers",
        "test_cuda",
        "test_cuda_stand_ins",
    ),
    "slow",
)
SUITES["test_other_targets"] = "targets"
# Those in which cuda takes another way through Relay than through Relax. The others have the same kernels on both.
CUDA_ON_RELAY = (
    "test_vectors",
    "test_cuda",
    "test_cuda_stand_ins",
    "test_fusion",
    "test_regions",
    "test_passes",
    "test_loop",
)


@pytest.fixture(scope="session")
def cuda():
    """The cuda target: a GPU if there is one, else a stand-in."""
    return importlib.import_module("cuda_host" if LEGACY else "cuda_driver").target()


@pytest.fixture(params=["llvm", pytest.param("cuda", marks=pytest.mark.slow)])
def target(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else None


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["quick", "slow", "targets", "all"], default="quick")
    parser.addoption(
        "--in-depth", action="store_true", help="every vector on every target, and the mathematics on Relay"
    )


def pytest_ignore_collect(collection_path, config):
    suite, needed = config.getoption("--suite"), SUITES.get(collection_path.stem)
    return (needed and (suite not in ("all", needed) or (LEGACY and needed == "targets"))) or None


def pytest_collection_modifyitems(config, items):
    """Leaves out, rather than skips, what is not for this host or suite. So a skip means that something is missing."""

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        on_cuda = "cuda" in item.fixturenames or parameters.get("target") == "cuda"
        slow = "slow" in marks or on_cuda or (LEGACY and "slow_on_relay" in marks)
        deep = "mathematics" in marks or (on_cuda and item.path.stem not in CUDA_ON_RELAY)
        shallow = LEGACY and deep and not config.getoption("--in-depth")
        in_suite = config.getoption("--suite") in ("all", SUITES.get(item.path.stem, "slow" if slow else "quick"))
        return in_suite and not shallow and ("relax_only" if LEGACY else "relay_only") not in marks

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
