"""ONNX's node tests, from the installed package: a few cases of one operator in eight, or with --in-depth all."""

import copy
import importlib
import pkgutil
import warnings
from functools import partial

import numpy as np
import pytest

import suites
import tvm_random as tr

onnx = pytest.importorskip("onnx")
nodes = pytest.importorskip("tvm_random.frontend.onnx.model").nodes


def cases(one_in):
    """Importing an operator's module computes its cases. test_onnx_backend has those whose values are random."""
    registry = importlib.import_module("onnx.backend.test.case.node")
    modules = [found.name for found in pkgutil.walk_packages(registry.__path__, f"{registry.__name__}.")]
    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in modules:
            if suites.is_in_share(name, one_in) and not name.endswith(("bernoulli", "dropout")):
                before = len(registry._NodeTestCases)
                importlib.import_module(name)
                own = registry._NodeTestCases[before:]
                found += own if one_in == 1 else own[:: len(own) // 5 + 1]
    found = [case for case in found if not any(node.op_type.startswith("Random") for node in case.model.graph.node)]
    return [case for case in found if all(x is not None for x in case.data_sets[0][0])]  # None cannot be passed.


def flat(values):
    """A sequence is a tuple, and comes back as its tensors."""
    if isinstance(values, (list, tuple)):
        return [x for value in values for x in flat(value)]
    return [onnx.numpy_helper.to_array(values) if isinstance(values, onnx.TensorProto) else np.asarray(values)]


def with_constants(model, inputs):
    """The cases take every setting as an input, where an exporter writes a constant. None if it has no such input."""
    settings = [n for n, x in enumerate(inputs) if n and isinstance(x, (np.ndarray, np.generic)) and x.size <= 8]
    if not settings or len(model.graph.node) > 1:
        return None
    model = copy.deepcopy(model)
    for n in reversed(settings):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(inputs[n]), model.graph.input[n].name))
        del model.graph.input[n]
    return model, [x for n, x in enumerate(inputs) if n not in settings]


def outcomes(case):
    inputs, outputs = case.data_sets[0]
    names = {node.op_type for node in nodes(case.model.graph)}
    forms = {case.name: (case.model, inputs), f"{case.name} with constants": with_constants(case.model, inputs)}
    return {
        name: suites.outcome(partial(tr.frontend.from_onnx, form[0]), flat(form[1]), flat(outputs), names, case.rtol)
        for name, form in forms.items()
        if form
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_case_is_right_or_refused(request):
    found = cases(1 if request.config.getoption("--in-depth") else 8)
    suites.judge({name: text for case in found for name, text in outcomes(case).items()}, 0.4)
