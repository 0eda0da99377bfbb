"""The flags with which a command chooses problems."""

import argparse

from rl.tasks.catalog import BUILT_IN_SUITES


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
