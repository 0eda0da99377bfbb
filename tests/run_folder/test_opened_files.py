"""What a plug-in reads decides its rewards as much as its code does."""

import os
import sqlite3
import tempfile
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import pytest

from rl.config.schema import from_tables
from rl.errors import RunError, UsageError
from rl.run_folder import opened_files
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


def pay_by(body):
    imports = "importlib.util, multiprocessing, os, shutil, sqlite3, subprocess, tempfile"
    head = f"import {imports}, traceback\ndef pay(task, reply, verdict):\n"
    Path("reward.py").write_text(head + textwrap.indent(body, "    "))


def recorded():
    return Path("run/opened.jsonl").read_text()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_reward_may_fork_while_another_thread_is_recording(config, monkeypatch):
    pay_by(
        "if reply is None: return open(task).close()\n"
        "child = multiprocessing.get_context('fork').Process(target=pay, args=(task, None, 0))\n"
        "child.start(), child.join(20), child.kill()\n"
        "return child.exitcode"
    )
    inside, release, digest = threading.Event(), threading.Event(), opened_files.file_digest

    def slow_digest(path):
        if path.name == "key.txt":
            inside.set()
            release.wait(60)
        return digest(path)

    monkeypatch.setattr(opened_files, "file_digest", slow_digest)
    with RunFolder(config).claim([]):
        pay = reward_function(config.reward)
        (other := threading.Thread(target=pay, args=("key.txt", None, 0))).start()
        assert inside.wait(60)
        status = pay("bonus.txt", "fork", 0)
        release.set()
        other.join()
    assert status == 0 and "bonus.txt" in recorded() and "key.txt" in recorded()


@pytest.mark.parametrize(
    "copy",
    [
        "shutil.copytree('data', copy)",
        "subprocess.run(['cp', '-a', 'data', copy], check=True)",
        "os.symlink(os.path.abspath('data'), copy)",
    ],
)
def test_a_plug_ins_own_copy_of_an_old_file_is_not_recorded(config, copy):
    os.renames("key.txt", "data/key.txt")
    pay_by(
        "with tempfile.TemporaryDirectory() as folder:\n"
        f"    copy = folder + '/copy'; {copy}; open(copy + '/key.txt').close()"
    )
    run(config, "a")
    RunFolder(config).check()
    assert ("data/key.txt" in recorded()) == ("subprocess" not in copy)


def test_what_a_plug_in_wrote_before_the_start_is_not_recorded_by_another_process(config):
    pay_by("open('made.txt', reply).close()")
    folder = RunFolder(config)
    with folder.opened.watching(config):
        (pay := reward_function(config.reward))("", "w", None)
    with folder.claim([]):
        folder.append({"step": 1}, [])
    with (scorer := opened_files.OpenedFiles()).watching(config):
        scorer.keep_in(folder.path, 2**63)
        pay("", "r", None)
    Path("made.txt").unlink()
    RunFolder(config).check()


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("expected.py", "open(reply).close()"),
        ("native.so", "open(reply, 'rb').close()"),
        (
            "expected.py",
            "spec = importlib.util.spec_from_file_location('expected', reply)\n"
            "spec.loader.exec_module(importlib.util.module_from_spec(spec))",
        ),
    ],
)
def test_code_that_is_read_as_data_counts_and_a_traceback_does_not(config, name, reading):
    Path(name).write_text("1")
    pay_by(f"{reading}\ntraceback.format_stack()")
    run(config, name)
    assert len(recorded().splitlines()) == 1
    Path(name).write_text("2")
    with pytest.raises(UsageError, match=name):
        RunFolder(config).check()


def test_memory_and_mounted_disks_hold_data_like_any_folder(config):
    assert opened_files._may_be_data(Path("/run/media/me/disk/key.txt"))
    pay_by("open(reply).close()")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        run(config, file.name)
    with pytest.raises(UsageError, match=file.name):
        RunFolder(config).check()


def change_database(statement):
    with closing(sqlite3.connect("my keys.db", isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize("how", ["'my keys.db'", "'file:my%20keys.db?mode=ro', uri=True"])
def test_a_database_that_a_plug_in_reads_is_named_on_resume(config, how):
    change_database("create table answers (a)")
    pay_by(f"with sqlite3.connect({how}) as db: db.execute('select * from answers')\ndb.close()")
    run(config, "a", "b")
    RunFolder(config).check()
    change_database("insert into answers values (1)")
    with pytest.raises(UsageError, match=r"my keys\.db"):
        RunFolder(config).check()


def test_a_database_that_a_plug_in_writes_may_change(config):
    change_database("create table answers (a)")
    pay_by("with sqlite3.connect('my keys.db') as db: db.execute(reply)\ndb.close()")
    run(config, "select 1", "insert into answers values (1)", "select 1")
    RunFolder(config).check()


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"format_version": 2}', "needs a newer"), ("{", "line 3"), ("{}", "line 3")],
)
def test_a_line_that_cannot_be_read_is_not_passed_over(config, line, message):
    run(config, "a")
    first = recorded().splitlines(keepends=True)[0]
    Path("run/opened.jsonl").write_text(f"{first * 2}{line}\n")
    with pytest.raises(UsageError, match=message):
        RunFolder(config).check()


def test_a_killed_process_s_unfinished_line_costs_no_other(config):
    pay_by("open(reply).close()")
    run(config, "key.txt")
    Path("run/opened.jsonl").write_text(recorded() + '{"format_ver')
    run(config, "bonus.txt")
    Path("bonus.txt").write_text("2")
    with pytest.raises(UsageError, match=r"read \(bonus.txt\)"):
        RunFolder(config).check()
