"""Our side: the job of `rl.main`, with every check on."""

import argparse
import itertools
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.beside_peers import workload
from benchmarks.beside_peers.results import spread
from benchmarks.beside_peers.workload import Recordings, Workload
from rl.actors.scorer import ScorerHandle
from rl.actors.trainer import TrainerHandle
from rl.config.root import Config
from rl.config.schema import from_tables
from rl.controller.run import Run
from rl.data_rows import read_rows
from rl.problem import Problem
from rl.types import Message, Reply, Verdict
from rl.workflows.train import run_job


@dataclass
class FreeTask:
    id: str
    chat: list[Message]

    def prompt(self) -> list[Message]:
        return self.chat

    def score(self, reply: Reply) -> float:
        return workload.free_reward(reply.text)


def tasks(config: Config) -> list[FreeTask]:
    return [FreeTask(*each) for each in Workload.load(config.tasks.sources[0]).chats().items()]


def settings(work: Workload, file: str, folder: Path, on_gpu: bool) -> dict[str, Any]:
    chosen = {"factory": "benchmarks.beside_peers.ours:tasks", "sources": [file]}
    if work.case == "kernels":
        (problems := folder / "problems").mkdir()
        for id, problem in workload.PROBLEMS.items():
            (problems / f"{id}.py").write_text(problem.source)
        chosen = {"sources": [str(problems)]}
    return {
        "run": {
            "output_dir": str(folder / "run"),
            "steps": work.steps,
            "prompts_per_step": work.prompts,
            "samples_per_prompt": work.samples,
        },
        "model": {"name": work.model},
        "tasks": chosen,
        "generator": {"max_new_tokens": work.reply_tokens},
        "trainer": {
            "learning_rate": workload.LEARNING_RATE,
            "compile": on_gpu,
            "microbatch_tokens": workload.microbatch_tokens(),
        },
        "reference": {"microbatch_tokens": workload.microbatch_tokens()},
        "loss": {"name": "grpo", "kl_weight": workload.KL_WEIGHT},
        "scorer": {"spares": 8} if work.case == "kernels" else {"device": "cpu"},
        "checkpoint": {"every": 0},
        "logging": {"timeline": True},
    }


def overhead_shares(timeline: Path, ends: list[float]) -> list[float]:
    """Of each step after the first: the time in which none of the three models is in a call."""
    events = json.loads(timeline.read_text().rstrip(",\n") + "]")
    calls = [each for each in events if each["name"] in ("advance", "logprobs", "step")]
    shares = []
    for start, end in itertools.pairwise(1e6 * each for each in ends):
        covered, reached = 0.0, start
        for call in sorted(calls, key=lambda call: call["ts"]):
            until = min(call["ts"] + call["dur"], end)
            covered += max(until - max(call["ts"], reached), 0)
            reached = max(reached, until)
        shares.append(1 - covered / (end - start))
    return shares


def main(options: argparse.Namespace) -> None:
    work, folder = Workload.load(options.workload), options.result.parent
    recordings = Recordings(work.prompts * work.samples * work.steps)
    score, record, ends = ScorerHandle.score, Run.record, []

    async def score_a_recording(handle: ScorerHandle, problem: Problem, reply: Reply) -> Verdict:
        return await score(handle, problem, Reply(recordings.take(problem.id)[1]))

    def record_and_note(*arguments: Any) -> None:
        record(*arguments)
        ends.append(time.monotonic())

    tables = settings(work, options.workload, folder, torch.cuda.device_count() > 0)
    tables |= {name: tables.get(name, {}) | more for name, more in options.settings.items()}
    with (
        mock.patch.object(
            ScorerHandle, "score", score_a_recording if work.case == "kernels" else score
        ),
        mock.patch.object(Run, "record", record_and_note),
        mock.patch.object(TrainerHandle, "save_model"),
    ):
        run_job(from_tables(tables))
    steps = [row for _, row in read_rows(folder / "run" / "metrics.jsonl")][1:]
    episodes = work.prompts * work.samples
    measured = {
        "step_ends": ends,
        "reply_tokens": [step["replies/mean_tokens"] for step in steps],
        "correct": [step["verdicts/correct"] for step in steps if work.case == "kernels"],
        "sampled_tokens_per_second": spread(
            [episodes * step["replies/mean_tokens"] / step["time/generate"] for step in steps]
        ),
        "overhead_share": spread(overhead_shares(folder / "run/logs/timeline-1.json", ends)),
        "trainer_peak_gib": steps[-1].get("memory/trainer_peak_gib"),
        "phases": [{key: step[key] for key in step if key.startswith("time/")} for step in steps],
    }
    options.result.write_text(json.dumps(measured))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("result", type=Path)
    parser.add_argument("--settings", type=json.loads, default={})
    main(parser.parse_args())
