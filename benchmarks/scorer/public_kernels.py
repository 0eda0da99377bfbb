"""Other people's kernels under both sets of rules, beside KernelBench's own evaluator.

python -m benchmarks.scorer.public_kernels FOLDER [--kernelbench CHECKOUT] [--out FILE]

Each folder in FOLDER has `problem.py`, `candidate.py` and a `meta.json` with KernelBench's `level`.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import peer, results
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import KernelsmithError
from rl.problem import Problem
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.tasks.public_suites import KERNELBENCH, leveled_fields
from rl.types import Reply


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if options.kernelbench:
        require_gpu("Without --kernelbench, the Scorer alone judges them on the CPU.")
    cases = [_read(meta.parent) for meta in sorted(options.folder.glob("*/meta.json"))]
    if not cases:
        parser.error(f"{options.folder} has no folder with a meta.json.")
    rows: list[dict[str, Any]] = [{"name": problem.origin} for problem, _ in cases]
    summary: dict[str, Any] = {"kernels": len(rows)}

    def judge_one(judge: Judge, case: tuple[Problem, str]) -> dict[str, Any]:
        try:
            verdict = judge.judge(case[0], Reply(case[1]))
            found = {"status": verdict.status, "feedback": verdict.feedback}
        except KernelsmithError as error:
            found = {"status": type(error).__name__, "feedback": str(error)}
        results.progress(options, f"{case[0].origin} {found}")
        return found

    for checks in ("strict", "kernelbench"):
        config = ScorerConfig(checks=checks, time_compiled=False)
        with (
            Judge(config, RewardConfig(), gpus_for(options.device)[:1]) as judge,
            ThreadPoolExecutor(judge.workers) as pool,
        ):
            for row, found in zip(rows, pool.map(partial(judge_one, judge), cases), strict=True):
                row[checks] = found
        summary[checks] = Counter(row[checks]["status"] for row in rows)
    if options.kernelbench:
        jobs = [peer.Job(problem.source, code) for problem, code in cases]
        answers = peer.evaluate_in_new_processes(options.kernelbench, jobs, at_once=4)
        for row, answer in zip(rows, answers, strict=True):
            row["peer"] = answer
        summary["peer_correct"] = sum(answer["correct"] for answer in answers)
        summary["agree_under_its_rules"] = sum(
            row["peer"]["correct"] == (row["kernelbench"]["status"] == "correct") for row in rows
        )
    results.report(options, summary, rows)


def _read(folder: Path) -> tuple[Problem, str]:
    level = json.loads((folder / "meta.json").read_text())["level"]
    fields = leveled_fields(folder.name, level, KERNELBENCH)
    problem = Problem(source=(folder / "problem.py").read_text(), origin=folder.name, **fields)
    return problem, (folder / "candidate.py").read_text()


if __name__ == "__main__":
    main()
