"""Submissions a second, with every check on and cold caches, beside KernelBench's evaluator.

python -m benchmarks.scorer.throughput --kernelbench CHECKOUT
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import peer, results, submissions
from benchmarks.scorer.submissions import Submission
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.types import Reply


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--count", type=int, default=200, help="correct submissions")
    parser.add_argument("--mixed", type=int, default=200, help="submissions in the realistic mix")
    parser.add_argument("--peer-alone", type=int, default=20, help="for the peer, one at a time")
    parser.add_argument("--peer-together", type=int, default=48, help="for the peer, side by side")
    parser.add_argument("--spares", type=int, default=0, help="scorer.spares")
    options = parser.parse_args()
    if options.kernelbench:
        require_gpu("Without --kernelbench, the Scorer alone is measured on the CPU.")
    right = submissions.correct(options.count)
    config = ScorerConfig(spares=options.spares)
    summary: dict[str, Any] = {}

    started = time.perf_counter()
    with Judge(config, RewardConfig(), gpus_for(options.device)[:1]) as judge:
        rows = judge_all(judge, right, started, options)
        summary["correct"] = _rates(rows)
        if options.mixed:
            mixed = judge_all(
                judge, submissions.mixed(options.mixed, seed=0), time.perf_counter(), options
            )
            summary["mixed"] = _rates(mixed)
            rows += mixed

    for name, count, at_once in (
        ("peer_alone", options.peer_alone, 1),
        ("peer_together", options.peer_together, os.cpu_count() or 1),
    ):
        if options.kernelbench and count:
            jobs = [peer.Job(each.problem.source, each.code, timed=True) for each in right[:count]]
            started = time.perf_counter()
            answers = peer.evaluate_in_new_processes(options.kernelbench, jobs, at_once)
            rate = len(jobs) / (time.perf_counter() - started)
            summary[name] = {
                "submissions": len(jobs),
                "as_expected": sum(answer["correct"] for answer in answers),
                "per_second": rate,
                "scorer_is_faster_by": summary["correct"]["per_second"] / rate,
            }
            results.progress(options, str(summary))
            rows += [{"peer": name, **answer} for answer in answers]
    results.report(options, summary, rows)


def judge_all(
    judge: Judge, batch: list[Submission], started: float, options: argparse.Namespace
) -> list[dict[str, Any]]:
    def judge_one(submission: Submission) -> dict[str, Any]:
        verdict = judge.judge(submission.problem, Reply(submission.code))
        results.progress(options, verdict.feedback)
        return {
            "problem": submission.problem.id,
            "as_expected": verdict.status == submission.status,
            "feedback": verdict.feedback,
            "done_at": time.perf_counter() - started,
        }

    with ThreadPoolExecutor(judge.workers) as pool:
        return list(pool.map(judge_one, batch))


def _rates(rows: list[dict[str, Any]]) -> dict[str, Any]:
    times = sorted(row["done_at"] for row in rows)
    half = len(times) // 2
    return {
        "submissions": len(rows),
        "as_expected": sum(row["as_expected"] for row in rows),
        "seconds": times[-1],
        "first_verdict_after": times[0],
        "per_second": len(rows) / times[-1],
        "per_second_in_second_half": (len(times) - 1 - half) / (times[-1] - times[half]),
    }


if __name__ == "__main__":
    main()
