"""The evaluations that a run has kept, and their verdicts on a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rl.errors import ProblemError, ScorerFault
from rl.run_folder.durable import write_whole
from rl.run_folder.episodes import episode_record, read_episodes
from rl.run_folder.strict_json import strict_json
from rl.scoring.threads import in_order
from rl.tasks.loading import HELD_OUT
from rl.types import Group, Reply, Turn, Verdict


def episodes_file(run: Path, step: int) -> Path:
    return run / "eval" / f"step-{step}.jsonl"


def write_groups(file: Path, step: int, groups: Sequence[Group]) -> None:
    records = (episode_record(step, each) for group in groups for each in group.episodes)
    file.parent.mkdir(exist_ok=True)
    write_whole(file, "".join(strict_json(record) + "\n" for record in records))


def read_groups(file: Path) -> list[Group]:
    """Without tokens, which are not kept."""
    groups: dict[str, Group] = {}
    for _, record in read_episodes(file):
        task = record.task.removeprefix(HELD_OUT)
        episode = replace(record.restored(), task=task)
        groups.setdefault(task, Group(task, [])).episodes.append(episode)
    return list(groups.values())


def confirm(
    groups: Sequence[Group], score: Callable[[str, Reply], Verdict], workers: int
) -> list[Group]:
    """Judges again each reply that was found correct in the interpreter."""

    def again(task: str, turn: Turn) -> Turn:
        if turn.verdict.status != "correct" or turn.verdict.details.get("device") != "cpu":
            return turn
        try:
            return replace(turn, verdict=score(task, turn.reply))
        except (ProblemError, ScorerFault) as fault:
            return replace(turn, verdict=Verdict("not_judged", 0.0, str(fault)))

    def confirmed(group: Group) -> Group:
        episodes = [
            replace(episode, turns=[again(group.task, turn) for turn in episode.turns])
            for episode in group.episodes
        ]
        return replace(group, episodes=episodes)

    return list(in_order(confirmed, groups, workers))
