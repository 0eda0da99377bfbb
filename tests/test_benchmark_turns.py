import sys

from benchmarks.beside_peers.turns import take_turns
from tests.runs import ROOT

SIDE = """
import sys
from benchmarks.beside_peers.turns import Turns
log, name, steps, status = sys.argv[1:]
turns = Turns(3)
for _ in range(int(steps)):
    turns.wait()
    with open(log, "a") as file:
        file.write(name)
    turns.end_step()
if len(turns.spans) == 3:
    turns.wait()
sys.exit(int(status))
"""


def test_sides_take_one_step_each_in_turn_and_outlive_one_that_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    log, sides = tmp_path / "log", {"a": "3 0", "b": "1 1", "c": "3 0", "d": "0 1"}
    commands = {
        name: [sys.executable, "-c", SIDE, str(log), name, *rest.split()]
        for name, rest in sides.items()
    }
    assert set(take_turns(commands, timeout=300)) == {"b", "d"}
    assert log.read_text() == "abcacac"
