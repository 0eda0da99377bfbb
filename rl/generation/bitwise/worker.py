"""A vLLM worker whose model computes each token the same way in any batch.

vLLM builds and loads its own model. Before it captures its CUDA graphs, this swaps the parts
whose rounding depends on the batch: matrix products, norms, sums over ranks, attention's tiles.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from vllm.distributed import tensor_model_parallel_all_gather
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import LinearBase, RowParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbeddingBase
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionMetadataBuilder,
)
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.gpu_worker import Worker

from rl.errors import UsageError
from rl.generation.bitwise.kernels import engine_rope_table, query_length_bound, require_hopper
from rl.generation.bitwise.matmul import add_in_rank_order, linear
from rl.generation.bitwise.norm import add_norm, norm
from rl.models.architecture import read_architecture
from rl.models.rope import rope_table


def engine_arguments() -> dict[str, Any]:
    """What to add to vLLM's `EngineArgs`."""
    require_hopper()
    register_backend(AttentionBackendEnum.FLASH_ATTN, f"{__name__}.{InvariantAttention.__name__}")
    return {
        "worker_cls": f"{__name__}.{InvariantWorker.__name__}",
        "attention_backend": AttentionBackendEnum.FLASH_ATTN,
        "disable_cascade_attn": True,
    }


class InvariantWorker(Worker):
    def load_model(self, **options: Any) -> None:
        if not self.vllm_config.use_v2_model_runner:
            raise UsageError(
                "run.bitwise matches the sampler of vLLM's V2 model runner. "
                "Unset VLLM_USE_V2_MODEL_RUNNER."
            )
        super().load_model(**options)
        architecture = read_architecture(Path(self.model_config.model))
        make_invariant(self.get_model(), rope_table(architecture, self.model_config.max_model_len))


@torch.inference_mode()
def make_invariant(model: nn.Module, rope: Tensor) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, RMSNorm):
            model.set_submodule(name, _Norm(module))
        elif isinstance(module, RowParallelLinear) and module.tp_size > 1:
            module.quant_method, module.reduce_results = _SummedLinear(), False
        elif isinstance(module, LinearBase):
            module.quant_method = _Linear()
        elif isinstance(module, VocabParallelEmbedding):
            module.quant_method = _OutputLayer()
        elif isinstance(module, RotaryEmbeddingBase):
            # vLLM takes its cosines on the GPU, and a few round otherwise than the Trainer's.
            module.cos_sin_cache[: len(rope)] = engine_rope_table(rope).to(module.cos_sin_cache)


class _Norm(nn.Module):
    def __init__(self, original: RMSNorm) -> None:
        super().__init__()
        self.weight, self.epsilon = original.weight, original.variance_epsilon

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        if residual is None:
            return norm(x, self.weight, self.epsilon)
        return add_norm(x, residual, self.weight, self.epsilon)


class _Linear(UnquantizedLinearMethod):
    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, layer.weight, bias)


class _SummedLinear(UnquantizedLinearMethod):
    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        parts = tensor_model_parallel_all_gather(linear(x, layer.weight, bias))
        return add_in_rank_order(parts, layer.tp_size)


class _OutputLayer(UnquantizedEmbeddingMethod):
    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, layer.weight, bias)


class _AttentionPlanner(FlashAttentionMetadataBuilder):
    """Never splits a sequence's keys over programs, and keeps to one length of key tile."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.aot_schedule = False

    def build(self, *arguments: Any, **options: Any) -> Any:
        plan = super().build(*arguments, **options)
        plan.max_num_splits = 1
        plan.max_query_len = query_length_bound(plan.max_query_len, self.headdim)
        return plan


class InvariantAttention(FlashAttentionBackend):
    @staticmethod
    def get_builder_cls() -> type[FlashAttentionMetadataBuilder]:
        return _AttentionPlanner
