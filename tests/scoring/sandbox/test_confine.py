"""Each test aims only at a file, a variable, a process or a loopback server that it set up."""

import shutil
import socket
import subprocess
import sys

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import UsageError
from rl.sandbox import confine, landlock, seccomp
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue.kernels import elementwise
from tests.scoring.catalogue.problems import RELU

needs_landlock = pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")
needs_seccomp = pytest.mark.skipif(not seccomp.available(), reason="the kernel has no seccomp")
SECRET = "made-up-for-this-test"


DECOYS = ("bin/deploy.sh", "lib/notes", "libraries/notes", "cuda/pip.conf", "cuda/bin/activate")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's files, beside a tool and a library."""
    home = tmp_path_factory.mktemp("home")
    for name in (*DECOYS, "bin/ninja", "libraries/libmine.so.1"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(SECRET)
    (home / "bin/ninja").chmod(0o755)
    return home


@pytest.fixture(scope="module", params=[[], pytest.param([0], marks=pytest.mark.gpu)], ids=str)
def run(request, home):
    """Runs lines inside `forward`, past any precompile pass, and gives the feedback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_TOKEN", SECRET)
        patch.setenv("PATH", str(home / "bin"), prepend=":")
        patch.setenv("LD_LIBRARY_PATH", str(home / "libraries"), prepend=":")
        patch.setenv("CUDA_PATH", str(home / "cuda"))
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
def test_a_tool_can_be_read_and_the_files_beside_it_cannot(run, home):
    needed = [home / "bin/ninja", home / "libraries/libmine.so.1"]
    needed += [f"/proc/{name}" for name in ("self/maps", "cpuinfo", "meminfo", "devices")]
    needed += ["/proc/sys/vm/overcommit_memory", "/sys/devices/system/cpu/online"]
    assert run("\n".join(f"open('{path}').read()" for path in needed)).startswith("Correct")
    for name in DECOYS:
        assert "PermissionError" in run(f"raise ValueError(open('{home / name}').read())")


def confined(script, folder, before=""):
    """Runs Python in the sandbox without a Scorer, and gives its output."""
    start = (
        "import os, subprocess, sys; from pathlib import Path\n"
        "from rl.sandbox import confine, readable\n"
        f"readable._LIBRARIES = ()\n{before}\nos.chdir('{folder}')\n"
        "os.environ['TMPDIR'] = os.getcwd(); confine.confine(Path.cwd(), with_gpu=False)\n"
    )
    done = subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True)
    return done.stdout + done.stderr


@needs_landlock
@pytest.mark.parametrize("name", ["pip.conf", "bin/activate", "etc/conda/activate.d/keys.sh"])
def test_of_an_environment_only_the_code_can_be_read(tmp_path, name):
    environment = tmp_path / "environment"
    for file, text in [(name, SECRET), ("lib/module.py", "code")]:
        (environment / file).parent.mkdir(parents=True, exist_ok=True)
        (environment / file).write_text(text)
    (tmp_path / "scratch").mkdir()
    script = f"for name in ('lib/module.py', '{name}'): print(Path(sys.prefix, name).read_text())"
    output = confined(script, tmp_path / "scratch", before=f"sys.prefix = '{environment}'")
    assert output.startswith("code\n") and "PermissionError" in output and SECRET not in output


@pytest.mark.parametrize(
    ("compiler", "source"),
    [
        ("gcc -shared a.c", "#include <stdio.h>\nint one(void) { return puts(0); }"),
        ("nvcc -c a.cu", "__global__ void one(float* x) { *x = 1; }"),
    ],
    ids=["gcc", "nvcc"],
)
def test_a_compiler_has_all_that_it_needs(tmp_path, compiler, source):
    command = [*compiler.split(), "-o", "built"]
    (tmp_path / command[2]).write_text(source)
    if not shutil.which(command[0]) or subprocess.run(command, cwd=tmp_path).returncode:
        pytest.skip(f"needs {command[0]}")
    (tmp_path / "built").unlink()
    output = confined(f"subprocess.run({command})", tmp_path)
    assert (tmp_path / "built").exists(), output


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


@needs_seccomp
@pytest.mark.parametrize(
    "client",
    [
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
        "socket.socket(socket.AF_UNIX, socket.SOCK_RAW)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0]",
    ],
)
def test_no_datagram_reaches_a_unix_socket(run, tmp_path, client):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(str(tmp_path / "s"))
        server.setblocking(False)
        assert "PermissionError" in run(f"{client}.sendto(b'x', {server.getsockname()!r})")
        with pytest.raises(BlockingIOError):
            server.recv(1)


def test_it_can_listen_as_the_cuda_driver_does(run):
    listener = "s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); s.bind(''); s.listen()"
    assert run(f"{listener}; socket.socketpair()").startswith("Correct")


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
        for name in ("environ", "cmdline", f"task/{other.pid}/cmdline"):
            assert "PermissionError" in run(f"open('/proc/{other.pid}/{name}').read()")
        assert "PermissionError" in run(f"os.kill({other.pid}, 9)")
        other.communicate(b"\n")
    assert other.returncode == 0


@pytest.mark.parametrize(
    ("module", "probe", "name"),
    [(landlock, "version", "Landlock"), (seccomp, "available", "seccomp")],
)
def test_a_host_without_a_sandbox_is_refused(monkeypatch, module, probe, name):
    monkeypatch.setattr(module, probe, lambda: 0)
    with pytest.raises(UsageError, match=rf"no {name}, so .* scorer\.allow_unconfined"):
        Judge(ScorerConfig(), RewardConfig(), gpus=())


def test_a_host_that_allows_less_is_told_what_is_missing(monkeypatch, caplog):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert "Landlock" in confine.missing_protections()[0]
    Judge(ScorerConfig(allow_unconfined=True), RewardConfig(), gpus=()).close()
    assert caplog.text.count("This host has no Landlock") == 1
