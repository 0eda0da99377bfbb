"""`kernelsmith eval`: pass@k and fast_p of a model, or of a folder of kernels."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, options = parse_command_line(
        arguments,
        "kernelsmith eval",
        "Measure the model that model.name names, or the kernels in eval.kernels. "
        "With table.sources, make the table of a benchmark.",
        {"--json": "print one JSON object, with each problem's rates too"},
    )
    from rl.evaluation.benchmark import in_words
    from rl.evaluation.table import table
    from rl.jobs import evaluate
    from rl.run_folder.strict_json import strict_json

    summary = evaluate(config)
    if config.table.sources:
        if summary:
            print(strict_json(summary) if options.json else in_words(summary))
        return 0
    print(strict_json(summary) if options.json else table(summary))
    return 0 if summary["levels"] else 1
