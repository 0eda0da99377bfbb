"""`kernelsmith gains RUN [RUN ...]`: what runs gained between their first and last evaluations."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rl.terminal import printable


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kernelsmith gains",
        description="Compare each run's last evaluation with its first. On a GPU, kernels that "
        "only the interpreter has passed are verified and timed first.",
    )
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: every GPU, if any")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)

    from rl.evaluation.gains import compare_runs, describe
    from rl.run_folder.progress import Progress
    from rl.run_folder.strict_json import strict_json
    from rl.scoring.devices import gpus_for

    progress = Progress(stderr=True)
    with progress.live():
        comparison = compare_runs(options.runs, gpus_for(options.device), progress.doing)
    print(strict_json(comparison) if options.json else printable(describe(comparison)))
    return 0
