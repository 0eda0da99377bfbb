"""Scored groups to test with."""

from rl.types import Completion, Episode, Group, Reply, Turn, Verdict


def group_of(*verdicts, task="relu", cut_off=False):
    """A number stands for a verdict with that reward."""
    episodes = []
    for sample, verdict in enumerate(verdicts):
        if not isinstance(verdict, Verdict):
            verdict = Verdict("correct" if verdict >= 0.4 else "incorrect", verdict)
        reason = "length" if cut_off else "stop"
        completion = Completion("id", [9] * (sample + 1), [-0.5] * (sample + 1), reason, 0)
        turn = Turn([1, 2], completion, Reply("text", cut_off), verdict)
        episodes.append(Episode(task, sample, [turn]))
    return Group(task, episodes)
