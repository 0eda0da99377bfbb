"""What a plug-in reads decides its rewards as much as its code does."""

import os
from pathlib import Path

import pytest

from rl.config.schema import from_tables
from rl.errors import RunError, UsageError
from rl.run_folder.folder import RunFolder
from rl.tasks.loading import reward_function

REWARD = """\
import os, subprocess
from pathlib import Path

BONUS = float(Path(__file__).with_name("bonus.txt").read_text())

def pay(task, reply, verdict):
    for name in (".env", "cache.txt", "tally.txt"):
        open(name).close()
    with open("tally.txt", "a") as tally:
        tally.write("1")
    Path("new.txt").write_text(reply)
    os.replace("new.txt", "cache.txt")
    subprocess.run(f"echo {reply} > tool.txt", shell=True, check=True)
    return BONUS + len(Path(f"{task}.txt").read_text() + Path("tool.txt").read_text())
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("reward.py").write_text(REWARD)
    for name in ("bonus.txt", "key.txt", "unread.txt", "cache.txt", "tally.txt", ".env"):
        Path(name).write_text("1")
        os.utime(name, (1, 1))
    tables = {"run": {"output_dir": "run"}, "reward": {"function": "reward.py:pay"}}
    return from_tables(tables | {"tasks": {"problem": "relu"}})


def run(config, *replies):
    with (folder := RunFolder(config)).claim([]):
        Path("unread.txt").read_text()
        for reply in replies:
            reward_function(config.reward)("key", reply, None)
        folder.append({"step": 1}, [])


@pytest.mark.parametrize("name", ["bonus.txt", "key.txt"])
def test_a_file_read_on_import_or_for_a_reward_is_named_on_resume(config, name):
    run(config, "a")
    Path(name).write_text("2")
    with pytest.raises(UsageError, match=rf"the files that its plug-ins read \({name}\)"):
        RunFolder(config).check()
    Path(name).write_text("1")
    RunFolder(config).check()


def test_keys_caches_logs_and_what_others_read_may_change_and_the_project_may_move(
    config, tmp_path
):
    run(config, "a", "bb")
    for name in (".env", "unread.txt"):
        Path(name).write_text("2")
    Path.cwd().rename(tmp_path / "moved")
    run(config, "ccc", "dddd")


def test_an_edit_under_a_running_plug_in_stops_the_run(config):
    with RunFolder(config).claim([]):
        pay = reward_function(config.reward)
        pay("key", "a", None)
        Path("key.txt").write_text("22")
        with pytest.raises(RunError, match=r"key.txt, which a plug-in reads, has changed"):
            pay("key", "a", None)


def test_a_start_that_came_to_nothing_binds_to_nothing(config):
    with RunFolder(config).claim([]):
        reward_function(config.reward)("key", "a", None)
    Path("key.txt").write_text("22")
    run(config, "a")
    RunFolder(config).check()
