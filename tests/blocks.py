"""Small real modules to optimise, each with its inputs."""

import types

import torch
from torch import nn


def llama_block(width=32, tokens=5, device="cpu", dtype=torch.float32):
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer

    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 3 // 2,
        num_attention_heads=4,
        num_key_value_heads=2,
        attn_implementation="sdpa",
    )
    torch.manual_seed(0)
    angles = torch.randn(1, tokens, width // 4).to(device, dtype)
    inputs = {
        "hidden_states": torch.randn(2, tokens, width).to(device, dtype),
        "position_embeddings": (angles.cos(), angles.sin()),
    }
    return LlamaDecoderLayer(config, 0).to(device, dtype), inputs


def resnet_block(width=4, side=6, batch=3, device="cpu", dtype=torch.float32):
    if device == "cpu":  # torchvision comes with vLLM.
        from transformers.models.resnet.modeling_resnet import ResNetBasicLayer as BasicBlock
    else:
        from torchvision.models.resnet import BasicBlock

    torch.manual_seed(0)
    inputs = [torch.randn(batch, width, side, side).to(device, dtype)]
    return BasicBlock(width, width).to(device, dtype), inputs


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class TwoBlocks(nn.Module):
    """torch.export cannot trace it, for its branch on a value. Its last result is like a cache."""

    def __init__(self):
        super().__init__()
        self.llama, text = llama_block()
        self.resnet, [image] = resnet_block()
        self.inputs = (text["hidden_states"], text["position_embeddings"], image)

    def forward(self, text, angles, image):
        image = image if image.sum() > 0 else -image
        return self.llama(text, position_embeddings=angles), self.resnet(image), object()


class Scaled(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.norm, self.factor = nn.LayerNorm(4, bias=False), 3
        self._config, self.act = types.SimpleNamespace(by={"a": 1.0}), torch.tanh
        self.twin = self.norm.weight

    def normed(self, x):
        return self.norm(x) * self.twin

    def forward(self, x, flip=False):
        y = self.normed(-x if flip else x)
        return {"y": self.act(y) * self.factor * self._config.by["a"] + self.shift, "none": None}
