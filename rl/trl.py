"""The Scorer as a reward function for TRL's `GRPOTrainer`. It does not import TRL."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import torch

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.config.tasks import TasksConfig
from rl.errors import ProblemError, ScorerFault, UsageError, did_you_mean
from rl.models.template import Template
from rl.problem import Problem
from rl.reasoning import REASONING_FIELDS, has_tags, left_open
from rl.runtime.borrowed_gpus import BorrowedGpus
from rl.scoring.fitness import check_each
from rl.scoring.judge import Judge
from rl.scoring.lane import gpu_name
from rl.tasks.catalog import Source, load_problems
from rl.tasks.prompts import kernel_prompt
from rl.terminal import printable
from rl.types import Reply, Verdict, text_of

# Plain text, or the messages of a chat.
Completion = str | Sequence[Mapping[str, Any]]


class KernelReward:
    """Pass it as `reward_funcs`, and its `rows()` as the data set.

    `sources`, `levels` and `ids` choose problems as the `[tasks]` section does. `gpus` defaults to
    `scorer.gpus`, then to the GPU of this rank; `()` verifies on the CPU. While kernels are timed,
    every rank of the trainer waits, and ranks that share a GPU take turns on it.

    TRL does not say which completions were cut off, or that the chat template opened their
    reasoning. The trainer's tokenizer and stop tokens show both; for a caller other than
    `GRPOTrainer`, give them as `tokenizer` and `eos_token_id`.
    """

    __name__ = "kernel_reward"  # What TRL calls it in its logs.

    def __init__(
        self,
        sources: Source | Sequence[Source] = "core",
        levels: Sequence[int] = (),
        ids: Sequence[str] = (),
        *,
        scorer: ScorerConfig | None = None,
        reward: RewardConfig | None = None,
        gpus: Sequence[int] | None = None,
        tokenizer: Any = None,
        eos_token_id: int | Sequence[int] = (),
    ) -> None:
        self._tokenizer = tokenizer
        self._stops = {eos_token_id} if isinstance(eos_token_id, int) else set(eos_token_id or ())
        scorer, reward = scorer or ScorerConfig(), reward or RewardConfig()
        if reward.function is not None:
            raise UsageError("reward.function is not used here. Add yours to TRL's reward_funcs.")
        problems = load_problems(sources, levels, ids)
        if gpus is None:
            gpus = () if scorer.device == "cpu" else scorer.gpus or _own_gpu()
        self._gpus = BorrowedGpus(gpus, [name for gpu in gpus if (name := gpu_name(gpu))])
        self._judge = Judge(scorer, reward, gpus, self._gpus.turn)
        try:
            self._problems = _only_fit(self._judge, problems)
        except BaseException:
            self.close()
            raise

    def rows(self) -> list[dict[str, Any]]:
        """One for each fit problem, ready for `datasets.Dataset.from_list`."""
        return [
            {"prompt": kernel_prompt(problem, TasksConfig()), "problem_id": problem.id}
            for problem in self._problems.values()
        ]

    def __call__(
        self,
        completions: Sequence[Completion],
        problem_id: Sequence[str | None] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        prompts: Sequence[Completion] | None = None,
        completion_ids: Sequence[Sequence[int]] | None = None,
        trainer_state: Any = None,
        **_: Any,
    ) -> list[float | None]:
        """None, which TRL leaves out of training, where nothing could be judged."""
        if problem_id is None:
            raise UsageError('the data set needs a "problem_id" column, as `rows()` gives it.')
        # The only way to the trainer: `log_metric` is one of its methods.
        reader, count = self._reader(getattr(log_metric, "__self__", None)), len(completions)
        rows = zip(
            problem_id,
            [""] * count if prompts is None else prompts,
            completions,
            [()] * count if completion_ids is None else completion_ids,
            strict=True,
        )
        jobs = [
            (self._problem(name), reader.reply(prompt, said, ids))
            for name, prompt, said, ids in rows
        ]
        # The trainers that pass their state call a reward on all their ranks at once.
        paused = self._gpus.trainer_paused(every_rank=trainer_state is not None)
        with paused, ThreadPoolExecutor(self._judge.workers) as threads:
            verdicts = list(threads.map(lambda job: self._verdict(*job), jobs))
        if log_metric is not None:
            # Logged even with nothing judged: TRL gathers it, so every rank must have it.
            correct = [verdict.status == "correct" for verdict in verdicts if verdict]
            log_metric("kernels/correct_rate", fmean(correct or [False]))
        return [verdict.reward if verdict else None for verdict in verdicts]

    def close(self) -> None:
        """End the Scorer's processes."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reader(self, trainer: Any) -> "_Reader":
        tokenizer = self._tokenizer
        if tokenizer is None:
            tokenizer = getattr(trainer, "processing_class", None)
        named = (getattr(tokenizer, f"{name}_token_id", None) for name in ("eos", "pad"))
        stops = {*self._stops, *getattr(trainer, "eos_token_ids", ()), *named} - {None}
        options = getattr(trainer, "chat_template_kwargs", None) or {}
        return _Reader(tokenizer, stops, Template(tokenizer, options))

    def _problem(self, name: str | None) -> Problem | None:
        """None for a row of another task, in a data set that mixes several."""
        if name is not None and name not in self._problems:
            hint = did_you_mean(str(name), self._problems)
            raise ProblemError(f'"{name}" is not among this reward\'s fit problems.{hint}')
        return None if name is None else self._problems[name]

    def _verdict(self, problem: Problem | None, reply: Reply) -> Verdict | None:
        if problem is None:
            return None
        try:
            verdict = self._judge.judge(problem, reply)
        except ScorerFault as fault:
            warnings.warn(printable(f"a reply to {problem.id} is left out: {fault}"), stacklevel=1)
            return None
        return None if verdict.status == "not_judged" else verdict


def _own_gpu() -> tuple[int, ...]:
    count = torch.cuda.device_count()
    return (int(os.environ.get("LOCAL_RANK", "0")) % count,) if count else ()


def _only_fit(judge: Judge, problems: list[Problem]) -> dict[str, Problem]:
    fit = {}
    for problem, reasons in check_each(judge, problems):
        if reasons:
            message = f"{problem.id} is unfit and is left out: {'; '.join(reasons)}"
            warnings.warn(printable(message), stacklevel=3)
        else:
            fit[problem.id] = problem
    if not fit:
        raise ProblemError("none of the chosen problems is fit to train on.")
    return fit


@dataclass(frozen=True)
class _Reader:
    """Makes of a completion the Reply that our own Generator would have made."""

    tokenizer: Any
    stops: set[Any]
    template: Template

    def reply(self, prompt: Completion, completion: Completion, ids: Sequence[int]) -> Reply:
        """Of a chat, the model's last message: earlier ones are its calls of tools."""
        chat = [{"content": completion}] if isinstance(completion, str) else completion
        said = [each for each in chat if each.get("role", "assistant") == "assistant"]
        last, ids = said[-1] if said else {}, [int(token) for token in ids]
        text, parsed = text_of(last), any(map(last.get, REASONING_FIELDS))
        if self.tokenizer is not None and len(chat) == 1:
            # TRL's text lacks the tags where they are special tokens, or it has parsed them.
            written = ids[:-1] if ids and ids[-1] in self.stops else ids
            whole = self.tokenizer.decode(written, clean_up_tokenization_spaces=False)
            text, parsed = (whole, False) if has_tags(whole) else (text, parsed)
        in_a_block = text.count("```") % 2 == 1
        cut_off = ids[-1] not in self.stops if self.stops and ids else in_a_block
        return Reply(text if parsed else self._opening(prompt) + text, cut_off)

    def _opening(self, prompt: Completion) -> str:
        if isinstance(prompt, str):
            return left_open(prompt)
        if self.tokenizer is None:
            return ""
        return self.template.left_open(self.template.render(prompt, {}, ask=True))
