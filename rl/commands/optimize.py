"""`kernelsmith optimize`: search for the fastest correct kernel for one problem."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line
from rl.errors import UsageError


def main(arguments: Sequence[str]) -> int:
    named = bool(arguments) and not arguments[0].startswith("-")
    if not named and not {"-h", "--help"} & set(arguments):
        raise UsageError("name the problem first: kernelsmith optimize PROBLEM --config FILE")
    config, _ = parse_command_line(
        arguments[1:] if named else arguments,
        "kernelsmith optimize PROBLEM",
        "Sample, score and revise kernels for one problem, and write the best.",
        {},
    )
    from rl.jobs import optimize

    return 0 if optimize(arguments[0], config) else 1
