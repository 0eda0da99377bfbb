import asyncio
from types import SimpleNamespace

import pytest

from rl.controller.episodes import EpisodePlayer, Sampling
from rl.models.chat import ChatFormat
from rl.tasks.prompts import revision_request
from rl.types import Completion, Verdict
from tests import chat_templates as templates

TASK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Write it."}]
WRONG = Verdict("incorrect", 0.0, "Wrong.")
FEEDBACK = {"role": "user", "content": revision_request(WRONG)}


def play(chat, replies, context=10_000):
    """The turns of one episode, in which the model writes `replies` and each is wrong."""
    script = iter(replies)

    async def write(request):
        tokens = chat.encode_reply(next(script))
        return Completion(request.id, tokens, [0.0] * len(tokens), "stop", 0)

    async def score(task, reply):
        return WRONG

    plan = SimpleNamespace(
        chat=chat,
        prompts={"task": chat.encode(TASK)},
        config=SimpleNamespace(run=SimpleNamespace(seed=0)),
        setup=SimpleNamespace(context_length=context),
    )
    generator = SimpleNamespace(submit=lambda batch: [asyncio.create_task(write(r)) for r in batch])
    sampling = Sampling(1, 1.0, max_new_tokens=0, turns=len(replies))
    player = EpisodePlayer(plan, sampling, generator, SimpleNamespace(score=score))
    [group] = asyncio.run(player.play([("name", "task")]))
    return group.episodes[0].turns


def prompt_after(tokenizer, *replies, **options):
    said = [each for reply in replies for each in ({"role": "assistant", **reply}, FEEDBACK)]
    return tokenizer.apply_chat_template(TASK + said, add_generation_prompt=True, **options)[
        "input_ids"
    ]


@pytest.mark.parametrize(
    ("template", "written", "message"),
    [
        ("PLAIN", "x = 1", {"content": "x = 1"}),
        ("MOVES_SYSTEM", "x = 1", {"content": "x = 1"}),
        ("FULL", "<think>\nHm.\n</think>\n\nx = 1 ", {"content": "x = 1"}),
        ("OPENS_REASONING", "Hm.</think>x", {"content": "<think>\nHm.</think>x"}),
        ("CUTS_ALL_REASONING", "Hm.</think>x", {"content": "x"}),
        ("FIELD_ONLY", "Hm.</think>x", {"content": "x", "thinking": "Hm."}),
    ],
)
def test_earlier_turns_are_shown_as_transformers_shows_them(tmp_path, template, written, message):
    tokenizer = templates.tokenizer_with(tmp_path, getattr(templates, template))
    prompts = [turn.prompt for turn in play(ChatFormat(tmp_path), [written] * 3)]
    assert prompts == [prompt_after(tokenizer, *[message] * earlier) for earlier in range(3)]


def test_the_switch_that_turns_reasoning_off_is_not_left_in_an_earlier_turn(tmp_path):
    tokenizer = templates.tokenizer_with(tmp_path, templates.FULL)
    _, second = play(ChatFormat(tmp_path, thinking=False), ["x", "y"])
    assert second.prompt == prompt_after(tokenizer, {"content": "x"}, enable_thinking=False)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("OPENS_REASONING", "<think>\nA draft"),
        ("BEGINS_REASONING", "<think>\nOkay, A draft"),
        ("FULL", "A draft"),
    ],
)
def test_a_reply_carries_the_tag_that_its_template_opened(tmp_path, template, text):
    templates.tokenizer_with(tmp_path, getattr(templates, template))
    turns = play(ChatFormat(tmp_path), ["A draft"] * 2)
    assert [turn.reply.text for turn in turns] == [text] * 2


def test_a_history_too_long_loses_its_oldest_exchanges_and_never_the_task(tmp_path):
    tokenizer = templates.tokenizer_with(tmp_path, templates.PLAIN)
    last_only = prompt_after(tokenizer, {"content": "b"})
    assert play(ChatFormat(tmp_path), "abc", len(last_only))[2].prompt == last_only
    assert len(play(ChatFormat(tmp_path), "abc", len(last_only) - 1)) == 1
