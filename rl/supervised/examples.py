"""Lessons as tokens, parted into those to learn from and those to validate on."""

from collections.abc import Iterator, Sequence

from rl.errors import UsageError
from rl.loss.batching import lay_out
from rl.models.chat import ChatFormat
from rl.seeds import derive_seed
from rl.supervised.sources import Lesson
from rl.types import Batch

Pair = tuple[list[int], list[int]]


def tokenise(lessons: Sequence[Lesson], chat: ChatFormat, context: int) -> list[Pair]:
    pairs = []
    for lesson in lessons:
        prompt, reply = chat.encode(lesson.prompt), chat.encode_reply(lesson.reply)
        if (length := len(prompt) + len(reply)) > context:
            raise UsageError(f"{lesson.origin}: {length} tokens exceed the context of {context}.")
        pairs.append((prompt, reply))
    return pairs


def hold_out(pairs: Sequence[Pair], share: float, seed: int) -> tuple[list[Pair], list[Pair]]:
    """By prompt, so that no validation reply answers a prompt that was trained on."""
    prompts = sorted({tuple(prompt) for prompt, _ in pairs}, key=lambda it: derive_seed(seed, *it))
    held = set(prompts[: int(share * len(prompts))])
    return (
        [pair for pair in pairs if tuple(pair[0]) not in held],
        [pair for pair in pairs if tuple(pair[0]) in held],
    )


def batches(pairs: Sequence[Pair], size: int) -> Iterator[Batch]:
    for first in range(0, len(pairs), size):
        chosen = pairs[first : first + size]
        yield lay_out((prompt, reply, [0.0] * len(reply), 1.0) for prompt, reply in chosen)
