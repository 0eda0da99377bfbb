"""Groups of right kernels for KernelBench's level 2 at full size, beside its own evaluator.

python -m benchmarks.scorer.groups FOLDER ... --kernelbench CHECKOUT

Each FOLDER is a case of `benchmarks.scorer.public_kernels`. A group is its kernel eight times, each
spelt differently, so that each is compiled, verified and timed. Every problem has two groups: the
first pays for studying it and timing its baseline, and the second is as in a later training step.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import peer, results
from benchmarks.scorer.public_kernels import Case, read_case
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.judge import Judge
from rl.types import Reply

GROUP = 8


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    require_gpu("Full sizes are judged only there.")
    cases = list(map(read_case, options.folders))
    summary: dict[str, Any] = {}
    rows: list[dict[str, Any]] = []

    def record(name: str, started: float, correct: list[bool]) -> None:
        rate = len(correct) / (time.perf_counter() - started)
        summary[name] = {"submissions": len(correct), "correct": sum(correct), "per_second": rate}
        results.progress(options, str(summary))

    def judge_one(case: Case) -> bool:
        verdict = judge.judge(case[0], Reply(case[1]))
        done_at = time.perf_counter() - started
        rows.append({"problem": case[0].id, "done_at": done_at, "feedback": verdict.feedback})
        return verdict.status == "correct"

    started = time.perf_counter()
    # The evaluator times no torch.compile either.
    with (
        Judge(ScorerConfig(time_compiled=False), RewardConfig(), [0]) as judge,
        ThreadPoolExecutor(judge.workers) as pool,
    ):
        for step, name in enumerate(("first_groups", "later_groups")):
            batch = [
                (problem, f"{code}\nSPELLING = {step * GROUP + member}\n")
                for problem, code in cases
                for member in range(GROUP)
            ]
            record(name, started, list(pool.map(judge_one, batch)))
            started = time.perf_counter()
    if options.kernelbench:
        # It shares nothing within a group, so one member of each tells its rate.
        jobs = [peer.Job(problem.source, code, timed=True) for problem, code in cases]
        answers = peer.evaluate_in_new_processes(options.kernelbench, jobs, at_once=1)
        record("peer", started, [answer["correct"] for answer in answers])
    results.report(options, summary, rows)


if __name__ == "__main__":
    main()
