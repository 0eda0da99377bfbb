"""The core suite: a folder for each level, in the format that a user's own folder has."""

from dataclasses import replace
from pathlib import Path

from rl.problem import Problem
from rl.tasks.folders import files_under, load_files


def problems() -> list[Problem]:
    found = load_files(files_under(Path(__file__).parent, ".py"))
    found.sort(key=lambda problem: (problem.level, problem.id))
    return [replace(problem, suite="core") for problem in found]
