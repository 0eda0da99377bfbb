"""Our side: the job of `rl.main`, with every check on."""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.beside_peers import workload
from benchmarks.beside_peers.results import ratio
from benchmarks.beside_peers.turns import Turns
from benchmarks.beside_peers.workload import Recordings, Workload
from rl.actors.generator_handle import GeneratorHandle
from rl.actors.scorer import ScorerHandle
from rl.actors.trainer import TrainerHandle
from rl.config.root import Config
from rl.config.schema import from_tables
from rl.controller.run import Run
from rl.data_rows import read_rows
from rl.problem import Problem
from rl.types import Message, Reply, Request, Verdict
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
        "generator": {"max_new_tokens": work.reply_tokens, "kv_cache_gib": work.cache_gib},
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


def overheads(timeline: Path, spans: list[tuple[float, float]]) -> list[float]:
    """Of each step: the seconds in which none of the three models is in a call."""
    events = json.loads(timeline.read_text().rstrip(",\n") + "]")
    calls = [each for each in events if each["name"] in ("advance", "logprobs", "step")]
    seconds = []
    for start, end in ((1e6 * start, 1e6 * end) for start, end in spans):
        covered, reached = 0.0, start
        for call in sorted(calls, key=lambda call: call["ts"]):
            until = min(call["ts"] + call["dur"], end)
            covered += max(until - max(call["ts"], reached), 0)
            reached = max(reached, until)
        seconds.append((end - start - covered) / 1e6)
    return seconds


def main(options: argparse.Namespace) -> None:
    work, folder = Workload.load(options.workload), options.result.parent
    recordings = Recordings(work.prompts * work.samples * work.steps)
    score, submit, record = ScorerHandle.score, GeneratorHandle.submit, Run.record
    turns = Turns(work.steps)

    async def score_a_recording(handle: ScorerHandle, problem: Problem, reply: Reply) -> Verdict:
        return await score(handle, problem, Reply(recordings.take(problem.id)[1]))

    def submit_uneven(handle: GeneratorHandle, requests: list[Request]) -> Any:
        cut = [replace(each, max_new_tokens=work.uneven_length(each.seed)) for each in requests]
        return submit(handle, cut)

    def record_and_wait(*arguments: Any) -> None:
        """Straight after a sync no call is under way, and this holds up the next."""
        record(*arguments)
        turns.end_step()
        turns.wait()

    tables = settings(work, options.workload, folder, torch.cuda.device_count() > 0)
    tables |= {name: tables.get(name, {}) | more for name, more in options.settings.items()}
    with (
        mock.patch.object(
            ScorerHandle, "score", score_a_recording if work.case == "kernels" else score
        ),
        mock.patch.object(
            GeneratorHandle, "submit", submit_uneven if work.case == "in_flight" else submit
        ),
        mock.patch.object(Run, "record", record_and_wait),
        mock.patch.object(TrainerHandle, "save_model", side_effect=Path.mkdir),
    ):
        run_job(from_tables(tables))
    steps = [row for _, row in read_rows(folder / "run" / "metrics.jsonl")][work.timed]
    idle = overheads(folder / "run/logs/timeline-1.json", turns.spans[work.timed])
    measured = {
        "seconds": turns.seconds[work.timed],
        "reply_tokens": [step["replies/mean_tokens"] for step in steps],
        "correct": [step["verdicts/correct"] for step in steps if work.case == "kernels"],
        "overhead_share": ratio(idle, turns.seconds[work.timed]),
        "trainer_peak_gib": steps[-1].get("memory/trainer_peak_gib"),
        "phases": [{key: step[key] for key in step if key.startswith("time/")} for step in steps],
    }
    if work.case != "in_flight":  # With overlap, no phase holds all of the sampling.
        tokens = [work.prompts * work.samples * step["replies/mean_tokens"] for step in steps]
        sampling = [step["time/generate"] for step in steps]
        measured["sampled_tokens_per_second"] = ratio(tokens, sampling)
    options.result.write_text(json.dumps(measured))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("result", type=Path)
    parser.add_argument("--settings", type=json.loads, default={})
    main(parser.parse_args())
