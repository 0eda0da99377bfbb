"""Operations that take their values from the engine's kernels and their gradients from PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rl.training.operations import Operations
from rl.training.packing import Segments
from rl.training.tensor_parallel import TensorGroup

if TYPE_CHECKING:
    from rl.generation.bitwise.kernels import EngineKernels

_PLAIN = Operations()


class BitwiseOperations(Operations):
    def __init__(self, kernels: "EngineKernels", engine_tp: int) -> None:
        self._kernels, self._engine_tp = kernels, engine_tp

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return _Linear.apply(self._kernels.linear, x, weight, bias)

    def summed_linear(
        self, x: Tensor, weight: Tensor, tp: TensorGroup, addend: Tensor | None = None
    ) -> Tensor:
        assert addend is None, "the engine has no adapters"
        return _Linear.apply(partial(self._summed_as_in_engine, tp), x, weight, None)

    def norm(self, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        return _exactly(self._kernels.norm, _PLAIN.norm, x, weight, epsilon=epsilon)

    def add_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        exact, plain = self._kernels.add_norm, _PLAIN.add_norm
        return _exactly(exact, plain, x, residual, weight, epsilon=epsilon)

    def gated(self, gate: Tensor, up: Tensor) -> Tensor:
        return _exactly(self._kernels.gated, _PLAIN.gated, gate, up)

    def rotary(
        self, queries: Tensor, keys: Tensor, table: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        exact, plain = self._kernels.rotary, _PLAIN.rotary
        return _exactly(exact, plain, queries, keys, table=table, positions=positions)

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, segments: Segments
    ) -> Tensor:
        return _exactly(self._attention, _PLAIN.attention, queries, keys, values, segments=segments)

    def token_logprobs(self, logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        # Two steps, so that the gradient's softmax is of the rounded logits that were sampled from.
        tempered = _exactly(self._kernels.tempered, _divide, logits, temperature=temperature)
        plain = partial(_PLAIN.token_logprobs, temperature=1.0)
        return _exactly(self._kernels.token_logprobs, plain, tempered, tokens=tokens)

    def _summed_as_in_engine(self, tp: TensorGroup, x: Tensor, weight: Tensor, _: None) -> Tensor:
        """One rounded product for each of the engine's ranks, added in their order."""
        count, uneven = divmod(self._engine_tp, tp.size)
        if uneven:  # No accumulator can span two ranks, so each rank makes every product.
            x, weight, count = tp.join_columns(x), tp.join_columns(weight), self._engine_tp
        parts = list(map(self._kernels.linear, x.chunk(count, 1), weight.chunk(count, 1)))
        if self._engine_tp == 1:
            return parts[0]
        joined = torch.cat(parts, 1)
        joined = joined if uneven else tp.join_columns(joined)
        return self._kernels.add_in_rank_order(joined, self._engine_tp)

    def _attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, segments: Segments
    ) -> Tensor:
        steps = torch.arange(max(segments.key_lengths), device=keys.device)
        places = (segments.key_starts[:-1, None] + steps).clamp_(max=len(segments.key_rows) - 1)
        return self._kernels.attention(
            queries,
            keys,
            values,
            segments.query_starts,
            max(segments.query_lengths),
            segments.key_rows[places],
            segments.key_starts.diff(),
        )


def _divide(logits: Tensor, temperature: float) -> Tensor:
    return logits / temperature


def _exactly(
    exact: Callable[..., Any], plain: Callable[..., Any], *inputs: Tensor, **constants: Any
) -> Any:
    return _Exactly.apply(partial(exact, **constants), partial(plain, **constants), *inputs)


class _Exactly(torch.autograd.Function):
    """The value of `exact`, and the gradient of `plain` at the same inputs."""

    @staticmethod
    def forward(
        ctx: Any, exact: Callable[..., Any], plain: Callable[..., Any], *inputs: Tensor
    ) -> Any:
        ctx.plain = plain
        ctx.save_for_backward(*inputs)
        return exact(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            outputs = ctx.plain(*inputs)
        return None, None, *torch.autograd.grad(outputs, inputs, gradients)


class _Linear(torch.autograd.Function):
    """Written out, as running the plain product again would cost a third more."""

    @staticmethod
    def forward(
        ctx: Any, exact: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        return exact(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_bias = gradient.sum(0) if ctx.needs_input_grad[3] else None
        return None, gradient @ weight, gradient.T @ x, of_bias
