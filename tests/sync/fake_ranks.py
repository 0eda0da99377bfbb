"""Trainer and engine ranks that hold a decoder's weights in the real layouts, and nothing else."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from rl.config.sync import SyncConfig
from rl.errors import RunError
from rl.generation.engine import Sampled
from rl.generation.generator import Generator
from rl.models.weights import Shard, Weights
from rl.sync.coordinator import WeightSync
from rl.sync.receiver import Receiver
from rl.sync.sender import Sender
from rl.types import Request

TIES = {"lm_head.weight": "embed_tokens.weight"}


@dataclass(frozen=True)
class Decoder:
    layers: int = 1
    hidden: int = 12
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 3
    mlp: int = 20
    vocabulary: int = 13

    def shapes(self):
        """name -> (shape, the dimension that TP splits)"""
        q, kv, hidden = self.heads * self.head_dim, self.kv_heads * self.head_dim, self.hidden
        layer = {
            "q_proj.weight": ((q, hidden), 0),
            "k_proj.weight": ((kv, hidden), 0),
            "v_proj.weight": ((kv, hidden), 0),
            "q_proj.bias": ((q,), 0),
            "k_proj.bias": ((kv,), 0),
            "v_proj.bias": ((kv,), 0),
            "o_proj.weight": ((hidden, q), 1),
            "gate_proj.weight": ((self.mlp, hidden), 0),
            "up_proj.weight": ((self.mlp, hidden), 0),
            "down_proj.weight": ((hidden, self.mlp), 1),
            "input_layernorm.weight": ((hidden,), None),
            "post_attention_layernorm.weight": ((hidden,), None),
        }
        shapes = {f"{i}.{name}": s for i in range(self.layers) for name, s in layer.items()}
        shapes["embed_tokens.weight"] = ((self.vocabulary, hidden), 0)
        return shapes | {"norm.weight": ((hidden,), None)}

    def values(self, version, device="cpu"):
        """(name, whole fp32 weight) of a version; the same in every process."""
        generator = torch.Generator(device).manual_seed(version)
        for name, (shape, _) in self.shapes().items():
            yield name, torch.randn(shape, generator=generator, device=device)


def _chunk(start, size, rank, ranks):
    step = -(-size // ranks)
    first = min(rank * step, size)
    return start + first, min(step, size - first)


class _Holder:
    def weights(self):
        return Weights(self.shards, self.ties, self.dtype)

    def holds(self, version):
        whole = dict(self.model.values(version, self.device))
        return all(
            torch.equal(s.tensor, whole[s.name][s.region].to(s.tensor.dtype)) for s in self.shards
        )


class FakeTrainer(_Holder):
    """Split by TP, then by FSDP along the rows. Ranks beyond `dp * tp` are HSDP's replicas."""

    def __init__(self, model, rank, dp=1, tp=1, dtype=torch.bfloat16, device="cpu"):
        self.model, self.dtype, self.device, self.ties, self.shards = model, dtype, device, TIES, []
        for name, (shape, split) in model.shapes().items():
            spans = [(0, size) for size in shape]
            if split is not None:
                spans[split] = _chunk(*spans[split], rank % tp, tp)
            spans[0] = _chunk(*spans[0], rank // tp % dp, dp)
            offset, size = zip(*spans, strict=True)
            self.shards.append(Shard(name, torch.zeros(size, device=device), offset, shape))

    def train_to(self, version):
        values = self.model.values(version, self.device)
        for shard, (_, whole) in zip(self.shards, values, strict=True):
            shard.tensor.copy_(whole[shard.region])


class _Sampler:
    """Writes zeros. Its prefix cache is a copy of a weight as it was when the cache was filled."""

    def __init__(self, weight):
        self._weight, self._cache, self._replies = weight, None, []

    def submit(self, request):
        self._replies.append((request, []))

    def step(self):
        if self._cache is None:
            self._cache = self._weight().clone()
        for _, tokens in self._replies:
            tokens.append(0)
        done = [each for each in self._replies if len(each[1]) == each[0].max_new_tokens]
        self._replies = [each for each in self._replies if each not in done]
        return [Sampled(each.id, tokens, [0.0] * len(tokens), "length") for each, tokens in done]

    def lengths(self):
        return {request.id: len(tokens) for request, tokens in self._replies if tokens}

    def settle(self):
        pass

    def drop_prefix_cache(self):
        self._cache = None

    def has_cached_prefixes(self):
        return self._cache is not None

    def cache_is_fresh(self):
        return torch.equal(self._cache, self._weight())


class FakeEngine(_Holder, Generator):
    """The real Generator, over weights laid out as in vLLM: fused QKV and gate/up, replicated KV
    heads and a padded vocabulary."""

    def __init__(self, model, rank, tp=1, dtype=torch.bfloat16, device="cpu", in_flight=False):
        self.model, self.dtype, self.device, self.ties = model, dtype, device, TIES
        super().__init__(_Sampler(lambda: self._parameters[-1][0]), in_flight)
        fused = {}
        for name, (shape, split) in model.shapes().items():
            spans = [(0, size) for size in shape]
            if "k_proj" in name or "v_proj" in name:
                groups = min(tp, model.kv_heads)
                spans[0] = _chunk(*spans[0], rank % tp * groups // tp, groups)
            elif split is not None:
                spans[split] = _chunk(*spans[split], rank % tp, tp)
            parameter = name
            for part, whole in {"k_": "q_", "v_": "q_", "up_": "gate_"}.items():
                parameter = parameter.replace(f".{part}", f".{whole}")
            fused.setdefault(parameter, []).append((name, *zip(*spans, strict=True), shape))
        self._parameters = []
        for parameter, parts in fused.items():
            rows = sum(size[0] for _, _, size, _ in parts) + (8 if "embed" in parameter else 0)
            tensor = torch.zeros(rows, *parts[0][2][1:], dtype=dtype, device=device)
            self._parameters.append([tensor, parts])

    @property
    def shards(self):
        shards = []
        for tensor, parts in self._parameters:
            row = 0
            for name, offset, size, shape in parts:
                shards.append(Shard(name, tensor[row : row + size[0]], offset, shape))
                row += size[0]
        return shards

    def reallocate(self):
        for parameter in self._parameters:
            parameter[0] = parameter[0].clone()

    @property
    def serving(self):
        """The version that writes a reply now, or None if the Generator refuses to."""
        try:
            [completion] = self.advance([Request("probe", [1], 0, 1, 1.0)])
        except RunError as error:
            assert "refuses to sample" in str(error)
            return None
        return completion.policy_version

    def serves(self, version):
        return self.serving == version and self.holds(version) and self.engine.cache_is_fresh()


class ThreadRank:
    """Like an actor: calls are pickled, served in order, and outlive a caller who gives up."""

    def __init__(self, end):
        self.end, self.thread = end, ThreadPoolExecutor(1)

    async def __call__(self, call):
        reply = self.thread.submit(self.end.handle, pickle.loads(pickle.dumps(call)))
        return await asyncio.shield(asyncio.wrap_future(reply))


class Cluster:
    """Both roles in this process, joined by real gloo."""

    def __init__(self, trainers, engines, wrap=lambda rank, index: rank, **settings):
        self.trainers, self.engines = trainers, engines
        self.ranks = [ThreadRank(Sender(t, rank)) for rank, t in enumerate(trainers)]
        self.ranks += [ThreadRank(Receiver(e, rank)) for rank, e in enumerate(engines)]
        ranks = [wrap(rank, index) for index, rank in enumerate(self.ranks)]
        self.settings = SyncConfig(**{"deadline": 20.0} | settings)
        self.sync = WeightSync(ranks[: len(trainers)], ranks[len(trainers) :], self.settings)

    @classmethod
    def of_two_by_two(cls, in_flight=False, **settings):
        model = Decoder()
        trainers = [FakeTrainer(model, rank, dp=2) for rank in range(2)]
        engines = [FakeEngine(model, rank, tp=2, in_flight=in_flight) for rank in range(2)]
        return cls(trainers, engines, **settings)

    def publish(self, version):
        for trainer in self.trainers:
            trainer.train_to(version)
        return asyncio.run(self.sync.publish(version))

    def serves(self, version):
        return all(engine.serves(version) for engine in self.engines)

    def refuses(self):
        return all(engine.serving is None for engine in self.engines)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for rank in self.ranks:
            rank.thread.submit(rank.end.close).result()
            rank.thread.shutdown()
