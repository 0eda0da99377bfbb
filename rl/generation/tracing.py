"""What the parts of an engine's model compute on given tokens.

The engine must be idle. vLLM reads a prompt without CUDA graphs, so hooks see it.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl.errors import RunError
from rl.generation.engine import Engine
from rl.models.families import FAMILIES
from rl.models.general import last_norm, logits_of
from rl.models.layer_isolation import Isolated, Isolation
from rl.types import Request


def trace_engine(engine: Engine, tokens: list[int], positions: Sequence[int]) -> Tensor:
    """[1 + layers, positions, width]: the embeddings, then the residual stream after each layer."""
    body = engine.model.model
    seen = _read_prompt(engine, tokens, list(body.layers), positions)
    return torch.stack(seen).float().cpu()


def prefill_logprobs(engine: Engine, tokens: list[int], count: int, temperature: float) -> Tensor:
    """[count]: of the last tokens, when the engine reads them as a prompt."""
    rows = range(len(tokens) - count - 1, len(tokens) - 1)
    _, hidden = _read_prompt(engine, tokens[:-1], [last_norm(engine.model.model)], rows)
    # Divided in the model's precision, as in vLLM's sampler.
    return _chosen(_logits(engine, hidden) / temperature, tokens[-count:])


def isolate_engine(engine: Engine, job: Isolation) -> Isolated:
    body, rows = engine.model.model, job.rows
    norm = last_norm(body)
    with ExitStack() as hooks:
        for layer in body.layers:
            feed = partial(_feed_layer, job)
            hooks.enter_context(layer.register_forward_pre_hook(feed, with_kwargs=True))
        hooks.enter_context(norm.register_forward_pre_hook(partial(_feed_norm, job)))
        *layers, hidden = _read_prompt(engine, job.tokens[:-1], [*body.layers, norm], rows)
    logits, outputs = _logits(engine, hidden), torch.stack(layers).float().cpu()
    if_tied = hidden.float().cpu() @ outputs[0].T
    error = logits[:, [job.tokens[row] for row in rows]].float().cpu() - if_tied
    rounding = max(torch.finfo(hidden.dtype).eps / 2, 1e-4)
    # Another family may scale its embeddings or cap its logits.
    plain = engine.model.config.model_type in FAMILIES
    return Isolated(
        outputs,
        _chosen(logits, [job.tokens[row + 1] for row in rows]),
        untied=plain and bool(error.norm() > rounding * if_tied.norm()),
    )


def _feed_layer(job: Isolation, layer: Any, inputs: Any, options: dict[str, Any]) -> Any:
    if "position_embeddings" in options:  # transformers
        if not job.rotate:
            tables = tuple(each[:, :1].expand_as(each) for each in options["position_embeddings"])
            options = options | {"position_embeddings": tables}
        return (job.inputs_like(inputs[0]), *inputs[1:]), options
    positions, hidden, *residual = inputs
    positions = positions if job.rotate else torch.zeros_like(positions)
    return (positions, job.inputs_like(hidden), *[None] * len(residual)), options


def _feed_norm(job: Isolation, norm: Any, inputs: Any) -> Any:
    hidden, *residual = inputs
    return job.inputs_like(hidden), *map(torch.zeros_like, residual)


def _read_prompt(
    engine: Engine, tokens: list[int], modules: list[Any], rows: Sequence[int]
) -> list[Tensor]:
    """What enters the first layer, then each module's output: [rows, width]."""
    body = engine.model.model
    seen: list[list[Tensor]] = [[] for _ in range(1 + len(modules))]
    wanted, passed = sorted(set(rows)), [0] * len(seen)

    def keep_embeddings(layer: Any, inputs: Any) -> None:
        # Some families scale them after the lookup. vLLM's own layers take the positions first.
        keep(0, layer, inputs, next(each for each in inputs if each.is_floating_point()))

    def keep(index: int, module: Any, inputs: Any, output: Any) -> None:
        # vLLM's layers and norms return their output and the residual apart.
        parts = [
            part.flatten(0, -2)
            for part in (output if isinstance(output, tuple) else [output])
            if part is not None
        ]
        start = passed[index]
        passed[index] += len(parts[0])  # A long prompt is read in chunks.
        here = [row - start for row in wanted if start <= row < passed[index]]
        if module is last_norm(body):
            seen[index].append(parts[0][here])
        else:
            seen[index].append(torch.stack([part[here] for part in parts]).float().sum(0).cpu())

    _forget_prompts(engine)
    with ExitStack() as hooks:
        hooks.enter_context(body.layers[0].register_forward_pre_hook(keep_embeddings, prepend=True))
        for index, module in enumerate(modules, start=1):
            hooks.enter_context(module.register_forward_hook(partial(keep, index)))
        engine.submit(Request("trace", tokens, seed=0, max_new_tokens=1, temperature=1.0))
        while not engine.step():
            pass
        _forget_prompts(engine)
    order = torch.searchsorted(torch.tensor(wanted), torch.tensor(list(rows))).tolist()
    return [torch.cat(chunks)[order] for chunks in seen]


def _forget_prompts(engine: Engine) -> None:
    engine.drop_prefix_cache()
    if engine.has_cached_prefixes():
        raise RunError("the Generator's engine keeps its prefix cache when told to drop it.")


@torch.inference_mode()
def _logits(engine: Engine, hidden: Tensor) -> Tensor:  # [rows, vocabulary]
    """In vLLM, a collective of the replica's ranks."""
    if hasattr(engine.model, "compute_logits"):
        return engine.model.compute_logits(hidden)
    return logits_of(engine.model, hidden)


def _chosen(logits: Tensor, tokens: list[int]) -> Tensor:
    return logits.float().log_softmax(dim=-1)[list(range(len(tokens))), tokens].cpu()
