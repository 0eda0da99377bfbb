"""The flags with which a command chooses problems."""

import argparse
from dataclasses import replace

from rl.problem import Problem
from rl.tasks.catalog import BUILT_IN_SUITES
from rl.tasks.folder_settings import DTYPES, MODES


def add_problem_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help=f"a suite ({', '.join(BUILT_IN_SUITES)}), a file, a folder, a checkout of KernelBench "
        f"or kernrl, or hf:OWNER/NAME (default: {default})",
    )
    parser.add_argument(
        "--level",
        dest="levels",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="keep only this level; may be repeated",
    )
    parser.add_argument(
        "--id",
        dest="ids",
        action="append",
        default=[],
        metavar="ID",
        help="keep only this problem, with * and ? as wildcards; may be repeated",
    )
    add_problem_settings(parser)


def add_problem_settings(parser: argparse.ArgumentParser) -> None:
    own = "default: the problem's own"
    parser.add_argument("--mode", choices=MODES, help=f"the mode that models run in; {own}")
    parser.add_argument("--dtype", choices=DTYPES, help=f"of float inputs and weights; {own}")


def with_settings(problem: Problem, options: argparse.Namespace) -> Problem:
    return replace(problem, mode=options.mode or problem.mode, dtype=options.dtype or problem.dtype)
