"""TRL's side: `GRPOTrainer` with colocated vLLM, and KernelBench's evaluator for kernels.

Like ours it keeps float32 master weights and computes in bf16.
"""

import argparse
import contextlib
import json
import math
import os
import time
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.beside_peers import workload
from benchmarks.beside_peers.turns import Turns
from benchmarks.beside_peers.workload import Recordings, Workload
from benchmarks.scorer import peer
from rl.problem import Problem
from rl.scoring.extract import extract_code
from rl.scoring.outcome import Refusal
from rl.types import Reply


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


class TurnTaker(StepClock):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.turns = Turns(steps)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.turns.wait()  # The first step has no room beside another side's.

    def on_step_end(self, *_: Any, **__: Any) -> None:
        super().on_step_end()
        self.turns.end_step()
        torch.cuda.empty_cache()
        self.turns.wait()


def time_calls(owner: object, name: str, clock: StepClock, phases: list[Counter[str]]) -> None:
    """Adds the seconds of a method to its step's phases. Each of these waits for the GPU itself."""
    method = getattr(owner, name)

    def timed(*arguments: Any, **named: Any) -> Any:
        start, result = time.perf_counter(), method(*arguments, **named)
        phases[len(clock.ends)].update({name.lstrip("_"): time.perf_counter() - start})
        return result

    setattr(owner, name, timed)


def trainer_settings(folder: Path, episodes: int, microbatch: int, steps: int) -> dict[str, Any]:
    """Its fastest: Liger's kernels, and no recomputation."""
    on_gpu, microbatch = torch.cuda.is_available(), math.gcd(microbatch, episodes)
    return {
        "output_dir": str(folder),
        "max_steps": steps,
        "per_device_train_batch_size": microbatch,
        "gradient_accumulation_steps": episodes // microbatch,
        "learning_rate": workload.LEARNING_RATE,
        "loss_type": "grpo",
        "gradient_checkpointing": False,
        "use_liger_kernel": on_gpu,
        "bf16": on_gpu,
        "use_cpu": not on_gpu,
        "shuffle_dataset": False,
        "save_strategy": "no",
        "report_to": "none",
    }


def evaluate(checkout: Path, replies: list[tuple[Problem, str]]) -> list[bool]:
    """As in KernelBench's own scripts, a reply without code never reaches the evaluator."""
    jobs = {}
    for place, (problem, reply) in enumerate(replies):
        with contextlib.suppress(Refusal):
            jobs[place] = peer.Job(problem.source, extract_code(Reply(reply)), timed=True)
    cores = len(os.sched_getaffinity(0))
    answers = peer.evaluate_in_new_processes(checkout, list(jobs.values()), cores)
    if {answer["note"] for answer in answers} == {peer.NO_ANSWER}:
        raise SystemExit(f"KernelBench's evaluator in {checkout} answered for no kernel.")
    passed = {place for place, answer in zip(jobs, answers, strict=True) if answer["correct"]}
    return [place in passed for place in range(len(replies))]


def main(options: argparse.Namespace) -> None:
    work, on_gpu = Workload.load(options.workload), torch.cuda.is_available()
    episodes, lengths, clock = work.prompts * work.samples, [], TurnTaker(work.steps)
    recordings, correct = Recordings(episodes * work.steps), []

    def reward(completions: Any, completion_ids: Any, task: list[str], **_: Any) -> list[float]:
        lengths.append(fmean(map(len, completion_ids)))
        taken = [recordings.take(id) for id in task if work.case == "kernels"]
        # The evaluator starts a process for each kernel, and so has nothing to warm up.
        if not taken or not clock.ends:
            return [workload.free_reward(chat[-1]["content"]) for chat in completions]
        verdicts = evaluate(options.kernelbench, taken)
        correct.append(sum(verdicts))
        return list(map(float, verdicts))

    rows = [{"task": id, "prompt": chat} for id, chat in work.chats().items()]
    rows *= -(-work.prompts * work.steps // len(rows))
    settings = trainer_settings(
        options.result.parent / "trl", episodes, options.microbatch, work.steps
    ) | {
        "num_generations": work.samples,
        "max_completion_length": work.reply_tokens,
        "beta": workload.KL_WEIGHT,
        "vllm_importance_sampling_mode": "token_truncate",
        "use_vllm": on_gpu,
        "vllm_mode": "colocate",
        # TRL decodes the replies itself, so vLLM need not.
        "generation_kwargs": {"detokenize": False} if on_gpu else None,
        "vllm_max_model_length": 2 * work.prompt_tokens + work.reply_tokens + 1024,
    }

    def small_engine(**arguments: Any) -> Any:
        from vllm import LLM

        return LLM(**arguments | work.cache_arguments)

    with mock.patch("trl.generation.vllm_generation.LLM", small_engine, create=True):
        trainer = GRPOTrainer(
            model=work.model,
            reward_funcs=reward,
            args=GRPOConfig(**settings | options.settings),
            train_dataset=Dataset.from_list(rows),
            callbacks=[clock],
        )
    phases: list[Counter[str]] = [Counter() for _ in range(work.steps)]
    for name in ("_calculate_rewards", "_generate_and_score_completions"):
        time_calls(trainer, name, clock, phases)
    for name in ("sync_weights", "generate") * on_gpu:
        time_calls(trainer.vllm_generation, name, clock, phases)
    trainer.train()
    measured = {"seconds": clock.turns.seconds[1:], "reply_tokens": lengths[1:], "correct": correct}
    options.result.write_text(json.dumps(measured | {"phases": phases[1:]}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("result", type=Path)
    parser.add_argument("--kernelbench", type=Path)
    parser.add_argument("--microbatch", type=int, required=True)
    parser.add_argument("--settings", type=json.loads, default={})
    main(parser.parse_args())
