import difflib

from rl.tasks.generated import load_source, worked_solution
from rl.workflows.sft.bug_injection import inject_bugs


def test_a_buggy_solution_has_lost_or_changed_one_line_of_its_kernel_or_its_launcher():
    problems = [each for each in load_source("generated/train:120") if each.level <= 4]
    solutions = {problem.id: worked_solution(problem) for problem in problems}
    buggy = inject_bugs(solutions, 0.5, seed=0)
    assert len(buggy) == 40 and buggy == inject_bugs(solutions, 0.5, seed=0)
    assert sum(code != solutions[id] for id, code in buggy.items()) > 35
    for id, code in buggy.items():
        changes = [line[0] for line in difflib.ndiff(solutions[id].split("\n"), code.split("\n"))]
        assert changes.count("-") <= 1 and changes.count("+") <= changes.count("-")
    intact = [code.endswith(solutions[id].partition("class ")[2]) for id, code in buggy.items()]
    assert 8 < sum(intact) < 32
