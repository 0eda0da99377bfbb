"""A short form of benchmarks/scorer/mutation.py."""

from tests.scoring.mutants import KINDS, draw_mutants
from tests.scoring.oracle import changes_result


def test_mutants_that_change_the_result_are_caught(cpu_judge, judge_together):
    mutants = draw_mutants(25, seed=0)
    changed = [m for m, changes in zip(mutants, changes_result(mutants), strict=True) if changes]
    assert len(changed) >= 15
    assert {mutant.kind for mutant in changed} == set(KINDS)
    verdicts = judge_together(cpu_judge, changed)
    survivors = [
        (mutant.problem.id, mutant.change)
        for mutant, verdict in zip(changed, verdicts, strict=True)
        if verdict.status in ("correct", "not_judged")
    ]
    assert survivors == []
