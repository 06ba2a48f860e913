"""torch's OpInfo, from the installed package: one operator in sixteen, or with --in-depth all."""

import numpy as np
import pytest
from test_torch import torch

import suites
import tvm_random as tr
from graphs import relax_only

DTYPES = ("float32", "float16", "int64", "bool")
# Their values are random, or not defined.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_", "jiterator")
# torch leaves open the order of equal values, unless it is asked for a stable one.
SORTS, WITH_TIES = ("sort", "argsort"), [("topk", "int64")]


def operators(one_in):
    op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
    defined = (info for info in op_db if not info.name.startswith(UNDEFINED))
    return [info for info in defined if suites.is_in_share(info.full_name, one_in)]


def samples(info, dtype, count=3):
    """The first, the last, and some between."""
    if getattr(torch, dtype) not in info.supported_dtypes("cpu") or (info.name, dtype) in WITH_TIES:
        return []
    torch.manual_seed(0)
    found = list(info.sample_inputs("cpu", getattr(torch, dtype)))
    for sample in found if info.name in SORTS else ():
        sample.kwargs["stable"] = True
    return [found[n] for n in np.unique(np.linspace(0, len(found) - 1, min(count, len(found))).astype(int))]


def exported(info, chosen):
    """One program for all the samples, with its inputs and results. None if torch cannot export it, or it draws."""
    leaves, tree = torch.utils._pytree.tree_flatten([(x.input, x.args, x.kwargs) for x in chosen])

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            given = iter(tensors)
            calls = tree.unflatten([next(given) if torch.is_tensor(x) else x for x in leaves])
            results = [info.op(first, *args, **kwargs) for first, args, kwargs in calls]
            return [x for x in torch.utils._pytree.tree_leaves(results) if torch.is_tensor(x)]

    inputs = [x for x in leaves if torch.is_tensor(x)]
    try:
        arrays, wanted = (
            [x.detach().numpy().copy() for x in xs] for xs in (inputs, Model()(*map(torch.clone, inputs)))
        )
        program = torch.export.export(Model(), tuple(map(torch.clone, inputs)))
    except Exception:
        return None
    return (program, arrays, wanted) if wanted and not tr.frontend.torch.graph.draws_of(program) else None


def widened(x):
    return x.float() if torch.is_tensor(x) and x.dtype == torch.float16 else x


def outcomes(info, chosen):
    """Each sample's. They are tried together first, since importing a program takes much longer than a sample."""
    found = exported(info, chosen.values()) if chosen else None
    result = found and suites.outcome(
        lambda: tr.frontend.from_exported_program(found[0]), *found[1:], ["aten.", "prims.", "torch_nn."]
    )
    if result and result.startswith("wrong") and any(x.dtype == "float16" for x in found[1]):
        # torch rounds after every step of some operators. Its float32 result, rounded once, is as right.
        wide = exported(info, [x.transform(widened) for x in chosen.values()])[2]
        wanted = [x.astype(narrow.dtype) for x, narrow in zip(wide, found[2], strict=True)]
        result = suites.outcome(lambda: tr.frontend.from_exported_program(found[0]), found[1], wanted, [])
    lacking = [node for node in found[0].graph.nodes if f"{node.target} (" in result] if found else []
    if result == "right" or len(chosen) < 2 or (len(lacking) == len(chosen) and "has no converter" in result):
        return dict.fromkeys(chosen, result) if result else {}
    return {name: text for name in chosen for text in outcomes(info, {name: chosen[name]}).values()}


def all_outcomes(info):
    chosen = {f"{info.full_name} {t} {n}": x for t in DTYPES for n, x in enumerate(samples(info, t))}
    return outcomes(info, chosen)


@relax_only
@pytest.mark.filterwarnings("ignore")
def test_each_sample_is_right_or_refused(request):
    pytest.importorskip("tvm_random.frontend.torch.graph")
    found = operators(1 if request.config.getoption("--in-depth") else 16)
    suites.judge({name: text for info in found for name, text in all_outcomes(info).items()}, 0.7)
