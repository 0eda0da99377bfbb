"""Range checks on settings, each with a message that names the key."""

from rl.errors import UsageError


def at_least(key: str, value: float, minimum: float) -> None:
    if not value >= minimum:
        raise UsageError(f"{key} = {value} must be {minimum} or more.")


def above(key: str, value: float, bound: float) -> None:
    if not value > bound:
        raise UsageError(f"{key} = {value} must be above {bound}.")


def between(key: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UsageError(f"{key} = {value} must be between {low} and {high}.")
