"""How many seeded mistakes in correct kernels the Scorer catches, and KernelBench's evaluator.

python -m benchmarks.scorer.mutation [--count 400] [--device cpu] [--kernelbench CHECKOUT]
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.scorer import peer, results
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.devices import gpus_for
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.mutants import KINDS, Mutant, draw_mutants
from tests.scoring.oracle import changes_result


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--oracle", type=Path, help="reuse its answers from an earlier --out")
    options = parser.parse_args()
    mutants = draw_mutants(options.count, options.seed)
    config = ScorerConfig(timeout=30, kernel_timeout=5, time_compiled=False)

    def judge_one(mutant: Mutant) -> dict[str, Any]:
        verdict = judge.judge(mutant.problem, Reply(mutant.code))
        row = {"problem": mutant.problem.id, "kind": mutant.kind, "change": mutant.change}
        results.progress(options, f"{row} {verdict.status}")
        return row | {"status": verdict.status, "feedback": verdict.feedback}

    with ThreadPoolExecutor(1) as background:
        oracle = background.submit(_ask_oracle, mutants, options.oracle)
        with (
            Judge(config, RewardConfig(), gpus_for(options.device)[:1]) as judge,
            ThreadPoolExecutor(judge.workers) as pool,
        ):
            rows = list(pool.map(judge_one, mutants))
        for row, changed in zip(rows, oracle.result(), strict=True):
            row["changed"] = changed
    # One that does not compile has no result to change, and any evaluator catches it.
    running = [i for i, row in enumerate(rows) if row["status"] != "compile_error"]
    counted = [index for index in running if rows[index]["changed"]]
    if options.kernelbench:
        on_cpu = not gpus_for(options.device)
        chosen = [mutants[index] for index in counted]
        jobs = [peer.Job(each.problem.source, each.code, on_cpu=on_cpu) for each in chosen]
        answers = peer.evaluate_forked(options.kernelbench, jobs)
        for index, answer in zip(counted, answers, strict=True):
            rows[index] |= {"peer_caught": not answer["correct"], "peer_note": answer["note"]}

    unchanged = [rows[index] for index in running if rows[index]["changed"] is False]
    summary = {
        "mutants": len(rows),
        "do_not_compile": len(rows) - len(running),
        "oracle_cannot_tell": sum(rows[index]["changed"] is None for index in running),
        "unchanged": len(unchanged),
        "unchanged_but_incorrect": sum(row["status"] == "incorrect" for row in unchanged),
        "unchanged_but_illegal_access": sum("llegal" in row["feedback"] for row in unchanged),
    }
    changed = [rows[index] for index in counted]
    by_kind = {kind: _tally([row for row in changed if row["kind"] == kind]) for kind in KINDS}
    results.report(options, summary | {"changed": _tally(changed)} | by_kind, rows)


def _ask_oracle(mutants: list[Mutant], earlier: Path | None) -> list[bool | None]:
    if earlier is None:
        return changes_result(mutants)
    rows = json.loads(earlier.read_text())["rows"][: len(mutants)]
    if [(r["problem"], r["change"]) for r in rows] != [(m.problem.id, m.change) for m in mutants]:
        raise SystemExit(f"{earlier} is of other mutants.")
    return [row["changed"] for row in rows]


def _tally(rows: list[dict[str, Any]]) -> str:
    caught = sum(row["status"] not in ("correct", "not_judged") for row in rows)
    text = f"the Scorer caught {caught} of {len(rows)}"
    if rows and "peer_caught" in rows[0]:
        text += f", KernelBench's evaluator {sum(row['peer_caught'] for row in rows)}"
    return text


if __name__ == "__main__":
    main()
