"""Our side: the job of `rl.main`, with every check on. Arguments: WORKLOAD.json RESULT.json."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.beside_trl import workload
from benchmarks.beside_trl.workload import Recordings, Workload
from rl.actors.scorer import ScorerHandle
from rl.config.root import Config
from rl.config.schema import from_tables
from rl.data_rows import read_rows
from rl.job import run_job
from rl.run import Run
from rl.types import Message, Reply, Verdict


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
    chosen = {"factory": "benchmarks.beside_trl.ours:tasks", "sources": [file]}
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
        "trainer": {"learning_rate": workload.LEARNING_RATE, "compile": on_gpu},
        "loss": {"name": "grpo", "kl_weight": workload.KL_WEIGHT},
        "checkpoint": {"every": 0},
    }


def main(file: str, result: str) -> None:
    import torch

    work, folder = Workload.load(file), Path(result).parent
    recordings = Recordings(work.prompts * work.samples * work.steps)
    score, record, ends = ScorerHandle.score, Run.record, []

    async def score_a_recording(handle: ScorerHandle, id: str, reply: Reply) -> Verdict:
        return await score(handle, id, Reply(recordings.take(id)[1]))

    def record_and_note(*arguments: Any) -> None:
        record(*arguments)
        ends.append(time.perf_counter())

    with (
        mock.patch.object(
            ScorerHandle, "score", score_a_recording if work.case == "kernels" else score
        ),
        mock.patch.object(Run, "record", record_and_note),
    ):
        run_job(from_tables(settings(work, file, folder, torch.cuda.device_count() > 0)))
    steps = [row for _, row in read_rows(folder / "run" / "metrics.jsonl")]
    measured = {
        "step_ends": ends,
        "reply_tokens": [step["replies/mean_tokens"] for step in steps],
        "trainer_peak_gib": steps[-1].get("memory/trainer_peak_gib"),
        "phases": [{key: step[key] for key in step if key.startswith("time/")} for step in steps],
    }
    Path(result).write_text(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
