"""`kernelsmith eval`: pass@k and fast_p of a model, or of a folder of kernels."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, options = parse_command_line(
        arguments,
        "kernelsmith eval",
        "Measure the model that model.name names, or the kernels in eval.kernels.",
        {"--json": "print one JSON object, with each problem's rates too"},
    )
    from rl.evaluation.table import table
    from rl.interrupts import run_interruptibly
    from rl.run_folder.progress import Progress
    from rl.run_folder.strict_json import strict_json
    from rl.workflows.evaluate import evaluate
    from rl.workflows.passing_logs import passing_logs

    progress = Progress(stderr=True)
    with passing_logs(config) as logs, progress.live():
        progress.doing("starting the actors")
        summary = run_interruptibly(evaluate(config, logs, progress))
    print(strict_json(summary) if options.json else table(summary))
    return 0 if summary["levels"] else 1
