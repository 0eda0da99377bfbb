import pytest
import torch

from rl.config.generation import GeneratorConfig
from rl.generation.transformers_engine import TransformersEngine
from rl.types import Request
from tests.tiny_models import (
    GENERAL_VARIANTS,
    STOP,
    VARIANTS,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
)


def requests(count=10, length=12):
    prompts = [prompt for prompt, _ in random_pairs()][:count]
    return [
        Request(str(index), prompt, index, length + index, 0.7)
        for index, prompt in enumerate(prompts)
    ]


def sample(engine, asked, steps_between=0):
    done = []
    for request in asked:
        engine.submit(request)
        done += [each for _ in range(steps_between) for each in engine.step()]
    while len(done) < len(asked):
        done += engine.step()
    return sorted(done, key=lambda each: int(each.id))


@pytest.mark.parametrize("variant", VARIANTS | GENERAL_VARIANTS)
def test_logprobs_are_those_of_plain_transformers(tiny_model, variant):
    engine = TransformersEngine(GeneratorConfig(max_sequences=4), setup_of(tiny_model(variant)))
    asked, plain = requests(), load_plain(tiny_model(variant))
    for request, done in zip(asked, sample(engine, asked), strict=True):
        expected = plain_logprobs(plain, [(request.prompt, done.tokens)], 0.7)[
            len(request.prompt) :
        ]
        assert (torch.tensor(done.logprobs) - expected).abs().max() < 1e-4


def test_a_reply_depends_on_its_seed_and_not_on_its_company(tiny_model):
    engine = TransformersEngine(GeneratorConfig(), setup_of(tiny_model()))
    at_once = [done.tokens for done in sample(engine, requests())]
    assert [done.tokens for done in sample(engine, requests(), steps_between=3)] == at_once
    assert len({tuple(tokens[:8]) for tokens in at_once}) == len(at_once)


def test_tokens_are_drawn_from_the_distribution_that_is_reported(tiny_model):
    engine = TransformersEngine(GeneratorConfig(max_sequences=4000), setup_of(tiny_model()))
    drawn = sample(engine, [Request(str(seed), [1, 2], seed, 1, 0.3) for seed in range(4000)])
    logits = load_plain(tiny_model())(torch.tensor([[1, 2]])).logits[0, -1]
    chance, token = (logits / 0.3).softmax(-1).max(-1)
    share = sum(done.tokens == [token] for done in drawn) / 4000
    assert abs(share - chance) < 4 * (chance * (1 - chance) / 4000) ** 0.5


def test_a_reply_ends_at_a_stop_token_or_at_its_limit(tiny_model):
    engine = TransformersEngine(GeneratorConfig(), setup_of(tiny_model()))
    drawn = sample(engine, [Request(str(seed), [1], seed, 60, 2.0) for seed in range(40)])
    assert {done.finish_reason for done in drawn} == {"stop", "length"}
    for done in drawn:
        assert STOP not in done.tokens[:-1]
        assert done.tokens[-1] == STOP if done.finish_reason == "stop" else len(done.tokens) == 60


def test_an_aborted_request_never_finishes_and_disturbs_no_other(tiny_model):
    engine = TransformersEngine(GeneratorConfig(max_sequences=2), setup_of(tiny_model()))
    [expected] = sample(engine, requests(2)[1:])
    for request in requests(3):
        engine.submit(request)
    engine.step()
    engine.abort(["0", "2"])
    done = [each for _ in range(40) for each in engine.step()]
    assert [(each.id, each.tokens) for each in done] == [("1", expected.tokens)]
