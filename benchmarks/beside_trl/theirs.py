"""TRL's side: `GRPOTrainer` with colocated vLLM, and KernelBench's evaluator for kernels.

Like ours it keeps float32 master weights and computes in bf16.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.beside_trl import workload
from benchmarks.beside_trl.workload import Recordings, Workload
from benchmarks.scorer import peer


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def main(options: argparse.Namespace) -> None:
    work, on_gpu = Workload.load(options.workload), torch.cuda.is_available()
    episodes, lengths, clock = work.prompts * work.samples, [], StepClock()
    recordings = Recordings(episodes * work.steps)

    def reward(completions: Any, completion_ids: Any, task: list[str], **_: Any) -> list[float]:
        lengths.append(fmean(map(len, completion_ids)))
        if work.case != "kernels":
            return [workload.free_reward(chat[-1]["content"]) for chat in completions]
        taken = map(recordings.take, task)
        jobs = [peer.Job(problem.source, code, timed=True) for problem, code in taken]
        answers = peer.evaluate_in_new_processes(options.kernelbench, jobs, at_once=1)
        return [float(answer["correct"]) for answer in answers]

    rows = [{"task": id, "prompt": chat} for id, chat in work.chats().items()]
    rows *= -(-work.prompts * work.steps // len(rows))
    microbatch = min(options.microbatch, episodes)
    settings = {
        "output_dir": str(options.result.parent / "trl"),
        "max_steps": work.steps,
        "num_generations": work.samples,
        "per_device_train_batch_size": microbatch,
        "gradient_accumulation_steps": episodes // microbatch,
        "max_completion_length": work.reply_tokens,
        "learning_rate": workload.LEARNING_RATE,
        "loss_type": "grpo",
        "beta": workload.KL_WEIGHT,
        "vllm_importance_sampling_mode": "token_truncate",
        "use_vllm": on_gpu,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": 0.2,
        "vllm_max_model_length": 2 * work.prompt_tokens + work.reply_tokens + 1024,
        "bf16": on_gpu,
        "use_cpu": not on_gpu,
        "save_strategy": "no",
        "report_to": "none",
    }
    trainer = GRPOTrainer(
        model=work.model,
        reward_funcs=reward,
        args=GRPOConfig(**settings | options.settings),
        train_dataset=Dataset.from_list(rows),
        callbacks=[clock],
    )
    # vLLM and the reference share this process, and are not the trainer's memory.
    others = torch.cuda.memory_allocated() - sum(each.nbytes for each in trainer.model.parameters())
    trainer.train()
    peak = (torch.cuda.max_memory_allocated() - others) / 2**30 if on_gpu else None
    measured = {"step_ends": clock.ends, "reply_tokens": lengths, "trainer_peak_gib": peak}
    options.result.write_text(json.dumps(measured))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("result", type=Path)
    parser.add_argument("--kernelbench", type=Path)
    parser.add_argument("--microbatch", type=int, default=4)
    parser.add_argument("--settings", type=json.loads, default={})
    main(parser.parse_args())
