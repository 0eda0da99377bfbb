"""`kernelsmith report RUN [RUN ...]`: writes one offline HTML page."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rl.terminal import printable

FILE_NAME = "report.html"


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)

    from rl.report.page import write_report

    target = options.output or (options.runs[0] if len(options.runs) == 1 else Path()) / FILE_NAME
    for note in write_report(options.runs, target, options.known):
        print(printable(f"warning: {note}"), file=sys.stderr)
    print(printable(f"wrote {target}"))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelsmith report",
        description="Write one offline HTML page about a run, or several side by side.",
    )
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder; it may be unfinished")
    add(
        "--output",
        type=Path,
        metavar="FILE.html",
        help=f"default: RUN/{FILE_NAME} for one run, ./{FILE_NAME} for several",
    )
    add(
        "--known",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.jsonl",
        help="warm-start chats; a best kernel that nearly copies one is marked; may be repeated",
    )
    return parser
