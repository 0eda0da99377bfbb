"""`kernelsmith learn`: warm start, RL and the gain on held-out problems, in one command."""

from collections.abc import Sequence

from rl.config.flags import parse_command_line


def main(arguments: Sequence[str]) -> int:
    config, _ = parse_command_line(
        arguments, "kernelsmith learn", "Warm-start a model, train it, and measure the gain.", {}
    )
    from rl.evaluation.gains import compare_runs
    from rl.evaluation.table import gain_table
    from rl.interrupts import run_interruptibly
    from rl.learning import learn
    from rl.preflight import choose_placement
    from rl.reporting.durable import write_whole
    from rl.reporting.progress import Progress
    from rl.reporting.report import write_report
    from rl.reporting.strict_json import strict_json
    from rl.supervised.folder import WarmStartFolder

    progress = Progress()
    with progress.live():
        runs = run_interruptibly(learn(config, progress))
        gpus = sorted({gpu for own in choose_placement(config).gpus.values() for gpu in own})
        comparison = compare_runs(runs, gpus, progress.doing)
    folder = runs[0].parent
    write_whole(folder / "gains.json", strict_json(comparison))
    for note in write_report(runs, folder / "report.html", [WarmStartFolder(config).lessons]):
        progress.warn(note)
    for line in gain_table(comparison).splitlines():
        progress.say(line)
    progress.say(f"Done. gains.json and report.html are in {folder}.")
    return 0
