import json
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from rl.errors import RunError
from rl.runtime.interposing import interpose
from rl.runtime.same_user import own_loopback_peer

# Connects as a user and sends nothing. Whoever is admitted is waited for, and the rest hung up on.
_VISIT = """
import encodings.idna, json, os, socket, sys
user, patience, places = int(sys.argv[1]), float(sys.argv[2]), json.loads(sys.argv[3])
os.setuid(user)
for place in places:
    unix = isinstance(place, str)
    with socket.socket(socket.AF_UNIX if unix else socket.AF_INET) as connection:
        connection.settimeout(patience)
        try:
            connection.connect(place.replace("@", "\\0") if unix else tuple(place))
            print("admitted" if connection.recv(1) else "refused")
        except TimeoutError:
            print("admitted")
        except (PermissionError, ConnectionResetError):
            print("refused")
"""
_NOBODY = 65534


def _visit(user, patience, places):
    command = [sys.executable, "-c", _VISIT, str(user), str(patience), json.dumps(places)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_another_user_gets_into_no_socket_of_a_run_on_one_machine(tmp_path):
    command = [sys.executable, "-m", "tests.runtime.listening", str(tmp_path)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as run:
        found = json.loads(run.stdout.readline())
        abstract = [name for name in found["unix"] if name.startswith("@")]
        folders = {Path(name).parent for name in found["unix"] if name.startswith("/")}
        assert abstract and found["tcp"]
        assert {stat.S_IMODE(folder.stat().st_mode) for folder in folders} == {0o700}
        places = [*found["unix"], *found["tcp"]]
        if os.geteuid() == 0:  # Nobody else can become another user.
            assert _visit(_NOBODY, 30, places) == ["refused"] * len(places)
        assert _visit(os.geteuid(), 0.2, abstract) == ["admitted"] * len(abstract)
        assert run.communicate("\n")[0] == "[2, 2]\n"
    assert run.returncode == 0


def test_a_library_that_cannot_be_closed_is_not_left_open_in_silence():
    with pytest.raises(RunError, match="libabsent cannot be closed"):
        interpose("libabsent", "accept", [], lambda real: real())


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("client", ["127.0.0.1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("server", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_the_owner_alone_is_admitted_whichever_end_is_dual_stack(monkeypatch, client, server):
    dual = {"family": socket.AF_INET6, "dualstack_ipv6": True} if ":" in server else {}
    with (
        socket.create_server((server, 0), **dual) as listener,
        socket.create_connection((client, listener.getsockname()[1])),
        listener.accept()[0] as connection,
    ):
        assert own_loopback_peer(connection)
        another = os.geteuid() + 1
        monkeypatch.setattr("rl.runtime.same_user.os.geteuid", lambda: another)
        assert not own_loopback_peer(connection)
