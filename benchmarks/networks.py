"""Whole models in torch, in training mode. Each function gives a model and its inputs."""

import torch
import transformers
from torch import nn
from torch.nn import functional as F


class _Bert(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 1024}
        self.bert = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, tokens):
        return self.bert(tokens).last_hidden_state


def bert():
    return _Bert(), (torch.randint(30000, (1, 128)),)


class _ResidualBlock(nn.Module):
    """Its norms are frozen, as in fine-tuning."""

    def __init__(self, channels):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        self.register_buffer("mean", torch.randn(channels) / 9)
        self.register_buffer("variance", torch.rand(channels) + 0.5)
        self.scale, self.shift = nn.Parameter(torch.rand(channels)), nn.Parameter(torch.randn(channels) / 9)

    def _normed(self, x):
        return F.batch_norm(x, self.mean, self.variance, self.scale, self.shift)

    def forward(self, x):
        y = self._normed(self.convolutions[1](self._normed(self.convolutions[0](x)).relu()))
        kept = torch.empty(len(x), 1, 1, 1).bernoulli_(0.8) / 0.8 if self.training else 1
        return (x + y * kept).relu()


def resnet():
    return nn.Sequential(*(_ResidualBlock(32) for _ in range(4))), (torch.randn(4, 32, 32, 32),)


class _UNetBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))
        layers = nn.GroupNorm(8, outputs), nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.second, self.time, self.skip = (
            nn.Sequential(*layers),
            nn.Linear(64, outputs),
            nn.Conv2d(inputs, outputs, 1),
        )

    def forward(self, x, time):
        return self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class _DiffusionStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 3, 3, padding=1)
        self.down, self.up = nn.Conv2d(32, 64, 3, 2, 1), nn.ConvTranspose2d(64, 32, 4, 2, 1)
        self.blocks = nn.ModuleList(_UNetBlock(*sizes) for sizes in ((32, 32), (64, 64), (64, 32)))

    def forward(self, x, time):
        fine = self.blocks[0](self.stem(x), time)
        coarse = self.blocks[1](self.down(fine), time)
        noise = self.head(self.blocks[2](torch.cat([fine, self.up(coarse)], 1), time))
        return (x - 0.1 * noise) * 1.01 + (0.1 * torch.randn_like(x) if self.training else 0)


def unet():
    return _DiffusionStep(), (torch.randn(2, 3, 32, 32), torch.randn(2, 64))


class _DecodingStep(nn.Module):
    """The logits that follow one token, given the keys and values of those before it."""

    def __init__(self, config):
        super().__init__()
        self.gpt = transformers.GPT2Model(config)

    def forward(self, token, cache):
        gpt, heads = self.gpt, cache.shape[2]
        x = gpt.drop(gpt.wte(token) + gpt.wpe.weight[cache.shape[3]])
        for block, (keys, values) in zip(gpt.h, cache, strict=True):
            q, k, v = block.attn.c_attn(block.ln_1(x)).reshape(3, heads, 1, -1)
            mixed = F.scaled_dot_product_attention(q, torch.cat([keys, k], 1), torch.cat([values, v], 1))
            x = x + block.attn.resid_dropout(block.attn.c_proj(mixed.reshape(1, -1)))
            x = x + block.mlp(block.ln_2(x))
        return F.linear(gpt.ln_f(x), gpt.wte.weight)


def distilgpt2():
    """With random weights, and 63 tokens in the cache."""
    return _DecodingStep(transformers.GPT2Config(n_layer=6)), (torch.tensor([464]), torch.randn(6, 2, 12, 63, 64))
