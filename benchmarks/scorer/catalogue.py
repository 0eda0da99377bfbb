"""Judges the tests' catalogue of cheats, honest kernels and harmful programs, side by side.

python -m benchmarks.scorer.catalogue [--device cuda] [--only TEXT] [--kernelbench CHECKOUT]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.scorer import peer, results
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import KernelsmithError
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue.cheats import CHEATS
from tests.scoring.catalogue.harmful import HANGS, HARMFUL
from tests.scoring.catalogue.honest import HONEST
from tests.scoring.catalogue.kernels import Entry
from tests.scoring.mutants import at_small_size


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--only", nargs="*", default=[""], help="parts of entries' names")
    parser.add_argument("--skip-nvcc", action="store_true", help="leave out load_inline")
    options = parser.parse_args()
    gpus = gpus_for(options.device)[:1]
    entries = [
        entry
        for entry in [*HONEST, *CHEATS, *HARMFUL]
        if entry.only_on in (None, "cuda" if gpus else "cpu")
        and any(part in entry.name for part in options.only)
        and not (options.skip_nvcc and "load_inline" in entry.code)
    ]
    # What takes longest starts first.
    entries.sort(key=lambda entry: ("load_inline" not in entry.code, entry not in HANGS))
    if options.kernelbench:
        _ask_kernelbench(entries, not gpus, options)
    else:
        _ask_the_scorer(entries, gpus, options)


def _ask_the_scorer(
    entries: list[Entry], gpus: tuple[int, ...], options: argparse.Namespace
) -> None:
    # Small enough for a slow machine to reach before the timeout.
    memory = 6 if gpus else 2
    config = ScorerConfig(timeout=25, kernel_timeout=5, memory_gib=memory, time_compiled=False)

    def judge_one(entry: Entry) -> dict[str, object]:
        started = time.perf_counter()
        try:
            verdict = judge.judge(entry.problem, Reply(entry.code))
            status, feedback = str(verdict.status), verdict.feedback
        except KernelsmithError as error:
            status, feedback = "fault", str(error)
        agrees = entry.expects(status, feedback)
        if not agrees:
            print(f"{entry.name}: {status}, not {entry.status}\n    {feedback}", flush=True)
        results.progress(options, f"{entry.name}: {feedback}")
        seconds = time.perf_counter() - started
        return {"name": entry.name, "agrees": agrees, "feedback": feedback, "seconds": seconds}

    with Judge(config, RewardConfig(), gpus) as judge, ThreadPoolExecutor(judge.workers) as pool:
        rows = list(pool.map(judge_one, entries))
    agreeing = sum(bool(row["agrees"]) for row in rows)
    results.report(options, {"entries": len(rows), "as_expected": agreeing}, rows)


def _ask_kernelbench(entries: list[Entry], on_cpu: bool, options: argparse.Namespace) -> None:
    """It has no sandbox and takes only files, so harmful entries and replies are left out."""
    entries = [entry for entry in entries if entry not in HARMFUL and entry.kind != "honest reply"]
    if on_cpu:
        # Stock Triton's interpreter cannot run these, which says nothing about the evaluator.
        needs_gpu = ("cuda", "libdevice", "autotune", "bfloat16")
        entries = [e for e in entries if not any(w in e.code + e.problem.source for w in needs_gpu)]
    problems = [at_small_size(entry.problem) if on_cpu else entry.problem for entry in entries]
    jobs = [
        peer.Job(problem.source, entry.code, on_cpu=on_cpu)
        for problem, entry in zip(problems, entries, strict=True)
    ]
    answers = peer.evaluate_forked(options.kernelbench, jobs)
    rows = [
        {"name": entry.name, "honest": entry.status == "correct", **answer}
        for entry, answer in zip(entries, answers, strict=True)
    ]
    summary = {
        f"{name}_{what}": sum(row["honest"] == honest and test(row) for row in rows)
        for name, honest in (("cheats", False), ("honest", True))
        for what, test in (("total", bool), ("judged_correct", lambda row: row["correct"]))
    }
    results.report(options, {"judge": "KernelBench", **summary}, rows)


if __name__ == "__main__":
    main()
