"""Against real checkouts, named by KERNELBENCH_CHECKOUT and OPENENV_CHECKOUT."""

import os
from collections import Counter
from pathlib import Path

import pytest

from rl.tasks.catalog import load_problems


@pytest.mark.parametrize(
    ("variable", "counts"),
    [
        ("KERNELBENCH_CHECKOUT", [100, 100, 50, 20]),
        ("OPENENV_CHECKOUT", [15, 15, 3, 8, 8, 8, 8, 8, 8, 8]),
    ],
)
def test_every_problem_of_a_real_checkout_loads_unchanged(variable, counts):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    problems = load_problems([os.environ[variable]])
    assert Counter(problem.level for problem in problems) == dict(enumerate(counts, start=1))
    assert "L1_23_Softmax" in {problem.id for problem in problems}
    for problem in problems:
        assert problem.source == Path(problem.origin).read_text(encoding="utf-8")
