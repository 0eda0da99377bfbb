"""Errors that are told to the user in a line or two, and the exit status of each."""

import difflib
from collections.abc import Iterable


class KernelsmithError(Exception):
    """A failure whose message says all that the user needs, so no traceback is shown."""

    exit_status = 1


class UsageError(KernelsmithError):
    """Bad flags, config, model or data. Raised before any work starts."""

    exit_status = 2


class ProblemError(UsageError):
    """A problem is missing or broken. Never the candidate's fault."""


class MissingLevel(ProblemError):
    """A level was asked for that none of the chosen problems has."""


class RunError(KernelsmithError):
    """A run that had started cannot go on."""


class ActorLost(RunError):
    """A process died, could not be reached or did not answer, so a new one may do better.
    An error that the process raised is never this."""


class TrainerLost(RunError):
    """The Trainer's processes are lost, and with them the steps since the last checkpoint."""


class CheckpointError(RunError):
    """A checkpoint cannot be written, or is damaged. The message is the bare cause."""


class ScorerFault(KernelsmithError):
    """The Scorer itself failed, after its retries. Never a verdict on the candidate."""

    exit_status = 3


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest known word; or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.6)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
