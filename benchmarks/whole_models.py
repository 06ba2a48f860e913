"""Times whole models, imported from torch in training mode, beside torch and onnxruntime. It needs Relax."""

import argparse
import os
import tempfile
import time
import warnings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--seconds", type=float, default=1.5, help="for each job")
MODELS, JOBS = ("bert", "resnet", "unet", "distilgpt2", "piper"), ("sentiment", "decoding", "diffusion", "augmentation")
parser.add_argument("--only", nargs="+", choices=[*MODELS, *JOBS])
ARGS = parser.parse_args()
os.environ["TVM_RANDOM_CACHE_MB"] = "0"
# Before any library sizes its thread pool.
os.environ |= dict.fromkeys(("TVM_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(ARGS.threads))
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-ARGS.threads :])

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch
import tvm
from tvm import relax

import model_jobs
import networks
import timing
import tvm_random as tr
from ours import KEY, prepared


def session(model, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = ARGS.threads, 3
    run = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feed = {given.name: array for given, array in zip(run.get_inputs(), arrays, strict=True)}
    return lambda: run.run(None, feed)


def as_onnx(program):
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(program, (), f"{folder}/model.onnx", verbose=False)
        return onnx.load(f"{folder}/model.onnx")


def with_sampler(mod):
    """`main` then takes the logits on to a token."""
    model, builder = mod["main"].without_attr("global_symbol"), relax.BlockBuilder()
    key, *inputs = (relax.Var(parameter.name, parameter.ty) for parameter in model.params)
    with builder.function("main", [key, *inputs]):
        left, right = tr.threefry_split(key)
        logits = builder.emit(builder.add_func(model, "model")(left, *inputs)[0])
        builder.emit_func_output(tr.sample_tokens(right, logits, temperature=0.8)[1])
    return builder.finalize()


def compiled(mod, arrays):
    start = time.perf_counter()
    job = prepared(tr.compile(mod), [KEY, *arrays])
    return job, time.perf_counter() - start


def from_torch(name):
    torch.manual_seed(0)
    model, inputs = getattr(networks, name)()
    arrays, samples = [x.numpy() for x in inputs], name == "distilgpt2"
    program = torch.export.export(model.train(), inputs)
    mod = tr.frontend.from_exported_program(program)

    @torch.no_grad()
    def eager():
        return torch.multinomial((model(*inputs) / 0.8).softmax(-1), 1) if samples else model(*inputs)

    peers = {"torch": eager} if samples else {"torch": eager, "onnxruntime": session(as_onnx(program), arrays)}
    return *compiled(with_sampler(mod) if samples else mod, arrays), peers


def piper_decoder():
    """From 200 frames of the latent to 51,200 samples."""
    path = huggingface_hub.hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    voice, latent = onnx.load(path), np.random.default_rng(0).normal(size=(1, 192, 200)).astype("float32")
    first = next(node for node in voice.graph.node if node.name.startswith("/dec/")).input[0]
    voice.graph.value_info.append(onnx.helper.make_tensor_value_info(first, onnx.TensorProto.FLOAT, latent.shape))
    decoder = onnx.utils.Extractor(voice).extract_model([first], ["output"])
    (job, seconds), peer = compiled(tr.frontend.from_onnx(decoder), [latent]), session(decoder, [latent])
    np.testing.assert_allclose(job().numpy(), peer()[0], atol=1e-4)
    return job, seconds, {"onnxruntime": peer}


def whole_job(name):
    sizes = {"decoding": ("The best way to learn is", 40, 0.8), "diffusion": (10,), "augmentation": (32, 128, 96)}
    ours, theirs = getattr(model_jobs, name)(*sizes.get(name, ()))
    start = time.perf_counter()
    ours(0)
    return lambda: ours(0), time.perf_counter() - start, {"torch": lambda: theirs(0)}


def main():
    warnings.simplefilter("ignore")
    print(f"TVM {tvm.__version__} on {tvm.target.codegen.llvm_get_system_cpu()}, threads: {ARGS.threads}\n")
    print("| model | ours, ms | others, ms | our share of their time | compiling, s |\n|---|---:|---|---|---:|")
    for name in ARGS.only or (*MODELS, *JOBS):
        job, seconds, peers = piper_decoder() if name == "piper" else (whole_job if name in JOBS else from_torch)(name)
        times = timing.best_times({"ours": job, **peers}, ARGS.seconds)
        others = ", ".join(f"{peer} {times[peer] * 1e3:.1f}" for peer in peers)
        shares = ", ".join(f"{times['ours'] / times[peer]:.2f}" for peer in peers)
        print(f"| {name} | {times['ours'] * 1e3:.1f} | {others} | {shares} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
