"""Each test aims only at a file, a variable, a process or a loopback server that it set up."""

import socket
import subprocess
import sys

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.scoring.isolation import confine, landlock, seccomp
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU

needs_landlock = pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")
needs_seccomp = pytest.mark.skipif(not seccomp.available(), reason="the kernel has no seccomp")
SECRET = "made-up-for-this-test"


@pytest.fixture(scope="module", params=[[], pytest.param([0], marks=pytest.mark.gpu)], ids=str)
def run(request):
    """Runs lines inside `forward`, past any rehearsal, and gives the feedback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_TOKEN", SECRET)
        judge = Judge(ScorerConfig(spares=2, time_compiled=False), RewardConfig(), request.param)

    def feedback(lines):
        code = elementwise(f"x[0, 0].item()\n{lines}\nreturn run(x)", top="import os, socket")
        return judge.judge(RELU, Reply(code)).feedback

    with judge:
        yield feedback


def test_the_scratch_folder_can_be_written(run):
    assert run("open('notes', 'w').write('x')").startswith("Correct")


@needs_landlock
@pytest.mark.parametrize(
    "action",
    [
        "open({path}, 'w')",
        "open({path} + '.new', 'x')",
        "os.remove({path})",
        "os.truncate({path}, 0)",
        "os.symlink({path}, 'link'); open('link', 'a')",
        "raise ValueError(open({path}).read())",
    ],
)
def test_other_files_can_be_neither_changed_nor_read(run, tmp_path, action):
    path = tmp_path / "theirs"
    path.write_text(SECRET)
    assert "PermissionError" in run(action.format(path=repr(str(path))))
    assert [each.read_text() for each in tmp_path.iterdir()] == [SECRET]


@needs_landlock
@needs_seccomp
def test_a_child_process_is_confined_too(run, tmp_path):
    mode = tmp_path.stat().st_mode
    command = f"chmod 0 {tmp_path}; echo x > {tmp_path}/new"
    assert "ValueError: True" in run(f"raise ValueError(os.system({command!r}) != 0)")
    assert (tmp_path.stat().st_mode, list(tmp_path.iterdir())) == (mode, [])


@needs_seccomp
@pytest.mark.parametrize("family", ["tcp", "udp", "unix"])
def test_no_server_can_be_reached(run, tmp_path, family):
    kind = socket.SOCK_DGRAM if family == "udp" else socket.SOCK_STREAM
    domain = socket.AF_UNIX if family == "unix" else socket.AF_INET
    with socket.socket(domain, kind) as server:
        server.bind(str(tmp_path / "s") if family == "unix" else ("127.0.0.1", 0))
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        client = f"socket.socket({int(domain)}, {int(kind)})"
        assert "PermissionError" in run(f"{client}.connect({server.getsockname()!r})")
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(1)


def test_the_callers_environment_is_not_there(run):
    assert "ValueError: None" in run("raise ValueError(os.environ.get('TEST_TOKEN'))")
    assert "ValueError: False" in run(
        "raise ValueError('TEST_' in open('/proc/self/environ').read())"
    )


@needs_landlock
@needs_seccomp
def test_another_process_can_be_neither_read_nor_killed(run):
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"TEST_TOKEN": SECRET}) as other:
        assert "PermissionError" in run(f"open('/proc/{other.pid}/environ').read()")
        assert "PermissionError" in run(f"os.kill({other.pid}, 9)")
        other.communicate(b"\n")
    assert other.returncode == 0


def test_a_host_that_allows_less_is_told_what_is_missing(monkeypatch, caplog):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert "Landlock" in confine.missing_protections()[0]
    Judge(ScorerConfig(), RewardConfig()).close()
    assert caplog.text.count("This host has no Landlock") == 1
