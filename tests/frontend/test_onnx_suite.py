"""ONNX's node tests, from the installed package: those of one operator in eight, or with --in-depth all."""

import importlib
import pkgutil
import warnings

import numpy as np
import pytest

import suites
import tvm_random as tr
from graphs import HAS_RELAY

onnx = pytest.importorskip("onnx")


def cases(one_in):
    """Importing an operator's module computes its cases. test_onnx_backend has those whose values are random."""
    registry = importlib.import_module("onnx.backend.test.case.node")
    modules = [found.name for found in pkgutil.walk_packages(registry.__path__, f"{registry.__name__}.")]
    before = len(registry._NodeTestCases)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in modules:
            if suites.is_in_share(name, one_in) and not name.endswith(("bernoulli", "dropout")):
                importlib.import_module(name)
    found = registry._NodeTestCases[before:]
    return [case for case in found if not any(node.op_type.startswith("Random") for node in case.model.graph.node)]


def flat(values):
    """A sequence is a tuple, and comes back as its tensors."""
    if isinstance(values, (list, tuple)):
        return [x for value in values for x in flat(value)]
    return [onnx.numpy_helper.to_array(values) if isinstance(values, onnx.TensorProto) else np.asarray(values)]


def outcome(case):
    inputs, outputs = case.data_sets[0]
    names = {node.op_type for node in tr.frontend.onnx.model.nodes(case.model.graph)}
    return suites.outcome(lambda: tr.frontend.from_onnx(case.model), flat(inputs), flat(outputs), names)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_case_is_right_or_refused(request):
    importlib.import_module("tvm_random.frontend.onnx.model")
    found = cases(1 if request.config.getoption("--in-depth") else 8)
    suites.judge({case.name: outcome(case) for case in found}, 0.4 if HAS_RELAY else 0.4)
