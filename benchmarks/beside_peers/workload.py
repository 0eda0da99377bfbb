"""What both systems are given: one random model, the same prompts, and the same reward."""

import itertools
import json
import math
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

# The last is our job, with a sync that waits for the replies in flight.
SIDES = ("kernelsmith", "TRL", "vLLM", "waiting")
CASES = {
    "free": ("kernelsmith", "TRL", "vLLM"),
    "uneven": ("kernelsmith", "TRL"),
    "kernels": ("kernelsmith", "TRL"),
    "in_flight": ("kernelsmith", "waiting"),
}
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
    cache_gib: float
    timed_steps: int

    @property
    def timed(self) -> slice:
        """The first step only warms up. With overlap, so does the second."""
        first = 2 if self.case == "in_flight" else 1
        return slice(first, first + self.timed_steps)

    @property
    def steps(self) -> int:
        """With overlap, the last step has no replies to write."""
        return self.timed.stop + (self.case == "in_flight")

    @property
    def cache_arguments(self) -> dict[str, float]:
        """For vLLM, whose own measure of free memory the other sides would upset."""
        return {
            "kv_cache_memory_bytes": int(self.cache_gib * 2**30),
            "gpu_memory_utilization": 0.05,
        }

    def uneven_length(self, seed: int) -> int:
        """Log-normal: half of the replies end by a sixteenth of the limit, and 1% reach it."""
        length = self.reply_tokens / 16 * random.Random(seed).lognormvariate(0, 1.2)
        return min(math.ceil(length), self.reply_tokens)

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
    """Beside vLLM and a reference, 80 GB is too little to train 16,384."""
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
