"""What crosses between actors. Importing this loads neither torch nor Monarch."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from rl.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor

Status = Literal[
    "correct",
    "incorrect",
    "rejected",
    "no_code",
    "compile_error",
    "runtime_error",
    "timeout",
    "not_judged",
]
FinishReason = Literal["stop", "length"]


class Message(TypedDict):
    """One message of a chat, as chat templates take it."""

    role: str
    content: str


def text_of(message: Mapping[str, Any]) -> str:
    """A message's content, which in a chat file may be missing, or a list of parts."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)


@dataclass(frozen=True)
class Reply:
    """A completion as a task scores it."""

    text: str
    """It begins with the tag, such as `<think>`, where the chat template opened the reasoning."""
    cut_off: bool = False
    """The reply ran into the token limit."""
    seed: int = 0
    """For whatever randomness the scoring needs."""


class VerdictError(RunError, ValueError):
    """A Verdict was made of values that nothing could train on or report."""


@dataclass(frozen=True)
class Verdict:
    """The result of scoring one reply. It has the same shape for any task."""

    status: Status
    reward: float
    feedback: str = ""
    speedup: float | None = None
    parts: dict[str, float] = field(default_factory=dict)
    """The named terms that add up to the reward."""
    scorer_version: str = ""
    code: str | None = None
    """The complete file that was judged, where there is one."""
    details: dict[str, Any] = field(default_factory=dict)
    """Anything else worth keeping, as JSON values."""

    def __post_init__(self) -> None:
        if not isinstance(self.status, str) or self.status not in get_args(Status):
            raise _malformed("status", self.status, f"one of: {', '.join(get_args(Status))}")
        for name, kind, meant in (
            ("feedback", str, "text"),
            ("scorer_version", str, "text"),
            ("code", str | None, "text or None"),
            ("parts", Mapping, "a dict of names and numbers"),
            ("details", Mapping, "a dict"),
        ):
            if not isinstance(getattr(self, name), kind):
                raise _malformed(name, getattr(self, name), meant)
        # Plain floats, as a tensor or a NumPy number would not be stored as a number.
        numbers = {
            "reward": _finite("reward", self.reward),
            "parts": {str(k): _finite(f'part "{k}"', value) for k, value in self.parts.items()},
            "speedup": None if self.speedup is None else _finite("speedup", self.speedup, least=0),
        }
        for name, value in numbers.items():
            object.__setattr__(self, name, value)

    @property
    def bonus(self) -> float:
        """What the reward pays beyond being correct: its part "speed", where that is a gain."""
        return max(self.parts.get("speed", 0.0), 0.0)

    @property
    def speedup_range(self) -> tuple[float, float] | None:
        """Where the noise of its timing leaves the speedup."""
        match self.details.get("speedup_range"):
            case [float(low), float(high)]:
                return low, high
        return None

    @property
    def spoiled(self) -> bool:
        """It is correct and ran on a GPU, but has no speedup as its time could not be trusted."""
        return self.status == "correct" and self.speedup is None and "untimed" in self.details


def _finite(name: str, value: Any, least: float = -math.inf) -> float:
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if math.isfinite(value) and value >= least:
            return float(value)
    raise _malformed(name, value, "a finite number" + f" of at least {least}" * (least > -math.inf))


def _malformed(name: str, value: object, meant: str) -> VerdictError:
    return VerdictError(f"a Verdict's {name} is {value!r:.60}. It must be {meant}.")


@dataclass(frozen=True)
class Truncation:
    """Which tokens may be sampled: the `top_k` likeliest, and of those the fewest that make up
    `top_p` of their probability, after the temperature."""

    top_p: float = 1.0
    top_k: int = 0
    """0 keeps all."""


WHOLE = Truncation()


@dataclass(frozen=True)
class Request:
    """One reply that the Generator is asked for."""

    id: str
    prompt: list[int]
    seed: int
    max_new_tokens: int
    temperature: float
    truncation: Truncation = WHOLE


@dataclass(frozen=True)
class Completion:
    """The Generator's answer to a Request."""

    id: str
    tokens: list[int]
    """The stop token too, where one ended the reply."""
    logprobs: list[float]
    """Of each token, in the distribution that it was drawn from."""
    finish_reason: FinishReason
    policy_version: int
    """The version that sampled the first token, and so the oldest."""
    version_changes: tuple[tuple[int, int], ...] = ()
    """(token's index, version) wherever newer weights took over within the reply."""


@dataclass(frozen=True)
class Turn:
    prompt: list[int]
    """Every token that the model saw before it replied."""
    completion: Completion
    reply: Reply
    verdict: Verdict


@dataclass(frozen=True)
class Episode:
    task: str
    sample: int
    turns: list[Turn]
    credits: list[float | None] | None = None
    """What each turn is trained towards, None for one left out. By default, its own reward."""

    @property
    def solved(self) -> bool:
        return any(turn.verdict.status == "correct" for turn in self.turns)

    @property
    def reward(self) -> float:
        return self.turns[-1].verdict.reward


@dataclass(frozen=True)
class Group:
    """The episodes of one prompt, whose rewards are compared with one another."""

    task: str
    episodes: list[Episode]
    faults: list[str] = field(default_factory=list)
    """For each reply on which the Scorer itself failed, the reason. Its episode ends before it."""
    compared: bool = False
    """The credits are advantages already, and are trained on as they are."""

    @property
    def judged(self) -> list[Episode]:
        """What is trained on. A turn that was not judged ends its episode; those before it stay,
        or a reply that avoids a verdict would undo an earlier failure."""
        cut = (
            replace(each, turns=[t for t in each.turns if t.verdict.status != "not_judged"])
            for each in self.episodes
        )
        return [episode for episode in cut if episode.turns]

    @property
    def flat(self) -> bool:
        """No reply did better than another, so the group teaches nothing."""
        if self.compared:
            return not any(credit for rivals in self.rivals() for _, credit in rivals)
        return all(len({credit for _, credit in rivals}) < 2 for rivals in self.rivals())

    def rivals(self) -> list[list[tuple[Turn, float]]]:
        """The turns that are trained on, with their credits: first turns, second turns, and so on.
        A revision starts from more than a first try does, so only like is compared with like."""
        by_number: dict[int, list[tuple[Turn, float]]] = {}
        for episode in self.judged:
            for number, turn in enumerate(episode.turns):
                credit = episode.credits[number] if episode.credits else turn.verdict.reward
                if credit is not None:
                    by_number.setdefault(number, []).append((turn, credit))
        return list(by_number.values())


@dataclass(frozen=True)
class Batch:
    """Sequences laid end to end. Logprobs are those of each token, and 0 outside the mask."""

    tokens: "Tensor"  # [tokens]
    sequence_ids: "Tensor"  # [tokens], rising from 0
    loss_mask: "Tensor"  # [tokens], true where the policy wrote the token
    sampler_logprobs: "Tensor"  # [tokens]
    advantages: "Tensor"  # [sequences]
    old_logprobs: "Tensor | None" = None  # [tokens], the Trainer's before its first update
    reference_logprobs: "Tensor | None" = None  # [tokens]


@dataclass(frozen=True)
class StepStats:
    """What the Trainer reports of a batch."""

    policy_version: int
    """The version of the weights after the step."""
    metrics: dict[str, float]
