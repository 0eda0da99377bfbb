"""`kernelsmith rescore RUN`: scores a run's stored episodes again, into a new file."""

import argparse
import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import track

from rl.commands.judge_flags import add_judge_flags, chosen_gpus, scorer_settings
from rl.config.files import load_config
from rl.config.root import Config
from rl.errors import ProblemError, UsageError
from rl.run_folder.durable import unused_path
from rl.run_folder.episodes import read_episodes
from rl.run_folder.folder import CONFIG, EPISODES, recorded_config
from rl.run_folder.inputs import Inputs, code_digests, listed
from rl.run_folder.opened_files import changed_files
from rl.run_folder.table import PLAN
from rl.tasks.loading import HELD_OUT, load_tasks
from rl.tasks.protocol import Task
from rl.terminal import printable
from rl.workflows.rescore import Record, rescore_all

FAULT = "no verdict"


@dataclass
class Tally:
    """What changed, over the turns of all episodes."""

    statuses: Counter[tuple[str, str]] = field(default_factory=Counter)
    judged: int = 0
    reward_before: float = 0.0
    reward_after: float = 0.0

    def add(self, episode: Record) -> None:
        for turn in episode["turns"]:
            after = turn["verdict"]["status"] if turn["verdict"] else FAULT
            self.statuses[turn["previous_verdict"]["status"], after] += 1
        if episode["reward"] is not None:
            self.judged += 1
            self.reward_before += episode["turns"][-1]["previous_verdict"]["reward"] or 0.0
            self.reward_after += episode["reward"]

    def summary(self) -> str:
        changes = {pair: count for pair, count in self.statuses.most_common() if pair[0] != pair[1]}
        lines = [f"{sum(changes.values())} of {self.statuses.total()} verdicts changed status"]
        lines += [f"  {count:>6}  {old} -> {new}" for (old, new), count in changes.items()]
        if self.judged:
            before, after = self.reward_before / self.judged, self.reward_after / self.judged
            lines.append(f"mean reward {before:.4f} -> {after:.4f}")
        return "\n".join(lines)


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    if (options.run / PLAN).is_file():
        return _judge_table(options)
    stored, saved_config = options.run / EPISODES, options.run / CONFIG
    for path in [stored] if options.config else [stored, saved_config]:
        if not path.is_file():
            raise UsageError(f"{path} does not exist. Is {options.run} the folder of a run?")
    config = load_config(options.config) if options.config else recorded_config(options.run)
    config = replace(config, scorer=scorer_settings(options, config.scorer))
    tasks = load_tasks(config)
    count, was_timed = _survey(stored, set(tasks))
    if changes := _changes(options.run, config, tasks):
        print(printable(f"Judging after a change in {' and in '.join(changes)}."), file=sys.stderr)
    gpus = chosen_gpus(options)
    if was_timed and not gpus and options.device != "cpu":
        raise UsageError(
            "this run's kernels were timed, and without a GPU they would lose their reward for "
            "speed. Pass --device cpu to check their correctness alone."
        )

    from rl.scoring.scorer import Scorer

    output = options.output or unused_path(options.run, "rescored-{}.jsonl")
    with closing(Scorer(config, gpus)) as scorer, _create(output) as file:
        records = itertools.islice(read_episodes(stored, lambda _: None), count)
        episodes = (record.model_dump(exclude_unset=True) for _, record in records)
        try:
            tally = _write(rescore_all(episodes, scorer.by_id(tasks), scorer.workers), count, file)
        except BaseException:
            output.unlink()  # Half a file would pass for a whole one.
            raise
    print(printable(f"{tally.summary()}\nwrote {output}"))
    return 1 if any(after == FAULT for _, after in tally.statuses) else 0


def _judge_table(options: argparse.Namespace) -> int:
    if options.output:
        raise UsageError("a table is kept in its own folder. Leave out --output.")
    config = load_config(options.config or options.run / CONFIG)
    config = replace(config, scorer=scorer_settings(options, config.scorer))

    from rl.evaluation.benchmark import in_words
    from rl.interrupts import run_interruptibly
    from rl.run_folder.progress import Progress
    from rl.workflows.table.job import judge_table

    gpus, progress = chosen_gpus(options), Progress(stderr=True)
    with progress.live():
        table = run_interruptibly(judge_table(options.run, config, gpus, progress))
    print(in_words(table))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelsmith rescore",
        description="Score a run's stored episodes again, into a new file. Nothing is overwritten. "
        "In the folder of a table, judge the replies that have no verdict yet.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a run or a table")
    parser.add_argument("--output", type=Path, help="default: RUN/rescored-1.jsonl, then -2, ...")
    parser.add_argument("--config", type=Path, help="settings to use instead of the run's own")
    add_judge_flags(parser)
    return parser


def _changes(run: Path, config: Config, tasks: Mapping[str, Task]) -> list[str]:
    """What may move a verdict, other than the Scorer."""
    if not (inputs := Inputs.read(run)):
        return []
    return [
        *inputs.problem_changes(tasks, [id for id in tasks if not id.startswith(HELD_OUT)]),
        *inputs.code_changes(code_digests(Config(tasks=config.tasks, reward=config.reward))),
        *listed("the files that its plug-ins read", changed_files(run)),
    ]


def _survey(stored: Path, tasks: set[str]) -> tuple[int, bool]:
    """How many episodes there are and whether any was timed. Finds bad ones before any work."""

    def warn(note: str) -> None:
        print(f"warning: {note}", file=sys.stderr)

    count, was_timed = 0, False
    for _, episode in read_episodes(stored, warn):
        if episode.task not in tasks:
            raise ProblemError(f'{stored} has the task "{episode.task}", but [tasks] does not.')
        count += 1
        was_timed |= any(turn.verdict.speedup for turn in episode.turns)
    if not count:
        raise UsageError(f"{stored} holds no episodes.")
    return count, was_timed


def _create(path: Path) -> TextIO:
    try:
        return path.open("x", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name a new file with --output.") from error


def _write(episodes: Iterable[Record], count: int, file: TextIO) -> Tally:
    tally, console = Tally(), Console(stderr=True)
    quiet = not console.is_terminal
    for episode in track(episodes, "scoring", count, console=console, disable=quiet):
        file.write(json.dumps(episode) + "\n")
        tally.add(episode)
    return tally
