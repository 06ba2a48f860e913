import importlib
import os
import time
import zlib
from collections import Counter

os.environ["TOPHUB_LOCATION"] = "NONE"
# Test processes share the cores, so TVM's threads must neither spin nor claim one.
os.environ |= {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "0"}
os.environ["TVM_RANDOM_CACHE_MB"] = "0"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import pytest
from hypothesis import HealthCheck, Phase, settings

from suites import is_in_share
from topi_kernels._tvm import HAS_RELAY
from tvm_random.core import this_cpu

# Each example compiles a module, so there is no time to shrink one that fails.
settings.register_profile(
    "default",
    max_examples=12 if HAS_RELAY else 20,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=HealthCheck,
)
settings.register_profile("long", settings.get_profile("default"), max_examples=1000)

# These import, or start, what only that suite installs.
SUITES = dict.fromkeys(
    (
        "test_torch",
        "test_torch_distributions",
        "test_torch_indexing",
        "test_torch_seeds",
        "test_torch_state",
        "test_torch_suite",
        "test_torch_jobs",
        "test_compare",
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
    "test_scan",
    "test_accuracy",
)
STARTED = time.monotonic()


@pytest.fixture(scope="session")
def cuda():
    """The cuda target: a GPU if there is one, else a stand-in."""
    return importlib.import_module("cuda_host" if HAS_RELAY else "cuda_driver").target()


@pytest.fixture(params=["llvm", pytest.param("cuda", marks=pytest.mark.slow)])
def target(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else None


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["quick", "slow", "targets", "all"], default="quick")
    parser.addoption(
        "--in-depth", action="store_true", help="also the tests that Relay or a stand-in would only repeat"
    )
    parser.addoption(
        "--minutes", type=float, help="after this long, skip what is left, except the vectors and the manual"
    )
    parser.addoption("--cpu", help="compile for this older CPU, such as haswell (AVX2) or x86-64 (SSE2)")


def pytest_configure(config):
    if cpu := config.getoption("--cpu"):
        this_cpu.description = lambda: {"kind": "llvm", "mcpu": cpu}


def pytest_ignore_collect(collection_path, config):
    needed = SUITES.get(collection_path.stem)
    return (needed and config.getoption("--suite") not in ("all", needed)) or None


def is_on_cuda(item):
    return "cuda" in item.fixturenames or (
        getattr(item, "callspec", None) and item.callspec.params.get("target") == "cuda"
    )


def suite_of(item):
    marks = {mark.name for mark in item.iter_markers()}
    is_slow = "slow" in marks or is_on_cuda(item) or (HAS_RELAY and "slow_on_relay" in marks)
    return SUITES.get(item.path.stem, "slow" if is_slow else "quick")


def why_left_out(item, cases):
    """None, or why only --in-depth runs it. `cases` is how many its function has in this suite."""
    if HAS_RELAY and (
        item.get_closest_marker("mathematics") or (is_on_cuda(item) and item.path.stem not in CUDA_ON_RELAY)
    ):
        return "both hosts share this kernel, and Relax checks it"
    is_repeat = (is_on_cuda(item) and item.path.stem not in SUITES) or (
        HAS_RELAY and item.get_closest_marker("halved_on_relay")
    )
    if is_repeat and cases > 6 and item.path.stem != "test_vectors" and is_in_share(item.name, 2) != HAS_RELAY:
        return "Relax on the CPU runs every case, and this target or host half of them"
    return None


def pytest_collection_modifyitems(config, items):
    """Every test is in one suite, where it either runs or is skipped with its reason."""
    others = {item for item in items if config.getoption("--suite") not in ("all", suite_of(item))}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]
    cases = Counter(item.function for item in items)
    for item in () if config.getoption("--in-depth") else items:
        if reason := why_left_out(item, cases[item.function]):
            item.add_marker(pytest.mark.skip(reason=f"{reason}; see --in-depth"))
    if config.getoption("--minutes") is not None:
        sort_by_priority(items)


def always_runs(item):
    return item.path.stem in ("test_vectors", "test_docs", "test_released_graphs") and not is_on_cuda(item)


def sort_by_priority(items):
    """Each test's first case goes before any second one. Each group is mixed, so that no file is always last."""
    firsts = {item.function: item for item in reversed(items) if not item.get_closest_marker("skip")}
    items.sort(
        key=lambda item: (
            not always_runs(item),
            item is not firsts.get(item.function),
            zlib.crc32(item.nodeid.encode()),
        )
    )


def pytest_runtest_setup(item):
    minutes = item.config.getoption("--minutes")
    if minutes is not None and time.monotonic() - STARTED > 60 * minutes and not always_runs(item):
        pytest.skip("this machine ran out of --minutes")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """CI installs everything, so there a test may skip by its mark, but not for want of a package."""
    report = yield
    if report.skipped and call.when == "call" and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome = "failed"
    return report
