"""The engine for a machine without a GPU: transformers' model, batched, with a KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from rl.config.generation import GeneratorConfig
from rl.generation.engine import Sampled
from rl.generation.prompt_cache import ATTENTION_NAME, PromptCache, cached_attention
from rl.models.attention import register_attention
from rl.models.experts import stored_shards
from rl.models.setup import ModelSetup
from rl.models.truncation import truncate
from rl.models.weights import Shard, Weights
from rl.types import Request


@dataclass
class _Running:
    request: Request
    randomness: torch.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass
class _Cohort:
    """Replies that began together on one prompt, so they are always equally long."""

    cache: PromptCache
    replies: list[_Running]

    def drop(self, ids: set[str]) -> None:
        rows = [row for row, reply in enumerate(self.replies) if reply.request.id not in ids]
        if len(rows) != self.cache.rows:
            self.cache.keep(rows)
            self.replies = [self.replies[row] for row in rows]


class TransformersEngine:
    def __init__(self, settings: GeneratorConfig, setup: ModelSetup) -> None:
        register_attention(ATTENTION_NAME, cached_attention)
        self.model: Any = AutoModelForCausalLM.from_pretrained(
            setup.architecture.folder, dtype=setup.dtype, attn_implementation=ATTENTION_NAME
        )
        self.model.eval().requires_grad_(False)
        self._setup, self._capacity = setup, settings.max_sequences
        self._waiting: list[Request] = []
        self._cohorts: list[_Cohort] = []
        self._last_prompt: tuple[list[int], PromptCache] | None = None

    def submit(self, request: Request) -> None:
        self._waiting.append(request)

    def abort(self, ids: Sequence[str]) -> None:
        unwanted = set(ids)
        self._waiting = [request for request in self._waiting if request.id not in unwanted]
        for cohort in self._cohorts:
            cohort.drop(unwanted)
        self._cohorts = [cohort for cohort in self._cohorts if cohort.replies]

    @torch.no_grad()
    def step(self) -> list[Sampled]:
        self._decode()
        self._admit()
        finished = [done for reply in self._running() if (done := self._finished(reply))]
        self.abort([done.id for done in finished])
        return finished

    def lengths(self) -> dict[str, int]:
        return {reply.request.id: len(reply.tokens) for reply in self._running()}

    def settle(self) -> None:
        """A CPU queues nothing."""

    def weights(self) -> Weights:
        shards: dict[int, Shard] = {}
        ties = {}
        for name, weight in self.model.named_parameters(remove_duplicate=False):
            if id(weight) in shards:
                ties[name] = shards[id(weight)].name
            else:
                shards[id(weight)] = Shard(
                    name, weight.data, (0,) * weight.ndim, tuple(weight.shape)
                )
        stored = [each for shard in shards.values() for each in stored_shards(shard)]
        return Weights(stored, ties, self._setup.dtype)

    def drop_prefix_cache(self) -> None:
        self._last_prompt = None

    def has_cached_prefixes(self) -> bool:
        return self._last_prompt is not None

    def _running(self) -> list[_Running]:
        return [reply for cohort in self._cohorts for reply in cohort.replies]

    def _decode(self) -> None:
        if running := self._running():
            logits = self._forward(
                [reply.tokens[-1:] for reply in running],
                [[len(reply.request.prompt) + len(reply.tokens) - 1] for reply in running],
                [cohort.cache for cohort in self._cohorts],
                decoding=True,
            )
            for reply, row in zip(running, logits, strict=True):
                _sample(reply, row)

    def _admit(self) -> None:
        room = self._capacity - len(self._running())
        admitted, self._waiting = self._waiting[:room], self._waiting[room:]
        by_prompt: dict[tuple[int, ...], list[_Running]] = {}
        for request in admitted:
            reply = _Running(request, torch.Generator().manual_seed(request.seed))
            by_prompt.setdefault(tuple(request.prompt), []).append(reply)
        for prompt, replies in by_prompt.items():
            cache, logits = self._read_prompt(list(prompt))
            cache.rows = len(replies)
            self._cohorts.append(_Cohort(cache, replies))
            for reply in replies:
                _sample(reply, logits)

    def _read_prompt(self, prompt: list[int]) -> tuple[PromptCache, Tensor]:
        """Computes only what follows the part that the previous prompt had too."""
        earlier, earlier_cache = self._last_prompt or ([], PromptCache())
        limit = min(len(earlier), len(prompt) - 1)
        known = next((at for at in range(limit) if earlier[at] != prompt[at]), limit)
        cache = earlier_cache.prefix(known)
        positions = list(range(known, len(prompt)))
        logits = self._forward([prompt[known:]], [positions], [cache], decoding=False)
        self._last_prompt = prompt, cache.prefix(len(prompt))
        return cache, logits[0]

    def _forward(
        self,
        tokens: list[list[int]],
        positions: list[list[int]],
        caches: list[PromptCache],
        decoding: bool,
    ) -> Tensor:  # [rows, vocabulary]
        return self.model(
            input_ids=torch.tensor(tokens),
            position_ids=torch.tensor(positions),
            use_cache=False,
            logits_to_keep=1,
            context=(caches, decoding),
        ).logits[:, -1]

    def _finished(self, reply: _Running) -> Sampled | None:
        if reply.tokens[-1] in self._setup.stop_tokens:
            return Sampled(reply.request.id, reply.tokens, reply.logprobs, "stop")
        if len(reply.tokens) >= reply.request.max_new_tokens:
            return Sampled(reply.request.id, reply.tokens, reply.logprobs, "length")
        return None


def _sample(reply: _Running, logits: Tensor) -> None:  # [vocabulary]
    request = reply.request
    logits = truncate(logits[None], logits.argmax()[None], request.temperature, request.truncation)[
        0
    ]
    logprobs = (logits.float() / request.temperature).log_softmax(dim=-1)
    token = int(torch.multinomial(logprobs.exp(), 1, generator=reply.randomness))
    reply.tokens.append(token)
    reply.logprobs.append(logprobs[token].item())
