import dataclasses

from rl.problem import Problem
from rl.run_folder.kept import key_of


def test_a_key_stays_what_stored_folders_have():
    problem = Problem("p", "é", origin="a.py", level=2)
    for each in (problem, dataclasses.replace(problem, origin="moved.py")):
        assert key_of(("4", "strict"), each, "text") == "50b99c69b6b229bf85020b8ab3678cfb"
