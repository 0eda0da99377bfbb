"""Judges a long mix in which a tenth crash or hang, and looks for what is left behind.

python -m benchmarks.scorer.soak [--count 2000]
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.scorer import results, submissions
from benchmarks.scorer.throughput import judge_all
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge

STAGES = 4


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--timeout", type=float, default=5.0, help="scorer.timeout")
    options = parser.parse_args()
    gpus = gpus_for(options.device)[:1]
    config = ScorerConfig(timeout=options.timeout, kernel_timeout=0.5, time_compiled=False)
    batch = submissions.mixed(options.count, seed=1, harmful=0.1)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = folder
        held = {"before": _held(folder, bool(gpus))}
        with Judge(config, RewardConfig(), gpus) as judge:
            started = time.perf_counter()
            for stage in range(STAGES):
                rows += judge_all(judge, batch[stage::STAGES], started, options)
                # Lets the last clean processes finish starting.
                time.sleep(1.5)
                held[f"after {len(rows)}"] = _held(folder, bool(gpus))
                results.progress(options, str(held))
        held["closed"] = _held(folder, bool(gpus))
    unexpected = [row for row in rows if not row["as_expected"]]
    summary = {"submissions": len(rows), "unexpected": len(unexpected), "held": held}
    results.report(options, summary | {"seconds": max(row["done_at"] for row in rows)}, unexpected)


def _held(folder: str, on_gpu: bool) -> dict[str, int]:
    """Processes are found by their working folder, so that one that lost its parent counts too."""
    processes = [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(folder)
    ]
    everyone = [psutil.Process(), *processes]
    held = {
        "processes": len(processes),
        "files": sum(1 for _ in Path(folder).rglob("*")),
        "descriptors": sum(process.num_fds() for process in everyone),
        "host_mib": sum(process.memory_full_info().pss for process in everyone) >> 20,
    }
    return held | {"gpu_mib": int(results.ask_nvidia_smi("memory.used"))} if on_gpu else held


if __name__ == "__main__":
    main()
