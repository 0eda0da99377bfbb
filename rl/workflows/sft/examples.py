"""Lessons as tokens, parted into those to learn from and those to validate on."""

import os
from collections.abc import Iterator, Sequence

from rl.errors import UsageError
from rl.loss.batching import lay_out
from rl.models.chat import ChatFormat
from rl.scoring.threads import in_order
from rl.seeds import derive_seed
from rl.tasks.chats import Lesson
from rl.types import Batch
from rl.workflows.sft.teaching import prompt_and_reply

Pair = tuple[list[int], list[int]]


def tokenise(lessons: Sequence[Lesson], chat: ChatFormat, context: int) -> list[Pair]:
    def pair(lesson: Lesson) -> Pair:
        try:
            prompt, reply = prompt_and_reply(lesson, chat)
        except UsageError as refusal:
            raise UsageError(f"{lesson.origin}: {refusal}") from None
        if (length := len(prompt) + len(reply)) > context:
            raise UsageError(f"{lesson.origin}: {length} tokens exceed the context of {context}.")
        return prompt, reply

    # The tokenizer lets go of the GIL.
    return list(in_order(pair, lessons, len(os.sched_getaffinity(0))))


def hold_out(
    lessons: Sequence[Lesson], pairs: Sequence[Pair], share: float, seed: int
) -> tuple[list[Pair], list[Pair]]:
    """By opening, so that no validation reply answers a question that was trained on."""
    openings = [lesson.opening for lesson in lessons]
    shuffled = sorted(set(openings), key=lambda opening: derive_seed(seed, opening))
    held = set(shuffled[: int(share * len(shuffled))])
    parts: tuple[list[Pair], list[Pair]] = [], []
    for opening, pair in zip(openings, pairs, strict=True):
        parts[opening in held].append(pair)
    return parts


def batches(pairs: Sequence[Pair], size: int) -> Iterator[Batch]:
    for first in range(0, len(pairs), size):
        chosen = pairs[first : first + size]
        yield lay_out((prompt, reply, [0.0] * len(reply), 1.0) for prompt, reply in chosen)
