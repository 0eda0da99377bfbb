"""Judges the test suite's solutions on a GPU, and prints each one's verdict as a line of JSON.

python -m benchmarks.problems.solutions [ID ...]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import KernelsmithError
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.tasks.catalog import find_problem
from rl.types import Reply

SOLUTIONS = Path(__file__).parents[2] / "tests" / "solutions"


def measure(judge: Judge, name: str) -> dict[str, Any]:
    problem = find_problem(name)
    row = {"version": 1, "id": name, "suite": problem.suite, "level": problem.level}
    try:
        verdict = judge.judge(problem, Reply((SOLUTIONS / f"{name}.py").read_text()))
    except KernelsmithError as error:
        return row | {"status": "error", "feedback": str(error)}
    return row | {
        "status": verdict.status,
        "speedup": verdict.speedup,
        "device": verdict.details["device"],
        "feedback": verdict.feedback,
    }


def main(names: list[str]) -> int:
    require_gpu()
    names = names or sorted(path.stem for path in SOLUTIONS.glob("*.py"))
    all_correct = True
    with (
        Judge(ScorerConfig(time_compiled=False), RewardConfig(), gpus_for("cuda")) as judge,
        ThreadPoolExecutor(judge.workers) as threads,
    ):
        for done in as_completed([threads.submit(measure, judge, name) for name in names]):
            print(json.dumps(done.result()), flush=True)
            all_correct &= done.result()["status"] == "correct"
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
