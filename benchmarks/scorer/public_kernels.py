"""Other people's kernels under both sets of rules, beside KernelBench's own evaluator.

python -m benchmarks.scorer.public_kernels FOLDER [--kernelbench CHECKOUT] [--out FILE]

Each folder in FOLDER has `problem.py`, `candidate.py` and a `meta.json` with KernelBench's `level`.
Verdicts are kept in FOLDER as they come, so that a run goes on where the last one stopped.
"""

import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.scorer import peer, results
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import KernelsmithError
from rl.problem import Problem
from rl.scoring.devices import gpus_for
from rl.scoring.judge import SCORER_VERSION, Judge
from rl.tasks.public_suites import KERNELBENCH, leveled_fields
from rl.types import Reply

RULES = ("strict", "kernelbench")
Case = tuple[Problem, str]


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rules", nargs="*", choices=RULES, default=RULES)
    parser.add_argument("--at-once", type=int, default=4, help="kernels in flight")
    options = parser.parse_args()
    if options.kernelbench:
        require_gpu("Without --kernelbench, the Scorer alone judges them on the CPU.")
    folders = sorted(meta.parent for meta in options.folder.glob("*/meta.json"))
    if not folders:
        parser.error(f"{options.folder} has no folder with a meta.json.")
    gpus = gpus_for(options.device)[:1]
    rows: list[dict[str, Any]] = [{"name": folder.name} for folder in folders]
    summary: dict[str, Any] = {"kernels": len(rows)}

    def column(name: str, work: Callable[[Case], dict[str, Any]]) -> None:
        def kept(folder: Path) -> dict[str, Any]:
            path = folder / f"{name}-{SCORER_VERSION}-{'gpu' if gpus else 'cpu'}.json"
            if not path.exists():
                path.write_text(json.dumps(work(read_case(folder))))
            return json.loads(path.read_text())

        with ThreadPoolExecutor(options.at_once) as pool:
            for row, found in zip(rows, pool.map(kept, folders), strict=True):
                row[name] = found

    for rules in options.rules:
        config = ScorerConfig(checks=rules, time_compiled=False, spares=options.at_once)
        with Judge(config, RewardConfig(), gpus) as judge:
            column(rules, lambda case: _verdict(judge, case))
        summary[rules] = Counter(row[rules]["status"] for row in rows)
    if options.kernelbench:
        column("peer", lambda case: _peers_verdict(options.kernelbench, case))
        summary["peer_correct"] = sum(row["peer"]["correct"] for row in rows)
    if options.kernelbench and "kernelbench" in options.rules:
        summary["agree_under_its_rules"] = sum(
            row["peer"]["correct"] == (row["kernelbench"]["status"] == "correct") for row in rows
        )
    results.report(options, summary, rows)


def _verdict(judge: Judge, case: Case) -> dict[str, Any]:
    try:
        verdict = judge.judge(case[0], Reply(case[1]))
    except KernelsmithError as error:
        return {"status": type(error).__name__, "feedback": str(error)}
    return {"status": verdict.status, "feedback": verdict.feedback}


def _peers_verdict(checkout: Path, case: Case) -> dict[str, Any]:
    return peer.evaluate_forked(checkout, [peer.Job(case[0].source, case[1])])[0]


def read_case(folder: Path) -> tuple[Problem, str]:
    level = json.loads((folder / "meta.json").read_text())["level"]
    fields = leveled_fields(folder.name, level, KERNELBENCH)
    problem = Problem(source=(folder / "problem.py").read_text(), origin=folder.name, **fields)
    return problem, (folder / "candidate.py").read_text()


if __name__ == "__main__":
    main()
