"""The fast arithmetic of `trainer.compile`.

`torch.compile` fuses the elementwise work. Small functions are compiled and not whole blocks: every
layer then shares a few kernels, which take seconds to build and serve any number of rows.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from rl.training.casting import accumulating_linear
from rl.training.long_attention import attend_apart, quicker_apart
from rl.training.operations import Operations
from rl.training.packing import Segments
from rl.training.recomputing import recomputable, recomputing


class CompiledOperations(Operations):
    def __init__(self, backend: str = "inductor") -> None:
        plain = Operations()
        self._add_norm = _for_any_rows(plain.add_norm, backend, by_row=(0, 1))
        self._gated = _for_any_rows(plain.gated, backend, by_row=(0, 1))
        self._rotary = _for_any_rows(plain.rotary, backend, by_row=(0, 1, 3))
        self._token_logprobs = _for_any_rows(_token_logprobs, backend, by_row=(0, 1))

    def in_block(self) -> AbstractContextManager[None]:
        return recomputing()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return accumulating_linear(x, weight, bias)

    def add_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        return self._add_norm(x, residual, weight, epsilon)

    def gated(self, gate: Tensor, up: Tensor) -> Tensor:
        return recomputable(self._gated(gate, up), self._gated, gate, up)

    def rotary(
        self, queries: Tensor, keys: Tensor, table: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._rotary(queries, keys, table, positions)

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, segments: Segments
    ) -> Tensor:
        on_hopper = queries.is_cuda and torch.cuda.get_device_capability(queries.device) >= (9, 0)
        attend = attend_apart if on_hopper and quicker_apart(segments) else super().attention
        return attend(queries, keys, values, segments)

    def token_logprobs(self, logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        return self._token_logprobs(logits, tokens, temperature)


def _token_logprobs(logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    """With a mask in place of a gather, the gradient is one pass over the logits in their type."""
    tempered = logits.float() / temperature
    chosen = torch.arange(logits.shape[-1], device=logits.device) == tokens[:, None]
    return torch.where(chosen, tempered, 0).sum(-1) - tempered.logsumexp(-1)


def _for_any_rows(
    function: Callable[..., Any], backend: str, by_row: tuple[int, ...]
) -> Callable[..., Any]:
    """`by_row` has the places of the arguments whose first dimension varies."""
    compiled = torch.compile(function, backend=backend, dynamic=False)

    def call(*arguments: Any) -> Any:
        if len(arguments[0]) < 2:  # Each such size would be compiled by itself.
            return function(*arguments)
        for place in by_row:
            torch._dynamo.maybe_mark_dynamic(arguments[place], 0)
        return compiled(*arguments)

    return call
