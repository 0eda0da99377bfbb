"""Runs a training job and reports its wall time, its peak memory and its curve.

    python benchmarks/job/measure.py --config quickstart --run.output-dir runs/measured

Memory is the proportional set size summed over all the job's processes, sampled twice a second.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from rl.config.flags import parse_command_line


def memory(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def main() -> int:
    config, _ = parse_command_line(sys.argv[1:], "measure.py", __doc__, {})
    began, peak = time.monotonic(), 0
    with subprocess.Popen([sys.executable, "-m", "rl.main", *sys.argv[1:]]) as job:
        root = psutil.Process(job.pid)
        while job.poll() is None:
            peak = max(peak, memory(root))
            time.sleep(0.5)
    if job.returncode:
        return job.returncode
    lines = (Path(config.run.output_dir) / "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines]
    curves = ("reward/mean", "kernels/correct_rate", "grad_norm", "logprob/abs_diff_max")
    summary = {
        "wall_seconds": round(time.monotonic() - began),
        "peak_gib": round(peak / 2**30, 2),
        "median_seconds": {
            key: statistics.median(step[key] for step in steps)
            for key in steps[0]
            if key.startswith("time/")
        },
        "curves": {key: [step[key] for step in steps] for key in curves},
    }
    print(json.dumps(summary))
    return 0


if __name__ == "__main__":
    sys.exit(main())
