import sys

import pytest

from rl.tasks.plugins import import_function


@pytest.mark.parametrize("pay", [1, 2])
@pytest.mark.parametrize("module", ["mine", "folder.mine"])
def test_a_test_gets_its_own_plug_in_of_a_common_name(tmp_path, monkeypatch, module, pay):
    assert not [each for each in sys.path if tmp_path.name[:-1] in each]
    file = tmp_path / f"{module.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"def pay():\n    return {pay}\n")
    monkeypatch.chdir(tmp_path)
    assert import_function("reward.function", f"{module}:pay", ())() == pay
