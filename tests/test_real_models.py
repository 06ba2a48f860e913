"""Models that were not written for these tests: torch exports by both routes, and a published voice."""

import numpy as np
import pytest

import oracle
import tvm_random as tr
from graphs import KEY, built, relax_only

onnx = pytest.importorskip("onnx")


def by_route(route, model, x, folder):
    import torch

    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    if route == "export":
        return built(tr.frontend.from_exported_program(program))
    torch.onnx.export(program, (), folder / "model.onnx", verbose=False)
    return built(tr.frontend.from_onnx(folder / "model.onnx"))


@relax_only
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Exporting a model while it is in training mode")
@pytest.mark.parametrize("route", ["export", "onnx"])
class TestTorchModels:
    """torch computes the expected values, from the oracle's noise."""

    def test_a_vae(self, route, tmp_path):
        torch = pytest.importorskip("torch")

        class Vae(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.encode, self.decode = torch.nn.Linear(16, 8), torch.nn.Linear(4, 16)

            def forward(self, x, noise=None):
                code = self.encode(x)
                mean, scale = code[:, :4], code[:, 4:].exp()
                return self.decode(mean + scale * (torch.randn_like(mean) if noise is None else noise)).sigmoid()

        torch.manual_seed(0)
        model = Vae().eval()
        run = by_route(route, model, torch.rand(3, 16), tmp_path)
        for batch in (2, 37):
            x, noise = torch.rand(batch, 16), oracle.normal(oracle.fold_in(KEY, 0), (batch, 4))
            want = model(x, torch.from_numpy(noise).float()).detach()
            np.testing.assert_allclose(run(KEY, x.numpy())[0], want, atol=1e-5)

    def test_a_monte_carlo_dropout_classifier(self, route, tmp_path):
        torch = pytest.importorskip("torch")
        nn = torch.nn
        torch.manual_seed(0)
        first, second, last = nn.Linear(2, 32), nn.Linear(32, 32), nn.Linear(32, 3)
        model = nn.Sequential(first, nn.ReLU(), nn.Dropout(0.25), second, nn.ReLU(), nn.Dropout(0.5), last)
        run = by_route(route, model, torch.rand(3, 2), tmp_path)
        want = x = torch.rand(20, 2)
        for number, (layer, rate) in enumerate([(first, 0.25), (second, 0.5)]):
            hidden = layer(want).relu().detach().numpy()
            want = torch.from_numpy(oracle.dropout(oracle.fold_in(KEY, number), hidden, rate))
        np.testing.assert_allclose(run(KEY, x.numpy())[0], last(want).detach(), atol=1e-5)


def session(model):
    runtime = pytest.importorskip("onnxruntime")
    return runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def inputs_from(voice, noise):
    """The values, other than constants, that the nodes from `noise` on take from those before it."""
    producers = {name: node for node in voice.graph.node for name in node.output}
    weights = {tensor.name for tensor in voice.graph.initializer}
    noisy, needed = set(noise.output), dict.fromkeys(noise.input)
    for node in voice.graph.node:
        if noisy & set(node.input):
            noisy |= set(node.output)
            needed |= dict.fromkeys(node.input)
    return [name for name in needed if name and name not in noisy | weights and producers[name].op_type != "Constant"]


@pytest.mark.download
@pytest.mark.filterwarnings("ignore:Renaming name")
def test_piper_from_its_second_noise_node_to_the_audio():
    hub = pytest.importorskip("huggingface_hub")
    voice = onnx.load(
        hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    )
    _, noise = (node for node in voice.graph.node if node.op_type == "RandomNormalLike")
    names = inputs_from(voice, noise)

    # The first part runs in onnxruntime, on the phonemes of "hello world", and gives the second its inputs.
    voice.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    phonemes = np.array(
        [[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 24, 0, 17, 0, 2]]
    )
    request = {"input": phonemes, "input_lengths": [phonemes.size], "scales": np.array([0.667, 1, 0], "float32")}
    feed = dict(zip(names, session(voice).run(names, request), strict=True))
    del voice.graph.output[1:]

    def declared(name, array):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    def second_part(inputs):
        del voice.graph.value_info[:]
        voice.graph.value_info.extend(declared(*item) for item in inputs.items())
        return onnx.utils.Extractor(voice).extract_model(list(inputs), ["output"])

    run = built(tr.frontend.from_onnx(second_part(feed)))
    [audio] = run(KEY, *feed.values())
    same_noise = oracle.normal(oracle.fold_in(KEY, 0), feed[noise.input[0]].shape).astype("float32")
    fed = {**feed, noise.output[0]: same_noise}
    [want] = session(second_part(fed)).run(None, fed)

    assert audio.shape == want.shape and abs(want).max() > 0.1
    print(f"{audio.size} samples, peak {abs(want).max():.2f}, largest error {abs(audio - want).max():.1e}")
    np.testing.assert_allclose(audio, want, atol=1e-4)
    assert abs(run(tr.key_data(1), *feed.values())[0] - want).max() > 0.05
