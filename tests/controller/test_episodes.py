import asyncio
from types import SimpleNamespace

import pytest

from rl.controller.episodes import Assignment, EpisodePlayer
from rl.controller.sampling import Sampling
from rl.controller.writers import GeneratorWriter
from rl.errors import UsageError
from rl.models.chat import ChatFormat
from rl.tasks.prompts import revision_request
from rl.types import Completion, Verdict
from tests import chat_templates as templates

TASK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Write it."}]
WRONG = Verdict("incorrect", 0.0, "Wrong.")
FEEDBACK = {"role": "user", "content": revision_request(WRONG)}


def play(chat, replies, context=10_000, earlier=(), **settings):
    """The turns of one episode, in which the model writes `replies` and each is wrong."""
    script = iter(replies)

    async def write(request):
        tokens = chat.encode_reply(next(script))
        return Completion(request.id, tokens, [0.0] * len(tokens), "stop", 0)

    async def score(task, reply):
        return WRONG

    generator = SimpleNamespace(submit=lambda batch: [asyncio.create_task(write(r)) for r in batch])
    sampling = Sampling(1, 1.0, max_new_tokens=0, turns=len(replies), **settings)
    writer = GeneratorWriter(generator, chat, context)
    player = EpisodePlayer(writer, SimpleNamespace(score=score), sampling)
    task = SimpleNamespace(id="task", prompt=lambda: TASK)
    [group] = asyncio.run(player.play([Assignment("name", "task", task, earlier)]))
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


@pytest.mark.parametrize(
    ("template", "written", "answer"),
    [
        ("PLAIN", "<think>\nHm.\n</think>\n\nx = 1", "x = 1"),
        ("PLAIN", "<think>\nHm, and never an answer", ""),
        ("PLAIN", "x = 1", "x = 1"),
        ("OPENS_REASONING", "Hm.</think>x", "x"),
    ],
)
def test_earlier_reasoning_can_be_dropped_and_is_still_scored(tmp_path, template, written, answer):
    tokenizer = templates.tokenizer_with(tmp_path, getattr(templates, template))
    turns = play(ChatFormat(tmp_path), [written] * 3, keep_reasoning=False)
    assert turns[2].prompt == prompt_after(tokenizer, *[{"content": answer}] * 2)
    assert all(turn.reply.text.endswith(written) for turn in turns)


def test_an_episode_goes_on_from_an_earlier_turn_or_starts_afresh_if_that_is_too_long(tmp_path):
    templates.tokenizer_with(tmp_path, templates.PLAIN)
    first, second = play(chat := ChatFormat(tmp_path), "ab")
    assert play(chat, "c", earlier=[first])[0].prompt == second.prompt
    assert play(chat, "c", len(second.prompt) - 1, earlier=[first])[0].prompt == first.prompt


def test_a_task_that_came_too_late_for_the_preflight_is_refused_if_it_does_not_fit(tmp_path):
    templates.tokenizer_with(tmp_path, templates.PLAIN)
    with pytest.raises(UsageError, match=r'the prompt of "task" has .* exceeds the context of 5'):
        play(ChatFormat(tmp_path), "a", 5)
