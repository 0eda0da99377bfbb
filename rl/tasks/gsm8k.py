"""Maths questions in GSM8K's format: the worked example of a task that is not a kernel.

Set `tasks.factory = "rl.tasks.gsm8k:tasks"`, and name the data in `tasks.sources`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.config.tasks import PROBLEM_SLOT, TasksConfig
from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.paths import user_path
from rl.reasoning import without_reasoning
from rl.tasks.catalog import HUB_PREFIX
from rl.tasks.parquet import download_dataset
from rl.types import Message, Reply, Verdict

MARKER = "####"
TEMPLATE = f'{PROBLEM_SLOT}\n\nWork step by step. End with "{MARKER}" and the answer as a number.'
# A minus straight after a number or a bracket is a subtraction, not a sign.
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-−]\\?\$?)?"
    r"(?P<value>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:/(?P<divisor>0*[1-9]\d*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class MathsTask:
    id: str
    question: str
    answer: Fraction
    settings: TasksConfig

    def prompt(self) -> list[Message]:
        system = self.settings.system_prompt
        request = (self.settings.template or TEMPLATE).replace(PROBLEM_SLOT, self.question)
        messages: list[Message] = [{"role": "system", "content": system}] if system else []
        return [*messages, {"role": "user", "content": request}]

    def score(self, reply: Reply) -> Verdict:
        if reply.cut_off:
            return Verdict("incorrect", 0.0, "The reply was cut off. Be briefer.")
        given = final_number(without_reasoning(reply.text, False, _NUMBER.search)[0])
        if given is None:
            return Verdict("incorrect", 0.0, f'No answer was found. End with "{MARKER}" and it.')
        if given != self.answer:
            return Verdict("incorrect", 0.0, "That is not the answer. Check each step.")
        return Verdict("correct", 1.0, "Correct.", parts={"correct": 1.0})


def tasks(config: Config) -> list[MathsTask]:
    settings = config.tasks
    if not settings.sources:
        raise UsageError("tasks.sources is empty. Name the maths questions in it.")
    return [task for source in settings.sources for task in _load(source, settings)]


def final_number(text: str) -> Fraction | None:
    """The first number after the last marker; in a text without a marker, the last number."""
    _, marked, rest = text.rpartition(MARKER)
    numbers = list(_NUMBER.finditer(rest))
    return _value(numbers[0 if marked else -1]) if numbers else None


def _value(number: re.Match[str]) -> Fraction:
    # Through Decimal, as int() refuses the thousands of digits that a policy may write.
    value = Fraction(Decimal(number["value"].replace(",", "")))
    value /= Fraction(Decimal(number["divisor"] or 1))
    return -value if number["minus"] else value


def _load(source: str, settings: TasksConfig) -> Iterator[MathsTask]:
    files = _download(source) if source.startswith(HUB_PREFIX) else [user_path(source)]
    rows = [row for file in files for row in _read(file)]
    for number, (place, row) in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise UsageError(f'{place}: expected an object with "question" and "answer".')
        for field in ("question", "answer"):
            if field not in row:
                raise UsageError(f'{place}: the field "{field}" is missing.')
            if not isinstance(row[field], str) or not row[field].strip():
                raise UsageError(f'{place}: "{field}" must be text, and is {row[field]!r:.40}.')
        _, marked, ending = row["answer"].rpartition(MARKER)
        answer = _NUMBER.fullmatch(ending.strip())
        if not (marked and answer):
            raise UsageError(f'{place}: "answer" must end with "{MARKER}" and a number.')
        yield MathsTask(f"{source}:{number}", row["question"].strip(), _value(answer), settings)


def _read(file: Path) -> list[tuple[str, Any]]:
    """Each row, after its place for error messages."""
    if file.suffix.lower() not in (".jsonl", ".parquet"):
        raise UsageError(
            f'tasks.sources: "{file}" must be a .jsonl or .parquet file of maths questions, '
            f"or a data set such as {HUB_PREFIX}openai/gsm8k:train."
        )
    if not (rows := list(read_rows(file))):
        raise UsageError(f"{file} is empty: it holds no questions.")
    return rows


def _download(source: str) -> list[Path]:
    repository, _, split = source.removeprefix(HUB_PREFIX).partition(":")
    if not split.isidentifier():
        raise UsageError(f'"{source}" must name a split, as in {HUB_PREFIX}{repository}:train.')
    # GSM8K keeps its questions under "main"; a data set of one part keeps them under "data".
    patterns = [f"{part}/{split}-*.parquet" for part in ("main", "data")]
    folder = download_dataset(repository, patterns, instead="a .jsonl or .parquet file")
    if files := sorted(file for pattern in patterns for file in folder.glob(pattern)):
        return files
    raise UsageError(f'the data set "{repository}" has no file {" or ".join(patterns)}.')
