"""Finds the prompt example or warm-start solution that a kernel is a near copy of."""

import difflib
import keyword
import re
import textwrap
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rl.errors import UsageError
from rl.problem import SCAFFOLD_SLOT
from rl.run_folder.records import ChatRecord
from rl.run_folder.stored_lines import read_records
from rl.scoring.extract import extract_code
from rl.scoring.outcome import Refusal
from rl.tasks import level0
from rl.tasks.generated.examples import EXAMPLES
from rl.types import Reply

NEAR = 0.85
_PHRASE_TOKENS = 4
_TOKEN = re.compile(
    r"(?P<prose>#.*|\"\"\"[\s\S]*?\"\"\"|^(?:import|from) .*)"
    r"|(?P<number>\.?\d[\w.]*)|\.\w+|(?P<name>\w+)|\S",
    re.MULTILINE,
)
_Phrase = tuple[str, int]


@dataclass(frozen=True)
class Source:
    origin: str
    code: str


@dataclass(frozen=True)
class NearCopy:
    origin: str
    similarity: float
    diff: str


class KnownCode:
    """An index from phrases to sources, so that a look-up does not read every source."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources: list[Source] = []
        self._numbers: dict[str, int] = {}
        self._sizes = array("i")
        self._holders: dict[_Phrase, array[int]] = defaultdict(lambda: array("i"))
        for source in sources:
            code = _own_part(source.code)
            if code not in self._numbers:
                self._numbers[code] = number = len(self._sources)
                self._sources.append(Source(source.origin, code))
                phrases = _phrases(code)
                self._sizes.append(len(phrases))
                for phrase in phrases:
                    self._holders[phrase].append(number)

    def near_copy(self, code: str) -> NearCopy | None:
        """Similarity is Dice's coefficient: the share of both sides' phrases that they share."""
        code = _own_part(code)
        phrases = _phrases(code)
        holders = [self._holders[phrase] for phrase in phrases if phrase in self._holders]
        if not holders:
            return None
        shared = np.bincount(np.concatenate(holders), minlength=len(self._sources))
        similarities = 2 * shared / (np.asarray(self._sizes) + len(phrases))
        nearest = self._numbers.get(code, int(similarities.argmax()))
        if similarities[nearest] < NEAR:
            return None
        source = self._sources[nearest]
        lines = difflib.unified_diff(source.code.splitlines(), code.splitlines(), lineterm="", n=1)
        return NearCopy(source.origin, float(similarities[nearest]), "\n".join(list(lines)[2:]))


def prompt_examples() -> Iterator[Source]:
    for in_pytorch, in_triton in level0.WORKED_EXAMPLES.items():
        yield Source(f"the prompt example {in_pytorch}", level0.kernel_body(in_triton))
    for layout, example in EXAMPLES.items():
        yield Source(f"the {layout} example of tasks.example", example.solution)


def solutions_in(path: Path) -> Iterator[Source]:
    """The code in the assistant's messages of a chat-format JSONL file."""
    found = False
    for number, chat in read_records(path, ChatRecord):
        replies = [message.text for message in chat.messages if message.role == "assistant"]
        if not replies:
            raise UsageError(f'{path}, line {number}: no message has the role "assistant".')
        found = True
        for reply in replies:
            try:
                code = extract_code(Reply(reply), level0.SCAFFOLD)
            except Refusal:
                continue  # A reply without code has nothing to be copied.
            yield Source(f"the warm-start solution in {path.name}, line {number}", code)
    if not found:
        raise UsageError(f"{path} holds no solutions.")


def _own_part(code: str) -> str:
    """Without level 0's launcher, which the model is given and does not write."""
    before, _, after = level0.SCAFFOLD.partition(SCAFFOLD_SLOT)
    before = before.rstrip(" ")
    if code.startswith(before) and code.endswith(after):
        code = textwrap.dedent(code.removeprefix(before).removesuffix(after))
    return code.strip()


def _phrases(code: str) -> list[_Phrase]:
    """Runs of tokens, each with its occurrence. Names, numbers and comments cannot hide a copy."""
    tokens = [
        match[0] if not match.lastgroup or keyword.iskeyword(match[0]) else match.lastgroup
        for match in _TOKEN.finditer(code)
        if match.lastgroup != "prose"
    ]
    starts = range(len(tokens) - _PHRASE_TOKENS + 1)
    counts = Counter(" ".join(tokens[start : start + _PHRASE_TOKENS]) for start in starts)
    return [(phrase, nth) for phrase, count in counts.items() for nth in range(count)]
