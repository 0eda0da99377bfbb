"""`kernelsmith learn`: warm start, RL and the gain on held-out problems, in one command."""

from collections.abc import Sequence
from dataclasses import replace

from rl.config.flags import parse_command_line
from rl.config.root import Config
from rl.run_folder.progress import Progress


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
    from rl.run_folder.strict_json import strict_json
    from rl.run_folder.warm_start import WarmStartFolder
    from rl.workflows.learn import learn

    progress = Progress()
    with progress.live():
        runs = run_interruptibly(learn(config, progress))
        gpus = sorted({gpu for own in choose_placement(config).gpus.values() for gpu in own})
        comparison = compare_runs(runs, gpus, progress.doing, keep=True)
    folder = runs[0].parent
    with own_file(folder / "gains.json") as figures:
        write_whole(figures, strict_json(comparison))
    with own_file(folder / "report.html") as page:
        for note in write_report(runs, page, [WarmStartFolder(config).lessons]):
            progress.warn(note)
    for line in describe(comparison).splitlines():
        progress.say(line)
    if config.table.sources:
        _table(config, progress)
    progress.say(f"Done. {figures.name} and {page.name} are in {folder}.")


def _table(config: Config, progress: Progress) -> None:
    from rl.evaluation.benchmark import in_words
    from rl.interrupts import run_interruptibly
    from rl.workflows.learn import table_rows
    from rl.workflows.passing_logs import passing_logs
    from rl.workflows.table.job import make_table

    own = replace(config, eval=replace(config.eval, server=None))
    with passing_logs(config) as logs, progress.live():
        table = run_interruptibly(make_table(own, table_rows(config), logs, progress))
    if table:
        progress.say(f"\n{in_words(table)}\nThis table is in {config.table.output_dir}.")
