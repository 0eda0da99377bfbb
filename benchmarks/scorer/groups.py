"""Groups of right kernels at full size, as training sends them.

python -m benchmarks.scorer.groups FOLDER ... --kernelbench CHECKOUT
python -m benchmarks.scorer.groups --schedules gemm_nn_2048x64x512 ... --shared --spares 16

Each FOLDER is a case of `benchmarks.scorer.public_kernels`. A group is its kernel eight times, each
spelt differently, so that each is compiled, verified and timed. With `--schedules`, a group is
eight random schedules of a product. Every problem has two groups: the first pays for studying it
and timing its baseline, and the second is as in a later training step.
"""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import peer, results
from benchmarks.scorer.public_kernels import Case, read_case
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.forms.cards import CARDS
from rl.scoring.judge import Judge
from rl.tasks.catalog import find_problem
from rl.tasks.suites.scheduled import solution, valid_schedules
from rl.types import Reply

GROUP = 8


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--schedules", nargs="+", default=[], metavar="ID", help="of gemm or gptq")
    parser.add_argument("--shared", action="store_true", help="as if other roles used the GPU too")
    parser.add_argument("--spares", type=int, default=0, help="scorer.spares")
    parser.add_argument("--workers", type=int, default=0, help="scorer.workers")
    options = parser.parse_args()
    require_gpu("Full sizes are judged only there.")
    cases = list(map(read_case, options.folders))
    groups = [*map(_spellings, cases), *map(_schedules, options.schedules)]
    if not groups:
        parser.error("name a FOLDER, or --schedules")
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
    config = ScorerConfig(time_compiled=False, spares=options.spares, workers=options.workers)
    turn = contextlib.nullcontext if options.shared else None
    with (
        Judge(config, RewardConfig(), [0], turn) as judge,
        ThreadPoolExecutor(judge.workers) as pool,
    ):
        for step, name in enumerate(("first_groups", "later_groups")):
            batch = [case for both in groups for case in both[step * GROUP :][:GROUP]]
            record(name, started, list(pool.map(judge_one, batch)))
            started = time.perf_counter()
    if options.kernelbench and cases:
        # It shares nothing within a group, so one member of each tells its rate.
        jobs = [peer.Job(problem.source, code, timed=True) for problem, code in cases]
        answers = peer.evaluate_in_new_processes(options.kernelbench, jobs, at_once=1)
        record("peer", started, [answer["correct"] for answer in answers])
    results.report(options, summary, rows)


def _spellings(case: Case) -> list[Case]:
    return [(case[0], f"{case[1]}\nSPELLING = {number}\n") for number in range(2 * GROUP)]


def _schedules(id: str) -> list[Case]:
    problem = find_problem(id)
    drawn = random.Random(id).sample(valid_schedules(problem, CARDS["H100"]), 2 * GROUP)
    return [(problem, solution(problem, schedule)) for schedule in drawn]


if __name__ == "__main__":
    main()
