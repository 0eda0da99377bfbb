"""What both systems are given: one random model, the same prompts, and the same reward."""

import itertools
import json
import random
import string
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from benchmarks.scorer import submissions
from benchmarks.sync.random_model import SHAPES, random_model
from rl.config.tasks import TasksConfig
from rl.problem import Problem
from rl.tasks.prompts import kernel_prompt
from rl.types import Message
from tests.tiny_models import STOP, write_tokenizer

CASES = ("free", "uneven", "kernels")
PROBLEMS = {
    each.id: each for each in (submissions.SILU, submissions.SOFTMAX, submissions.LAYER_NORM)
}
KL_WEIGHT, LEARNING_RATE = 0.04, 1e-6
# The tokenizer has a token for each byte, and its chat template adds about this many.
_TEMPLATE_TOKENS = 18


@dataclass(frozen=True)
class Workload:
    case: str
    model: str
    prompts: int
    samples: int
    prompt_tokens: int
    reply_tokens: int
    steps: int
    """With the first, which only warms up."""

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, file: str) -> "Workload":
        return cls(**json.loads(Path(file).read_text()))

    def chats(self) -> dict[str, list[Message]]:
        if self.case == "kernels":
            return {id: kernel_prompt(problem, TasksConfig()) for id, problem in PROBLEMS.items()}
        draw, length = random.Random(0), max(self.prompt_tokens - _TEMPLATE_TOKENS, 1)
        texts = ("".join(draw.choices(string.ascii_letters, k=length)) for _ in itertools.count())
        count = self.prompts * self.steps
        return {str(n): [{"role": "user", "content": next(texts)}] for n in range(count)}


def microbatch_tokens() -> int:
    """Beside vLLM and a reference, 80 GB is too little for either system to train 16,384."""
    small = torch.cuda.device_count() and torch.cuda.get_device_properties(0).total_memory < 1e11
    return 8192 if small else 16384


def free_reward(text: str) -> float:
    return zlib.crc32(text.encode()) % 100 / 100


class Recordings:
    """A random model writes no kernels, so each of its replies stands for a recorded one."""

    def __init__(self, count: int) -> None:
        mix = submissions.mixed(10 * count, seed=0)
        self._of: dict[str, Iterator[str]] = {
            id: iter([each.code for each in mix if each.problem is problem])
            for id, problem in PROBLEMS.items()
        }

    def take(self, id: str) -> tuple[Problem, str]:
        return PROBLEMS[id], next(self._of[id])


def write_model(shape: str, case: str, reply_tokens: int, parent: Path) -> Path:
    """With one stop token, replies nearly always reach the limit. With many, their lengths are
    geometric, with a mean of a quarter of it."""
    folder, vocabulary = random_model(shape, parent), SHAPES[shape]["vocab_size"]
    write_tokenizer(folder, vocabulary)
    more = 4 * vocabulary // reply_tokens if case == "uneven" else 0
    stops = [STOP, *range(vocabulary - more, vocabulary)]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    return folder
