"""`kernelsmith score`: judges one kernel."""

import argparse
import json
import sys
import traceback
from collections.abc import Sequence

from rl.commands.judge_flags import add_sandbox_flag
from rl.commands.problem_flags import add_problem_settings, with_settings
from rl.config.scoring import REWARD_BASELINES, REWARD_PRESETS, RewardConfig, ScorerConfig
from rl.errors import KernelsmithError, UsageError
from rl.paths import user_path
from rl.scoring.score import score
from rl.scoring.submissions import read_kernel
from rl.tasks.catalog import find_problem
from rl.terminal import printable
from rl.text_files import STANDARD_INPUT
from rl.types import Reply

NO_VERDICT = 3
_EXIT_STATUS = {"correct": 0, "not_judged": NO_VERDICT}


def main(arguments: Sequence[str]) -> int:
    """Python's own status for a crash is 1, which here says that the kernel is wrong."""
    options = _parser().parse_args(arguments)
    try:
        return _score(options)
    except (UsageError, BrokenPipeError):
        raise
    except KernelsmithError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return NO_VERDICT


def _score(options: argparse.Namespace) -> int:
    scorer = ScorerConfig(
        timeout=options.timeout,
        checks=options.checks,
        allow_unconfined=bool(options.allow_unconfined),
    )
    reward = RewardConfig(preset=options.preset, baseline=options.baseline)
    code = _read(options.candidate)
    problem = with_settings(find_problem(options.problem), options)
    verdict = score(problem, code, options.device, None, scorer, reward)
    if options.json:
        fields = ("status", "speedup", "reward", "feedback", "parts", "details", "scorer_version")
        print(json.dumps({name: getattr(verdict, name) for name in fields}))
    else:
        text = printable(f"{verdict.feedback}\nReward: {verdict.reward:.3g}")
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, errors="backslashreplace").decode(encoding))
    return _EXIT_STATUS.get(verdict.status, 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelsmith score",
        description="Compile, verify and time one kernel.",
        epilog="Exit status: 0 if it is correct, 1 if not, 2 for bad usage or a broken problem, "
        f"{NO_VERDICT} if the Scorer failed or could not judge it.",
    )
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="a built-in id, or a file with Model and get_inputs()")
    add(
        "candidate",
        metavar="CANDIDATE",
        help="a Python file or a model's whole reply that defines ModelNew; - for standard input",
    )
    add("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    add(
        "--timeout",
        type=float,
        default=ScorerConfig.timeout,
        metavar="SECONDS",
        help="default: %(default)g",
    )
    add("--json", action="store_true", help="print the verdict as one JSON object")
    add("--preset", choices=REWARD_PRESETS, help="the reward; default: the problem's own")
    add(
        "--baseline",
        choices=REWARD_BASELINES,
        default="eager",
        help="what the speedup is measured against; default: eager",
    )
    add(
        "--checks",
        choices=("strict", "kernelbench"),
        default="strict",
        help="kernelbench: that suite's own inputs and tolerances, to compare with papers",
    )
    add_problem_settings(parser)
    add_sandbox_flag(parser)
    return parser


def _read(name: str) -> Reply:
    path = STANDARD_INPUT if name == "-" else user_path(name)
    return Reply(read_kernel(path, lambda note: print(printable(note), file=sys.stderr)))
