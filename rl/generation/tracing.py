"""What each layer of an engine's model computes on given tokens."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl.generation.engine import Engine
from rl.types import Request


def trace_engine(engine: Engine, tokens: list[int], positions: Sequence[int]) -> Tensor:
    """[1 + layers, positions, width]: the embeddings, then the residual stream after each layer.
    The engine must be idle. vLLM reads a prompt without CUDA graphs, so hooks see it."""
    body = engine.model.model
    seen: list[list[Tensor]] = [[] for _ in range(1 + len(body.layers))]

    def keep(chunks: list[Tensor], module: Any, inputs: Any, output: Any) -> None:
        # vLLM's layers return their output and the residual apart.
        parts = output if isinstance(output, tuple) else (output,)
        chunks.append(torch.stack(parts).float().sum(0).flatten(0, -2).cpu())

    modules = zip([body.embed_tokens, *body.layers], seen, strict=True)
    hooks = [module.register_forward_hook(partial(keep, chunks)) for module, chunks in modules]
    try:
        engine.drop_prefix_cache()
        engine.submit(Request("trace", tokens, seed=0, max_new_tokens=1, temperature=1.0))
        while not engine.step():
            pass
        engine.drop_prefix_cache()
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack([torch.cat(chunks)[list(positions)] for chunks in seen])
