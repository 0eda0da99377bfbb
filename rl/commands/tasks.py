"""`kernelsmith tasks list|check`."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from rl.commands.judge_flags import add_judge_flags, chosen_gpus, scorer_settings
from rl.commands.problem_flags import add_problem_flags, with_settings
from rl.config.scoring import RewardConfig, ScorerConfig
from rl.problem import Problem
from rl.scoring.fitness import check_each
from rl.tasks.catalog import BUILT_IN_SUITES, load_problems
from rl.tasks.families import families_of
from rl.terminal import printable

JSON_VERSION = 1


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    problems = load_problems(options.sources or options.fallback, options.levels, options.ids)
    return options.act([with_settings(problem, options) for problem in problems], options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kernelsmith tasks")
    actions = parser.add_subparsers(required=True, dest="action")
    listing = actions.add_parser("list", help="show each problem's suite, level and id")
    listing.set_defaults(act=_list, fallback=list(BUILT_IN_SUITES))
    add_problem_flags(listing, default="every built-in suite")
    checking = actions.add_parser(
        "check",
        help="find the problems that are unfit to train on",
        description="A problem is fit if its reference passes it, and zeros, a constant and a "
        "copy of the input all fail it. The exit status is 1 if any problem is unfit.",
    )
    checking.set_defaults(act=_check, fallback=["core"])
    add_problem_flags(checking, default="core")
    add_judge_flags(checking)
    for action in (listing, checking):
        action.add_argument("--json", action="store_true", help="print one object a line")
    return parser


def _list(problems: list[Problem], options: argparse.Namespace) -> int:
    if options.json:
        for problem in problems:
            print(json.dumps(_record(problem)))
        return 0
    width = max(len("suite"), *(len(problem.suite) for problem in problems))
    print(f"{'suite':<{width}}  level  id")
    for problem in problems:
        print(printable(f"{problem.suite:<{width}}  {problem.level:>5}  {problem.id}"))
    print(f"problems: {len(problems)}", file=sys.stderr)
    return 0


def _check(problems: list[Problem], options: argparse.Namespace) -> int:
    from rl.scoring.judge import Judge

    settings, gpus = scorer_settings(options, ScorerConfig()), chosen_gpus(options)
    unfit = 0
    with closing(Judge(settings, RewardConfig(), gpus)) as judge:
        for problem, reasons in check_each(judge, problems):
            unfit += bool(reasons)
            if options.json:
                line = json.dumps(_record(problem) | {"fit": not reasons, "reasons": reasons})
            elif reasons:
                line = f"UNFIT  {problem.id}: {'; '.join(reasons)}"
            else:
                line = f"fit    {problem.id}"
            print(printable(line), flush=True)
    where = "on the GPU" if gpus else "on the CPU, at reduced sizes"
    print(f"{len(problems) - unfit} fit, {unfit} unfit, checked {where}", file=sys.stderr)
    return 1 if unfit else 0


def _record(problem: Problem) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "id": problem.id,
        "suite": problem.suite,
        "level": problem.level,
        "origin": problem.origin,
        "mode": problem.mode,
        "dtype": problem.dtype,
        "families": sorted(families_of(problem)),
    }
