"""`kernelsmith learn`: warm start, RL and the gain on held-out problems, in one command."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line
from rl.config.root import Config


def main(arguments: Sequence[str]) -> int:
    config, options = parse_command_line(
        arguments,
        "kernelsmith learn",
        "Warm-start a model, train it, and measure the gain.",
        {"--dry-run": "check the data, the held-out split and RL's memory; needs no GPUs"},
    )
    if options.dry_run:
        from rl.workflows.learn import dry_run_recipe

        dry_run_recipe(config)
    else:
        _learn(config)
    return 0


def _learn(config: Config) -> None:
    from rl.controller.preflight import choose_placement
    from rl.evaluation.gains import compare_runs, describe
    from rl.interrupts import run_interruptibly
    from rl.report.page import write_report
    from rl.run_folder.durable import write_whole
    from rl.run_folder.own_files import own_file
    from rl.run_folder.progress import Progress
    from rl.run_folder.strict_json import strict_json
    from rl.run_folder.warm_start import WarmStartFolder
    from rl.workflows.learn import learn

    progress = Progress()
    with progress.live():
        runs = run_interruptibly(learn(config, progress))
        gpus = sorted({gpu for own in choose_placement(config).gpus.values() for gpu in own})
        comparison = compare_runs(runs, gpus, progress.doing)
    folder = runs[0].parent
    with own_file(folder / "gains.json") as figures:
        write_whole(figures, strict_json(comparison))
    with own_file(folder / "report.html") as page:
        for note in write_report(runs, page, [WarmStartFolder(config).lessons]):
            progress.warn(note)
    for line in describe(comparison).splitlines():
        progress.say(line)
    progress.say(f"Done. {figures.name} and {page.name} are in {folder}.")
