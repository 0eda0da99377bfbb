"""Scores the same kernels 20 times each, idle and with the queue full, and reports the spread.

python -m benchmarks.scorer.repeatability
"""

import dataclasses
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import results, submissions
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue import kernels, problems

KERNELS = {
    "softmax, 2560 x 4096": (
        dataclasses.replace(submissions.SOFTMAX, shapes=({"rows": 2560},)),
        kernels.softmax(),
    ),
    "layer norm, 4096 x 4096": (submissions.LAYER_NORM, kernels.layer_norm()),
    "float16 matmul, 1024 x 1024 x 4096": (
        dataclasses.replace(problems.GEMM, shapes=({"M": 1024, "N": 1024, "K": 4096},)),
        kernels.matmul(depth=64),
    ),
}


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--times", type=int, default=20)
    options = parser.parse_args()
    require_gpu()
    rows: list[dict[str, Any]] = []

    def measure(name: str, load: str, repeat: int) -> None:
        problem, code = KERNELS[name]
        # Both are made distinct, so that the kernel and its baseline are measured anew each time.
        problem = dataclasses.replace(problem, id=f"{problem.id}-{load}-{repeat}")
        verdict = judge.judge(problem, Reply(code))
        if verdict.speedup is None:
            raise SystemExit(f"{name} was not timed: {verdict.feedback}")
        seconds = verdict.details["timings"][0]["candidate"]["seconds"]
        rows.append({"kernel": name, "load": load, "speedup": verdict.speedup, "seconds": seconds})
        results.progress(options, str(rows[-1]))

    config = ScorerConfig(time_compiled=False)
    with Judge(config, RewardConfig(), gpus_for("cuda")[:1]) as judge:
        jobs = [(name, repeat) for name in KERNELS for repeat in range(options.times)]
        random.Random(0).shuffle(jobs)
        with ThreadPoolExecutor(judge.workers) as pool:
            list(pool.map(lambda job: measure(job[0], "queue full", job[1]), jobs))
        for name, repeat in jobs:
            measure(name, "idle", repeat)
    results.report(options, {name: _spread(rows, name) for name in KERNELS}, rows)


def _spread(rows: list[dict[str, Any]], name: str) -> dict[str, Any]:
    """Each load's extremes, against the median of both."""
    own = [row for row in rows if row["kernel"] == name]
    middle = statistics.median(row["speedup"] for row in own)
    summary: dict[str, Any] = {
        "microseconds": 1e6 * statistics.median(row["seconds"] for row in own),
        "speedup": middle,
    }
    for load in ("idle", "queue full"):
        off = [row["speedup"] / middle - 1 for row in own if row["load"] == load]
        summary[load] = f"{min(off):+.2%} to {max(off):+.2%}"
    return summary


if __name__ == "__main__":
    main()
