"""Weights that change while replies are in flight, on the CPU's engine."""

import copy

import pytest
import torch

from rl.config.generation import GeneratorConfig
from rl.generation.generator import Generator
from rl.generation.transformers_engine import TransformersEngine
from rl.types import Request
from tests.generation.versions import logprobs_by_version
from tests.tiny_models import load_plain, plain_logprobs, setup_of

PROMPT = list(range(20, 50))


def versions_of(folder, count):
    models, randomness = [load_plain(folder)], torch.Generator().manual_seed(0)
    while len(models) < count:
        models.append(copy.deepcopy(models[-1]))
        for weight in models[-1].parameters():
            weight.data += 0.05 * torch.randn(weight.shape, generator=randomness)
    return models


@pytest.mark.parametrize("variant", ["qwen3", "gemma2"])
def test_each_token_is_its_versions_and_only_begun_replies_keep_an_old_cache(
    tiny_model, variant, monkeypatch
):
    monkeypatch.setattr("rl.generation.generator.STEPS_PER_ADVANCE", 4)
    models = versions_of(tiny_model(variant), 3)
    engine = TransformersEngine(GeneratorConfig(max_sequences=2), setup_of(tiny_model(variant)))
    generator = Generator(engine, in_flight_updates=True)

    def serve(version):
        generator.pause()
        engine.model.load_state_dict(models[version].state_dict())
        generator.drop_prefix_cache()
        generator.resume(version)

    def request(id, length):
        return Request(id, PROMPT, length, length, 0.7)

    serve(0)
    done = generator.advance([request("long", 14), request("short", 5), request("waiting", 2)])
    serve(1)
    done += generator.advance([])
    serve(1)  # As after a rollback.
    done += generator.advance([request("later", 3)])
    serve(2)
    done += generator.advance([])

    assert {each.id: (each.policy_version, each.version_changes) for each in done} == {
        "long": (0, ((4, 1), (12, 2))),
        "short": (0, ((4, 1),)),
        "waiting": (1, ()),
        "later": (1, ()),
    }
    for each in done:
        sampled = torch.tensor(each.logprobs)
        assert (sampled - logprobs_by_version(models, PROMPT, each, 0.7)).abs().max() < 1e-4
        if each.version_changes:  # A cache computed anew would have given something else.
            anew = plain_logprobs(models[1], [(PROMPT, each.tokens)], 0.7)[len(PROMPT) :]
            assert abs(sampled[4] - anew[4]) > 1e-3
