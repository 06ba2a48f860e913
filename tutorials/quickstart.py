"""Compiles a model whose weights are drawn in the graph, exports it, and runs it in a process without tvm_random."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm

import tvm_random as tr

RELAY = tvm.__version__.startswith("0.19")
WIDTH = 2048


def model(key, x, relu, dense):
    _, weight = tr.normal(tr.threefry_key(7), (WIDTH, WIDTH), scale=WIDTH**-0.5)  # Drawn at run time, never stored.
    return tr.dropout(key, relu(dense(x, weight)), 0.1)


key = tr.key_input()
if RELAY:
    from tvm import relay

    x = relay.var("x", shape=(1, WIDTH))
    mod = tvm.IRModule.from_expr(relay.Function([key, x], model(key, x, relay.nn.relu, relay.nn.dense)))
else:
    from tvm import relax

    x, builder = relax.Var("x", relax.TensorType((1, WIDTH), "float32")), relax.BlockBuilder()
    with builder.function("main", [key, x]):
        builder.emit_func_output(model(key, x, relax.op.nn.relu, relax.op.linear))
    mod = builder.get()

DEPLOYED = """
import sys
sys.modules["tvm_random"] = sys.modules["topi_kernels"] = None  # Importing them would now fail.
import numpy as np, tvm

library, inputs = tvm.runtime.load_module("./model.so"), np.load("inputs.npz")
if tvm.__version__.startswith("0.19"):
    from tvm.contrib.graph_executor import GraphModule

    graph = GraphModule(library["default"](tvm.cpu()))
    key, x = inputs["key"], inputs["x"]

    def main(key, x):
        graph.run(rng=key, x=x)
        return graph.get_output(0), graph.get_output(1)
else:
    from tvm import relax

    main = relax.VirtualMachine(library, tvm.cpu())["main"]
    key, x = tvm.runtime.tensor(inputs["key"]), tvm.runtime.tensor(inputs["x"])

for step in range(3):
    key, y = main(key, x)  # The key that comes back gives the next call a new mask.
    print(f"call {step}: {np.count_nonzero(y.numpy())} units are active, and sum to {y.numpy().sum():.1f}")
"""

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "model.so")
    tr.compile(mod).export_library(str(library))
    print(f"{4 * WIDTH**2 / 1e6:.0f} MB of weights, in a library of {library.stat().st_size / 1e3:.0f} KB", flush=True)
    np.savez(Path(folder, "inputs.npz"), key=tr.key_data(0), x=np.ones((1, WIDTH), "float32"))
    subprocess.run([sys.executable, "-c", DEPLOYED], cwd=folder, check=True)
