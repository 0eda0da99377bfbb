"""Watches the memory, open files, threads and time per step of a long run.

    python -m benchmarks.faults.long_run [--steps 1000]

On the CPU, with a tiny model, all four actors and a checkpoint every 10 steps. Each figure is the
median over a tenth of the run, of the sum over all processes. The first tenth warms up; it exits
with 1 if the last tenth has grown beyond the second.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.needs import refuse
from tests.runs import Job
from tests.tiny_models import write_tiny_model
from tests.toy_task import toy_settings

# Processor time, as the clock's also measures whatever else the machine is doing.
ALLOWED_GROWTH = {"rss_mib": 1.02, "open_files": 1.02, "threads": 1.02, "cpu_ms_per_step": 1.25}
# A tenth of the run must last for several samples.
FEWEST_STEPS = 200


def sample(processes: list[psutil.Process]) -> dict[str, float]:
    return {
        "rss_mib": sum(each.memory_info().rss for each in processes) / 2**20,
        "open_files": sum(each.num_fds() for each in processes),
        "threads": sum(each.num_threads() for each in processes),
        "cpu": sum(sum(each.cpu_times()[:2]) for each in processes),
    }


def summarise(samples: list[dict[str, float]], seconds: list[float]) -> dict[str, float]:
    first, last = samples[0], samples[-1]
    held = ("rss_mib", "open_files", "threads")
    return {
        **{key: round(statistics.median(each[key] for each in samples), 1) for key in held},
        "cpu_ms_per_step": round(1e3 * (last["cpu"] - first["cpu"]) / (last["at"] - first["at"])),
        "ms_per_step": round(1e3 * statistics.median(seconds)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help=f"{FEWEST_STEPS} or more")
    steps = parser.parse_args().steps
    if steps < FEWEST_STEPS:
        refuse(f"this benchmark needs {FEWEST_STEPS} steps or more, as it compares their tenths.")
    with tempfile.TemporaryDirectory(prefix="long-run-") as scratch:
        settings = toy_settings(
            write_tiny_model(Path(scratch, "model"), "llama"),
            Path(scratch, "run"),
            run={"steps": steps, "prompts_per_step": 1, "samples_per_prompt": 4},
            generator={"max_new_tokens": 4},
            # So low that the task is not solved, and the last steps are as much work as the first.
            trainer={"learning_rate": 1e-4},
            checkpoint={"every": 10},
        )
        job = Job(settings).wait_for(f" 1/{steps}")
        processes, samples = job.processes(), []
        while job.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                at = (job.folder / "metrics.jsonl").read_bytes().count(b"\n")
                samples.append({"at": at, **sample(processes)})
            time.sleep(0.25)
        seconds = [line["time/step"] for line in job.wait().lines("metrics.jsonl")]
    width = steps // 10
    tenths = [
        summarise(
            [each for each in samples if start <= each["at"] < start + width],
            seconds[start : start + width],
        )
        for start in range(0, 10 * width, width)
    ]
    flat = {key: tenths[-1][key] <= most * tenths[1][key] for key, most in ALLOWED_GROWTH.items()}
    curves = {key: [tenth[key] for tenth in tenths] for key in tenths[0]}
    print(json.dumps({"steps": steps, "flat": flat, **curves}))
    return 0 if all(flat.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
