"""Four whole jobs with torch models, as a user would write them. Each gives our function and torch's, of a seed."""

import diffusers
import numpy as np
import torch
import transformers
from torch.nn import functional as F
from transformers.integrations.executorch import convert_and_export_with_cache

import tvm_random as tr
from tvm_random.compat import torch_cpu


class Sentiment(torch.nn.Module):
    def __init__(self):
        super().__init__()
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name).train()

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask).logits

    def inputs(self, *texts):
        encoded = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        return encoded["input_ids"], encoded["attention_mask"]

    def exported(self):
        sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
        return torch.export.export(self, self.inputs("A fine film.", "Dull."), dynamic_shapes=(sizes, sizes))


def sentiment():
    """One sample of Monte Carlo dropout for 8 reviews, by a model that takes any batch and length."""
    model = Sentiment()
    run = tr.jit(tr.frontend.from_exported_program(model.exported()))
    inputs = model.inputs(*["A moving and well made film, though it is loud and much too long for its story."] * 8)

    @torch.no_grad()
    def theirs(seed):
        torch.manual_seed(seed)
        return model(*inputs).numpy()

    return lambda seed: run(tr.key_data(seed), *inputs)[0], theirs


def decoding(prompt, length, temperature):
    """distilgpt2 continues the prompt until it has `length` tokens, or ends the text."""
    name = "distilbert/distilgpt2"
    given = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt").input_ids
    config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": length}
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(name, generation_config=config).eval()
    program, end, count = convert_and_export_with_cache(model), model.config.eos_token_id, given.shape[1]
    mod = tr.frontend.from_exported_program(program, return_state=True)
    changed = program.run_decompositions().graph_signature.buffers_to_mutate.values()
    empty = tuple(buffer.numpy() for name, buffer in program.named_buffers() if name in changed)

    @tr.jit
    def generate(key, tokens, cache):
        def step(key, i, state):
            tokens, _, cache = state
            key, logits, *cache = tr.call(mod, key, tokens[i].reshape(1, 1), i.reshape(1), *cache)
            token = tr.sample_tokens(key, logits[:, -1], temperature)[1][0]
            is_new = i + 1 >= count
            return np.where((np.arange(length) == i + 1) & is_new, token, tokens), is_new & (token == end), tuple(cache)

        _, (tokens, *_), steps = tr.while_loop(
            key, lambda state: ~state[1], step, (tokens, np.False_, cache), length - 1
        )
        return tokens, steps

    def ours(seed):
        tokens, steps = generate(tr.key_data(seed), np.pad(given[0], (0, length - count)), empty)
        return tokens[: steps + 1]

    def theirs(seed):
        torch.manual_seed(seed)
        sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}
        return model.generate(given, max_length=length, cache_implementation="dynamic", pad_token_id=end, **sampling)[
            0
        ].numpy()

    return ours, theirs


def diffusion(steps, size=32):
    """DDPM, with a small UNet of random weights."""
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    unet = diffusers.UNet2DModel(size, block_out_channels=(32, 64), layers_per_block=1, **blocks).eval()
    pipeline, shape = diffusers.DDPMPipeline(unet, scheduler := diffusers.DDPMScheduler()), (1, 3, size, size)
    pipeline.set_progress_bar_config(disable=True)
    scheduler.set_timesteps(steps)
    times = scheduler.timesteps.numpy()
    signal = np.append(scheduler.alphas_cumprod.numpy()[times], np.float32(1))
    program = torch.export.export(unet, (torch.zeros(shape), torch.tensor(0)), {"return_dict": False})
    mod = tr.frontend.from_exported_program(program)

    @tr.jit
    def sample(key, generator):
        def step(key, i, state):
            generator, x = state
            now, then = tr.asarray(signal)[i], tr.asarray(signal)[i + 1]
            [noise] = tr.call(mod, key, x, tr.asarray(times)[i])
            clean, beta = ((x - np.sqrt(1 - now) * noise) / np.sqrt(now)).clip(-1, 1), 1 - now / then
            mean = (np.sqrt(then) * beta * clean + np.sqrt(now / then) * (1 - then) * x) / (1 - now)
            generator, z = torch_cpu.randn(generator, shape)
            return generator, mean + np.sqrt((1 - then) / (1 - now) * beta) * z

        _, (_, x) = tr.loop(key, steps, step, tuple(torch_cpu.randn(generator, shape)))
        return (x / 2 + 0.5).clip(0, 1).transpose(0, 2, 3, 1)

    def theirs(seed):
        return pipeline(
            generator=torch.Generator().manual_seed(seed), num_inference_steps=steps, output_type="np"
        ).images

    return lambda seed: sample(tr.key_data(0), torch_cpu.state_data(seed)), theirs


class Augment(torch.nn.Module):
    """A random affine warp, a resize, a flip and cutout."""

    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        batch, size = len(x), self.size
        angle, zoom, shift = torch.rand(batch) - 0.5, 0.8 + 0.4 * torch.rand(batch), 0.2 * torch.rand(2, batch) - 0.1
        cos, sin = zoom * angle.cos(), zoom * angle.sin()
        matrix = torch.stack([cos, -sin, shift[0], sin, cos, shift[1]], 1).reshape(batch, 2, 3)
        x = F.grid_sample(x, F.affine_grid(matrix, x.shape, align_corners=False), align_corners=False)
        x = F.interpolate(x, (size, size), mode="bilinear")
        x = torch.where(torch.rand(batch, 1, 1, 1) < 0.5, x.flip(-1), x)
        near = (torch.arange(size) - torch.randint(size, (2, batch, 1, 1))).abs() < size // 4
        return x.masked_fill(near[0][..., None] & near[1][:, :, None], 0)


def augmentation(batch, old, new):
    model, x = Augment(new), torch.rand(batch, 3, old, old, generator=torch.Generator().manual_seed(0))
    run = tr.jit(tr.frontend.from_exported_program(torch.export.export(model, (x,)), torch_cpu=True))

    def theirs(seed):
        torch.manual_seed(seed)
        return model(x).numpy()

    return lambda seed: run(torch_cpu.state_data(seed), x.numpy())[0], theirs
