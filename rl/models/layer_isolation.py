"""Runs every layer by itself on one fixed input, so that no error reaches the next layer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

KEPT_ROWS = 64


@dataclass(frozen=True)
class Isolation:
    tokens: list[int]
    inputs: Tensor  # [tokens, width]
    """What each layer and the final norm get in place of the residual stream."""
    rotate: bool = True
    """If not, every token is at position 0, where RoPE does nothing."""
    shift: int = 0
    """Added to the positions. Not for an engine."""

    @classmethod
    def of(cls, tokens: list[int], width: int) -> "Isolation":
        return cls(tokens, 0.05 * _noise(0, len(tokens), width))

    def rounded_otherwise(self, shift: int) -> "Isolation":
        """The same but for rounding: inputs move by half a step of bf16, and attention depends
        only on the distances between positions."""
        inputs = self.inputs * (1 + 2**-8 * _noise(1, *self.inputs.shape))
        return replace(self, inputs=inputs, shift=shift)

    @property
    def rows(self) -> list[int]:
        """Those whose results are kept. The last token is only predicted."""
        return torch.linspace(0, len(self.tokens) - 2, KEPT_ROWS).long().unique().tolist()

    def inputs_like(self, hidden: Tensor) -> Tensor:  # [..., rows, width]
        """A new tensor, as vLLM's norms write into theirs."""
        rows = torch.arange(hidden.shape[-2]) % len(self.inputs)
        return self.inputs[rows].to(hidden).view(hidden.shape)


@dataclass(frozen=True)
class Isolated:
    layers: Tensor  # [1 + layers, rows, width]: the embeddings, then each layer's output
    logprobs: Tensor  # [rows]: what the output layer gives the next token
    untied: bool = False
    """The logits are not products with the embeddings. Only an engine is asked."""

    def errors(self, expected: "Isolated") -> Tensor:  # [embedding + layers + output]
        """Relative. A NaN counts as infinitely wrong."""
        sizes = expected.layers.norm(dim=-1).clamp(min=1e-20)
        layers = ((self.layers - expected.layers).norm(dim=-1) / sizes).mean(dim=1)
        spread = (expected.logprobs - expected.logprobs.mean()).norm().clamp(min=1e-20)
        output = (self.logprobs - expected.logprobs).norm() / spread
        return torch.cat([layers, output[None]]).nan_to_num(nan=float("inf"))


def _noise(seed: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
