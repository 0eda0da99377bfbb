import json
import subprocess
import sys
from pathlib import Path

# In a process that has loaded what the fork server has. Ours are told by their files, not by name.
_TRY_EACH = """
import json, sys
from pathlib import Path
import rl.scoring.processes
from rl.scoring.candidate.tampering import Seal

root, seal, noticed = Path(rl.__file__).parent, Seal(), {}
for module in list(sys.modules.values()):
    if root in Path(vars(module).get("__file__") or "/").parents:
        for name, value in list(vars(module).items()):
            if not name.startswith("__"):
                vars(module)[name] = object()
                found = Seal.broken_at(seal) if name != "operator" else "it cannot run"
                vars(module)[name] = value
                noticed[f"{module.__name__}.{name}"] = bool(found)
print(json.dumps(noticed))
"""


def test_every_module_of_ours_in_a_candidates_process_is_guarded():
    root = Path(__file__).parents[3]
    output = subprocess.check_output([sys.executable, "-c", _TRY_EACH], cwd=root, text=True)
    noticed = json.loads(output)
    assert {"rl.errors.ProblemError", "rl.scoring.candidate.observer.FEW_NUMBERS"} <= set(noticed)
    assert [name for name, found in noticed.items() if not found] == []
