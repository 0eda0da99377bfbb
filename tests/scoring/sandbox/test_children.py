import pytest

from rl.sandbox.children import Fault, ForkServer

SLOW_TO_EXIT = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: None)
os.close(int(sys.argv[1]))
time.sleep(2)
"""


def test_a_server_that_stopped_answering_is_not_alive_while_it_exits(tmp_path, monkeypatch):
    (tmp_path / "slow_to_exit.py").write_text(SLOW_TO_EXIT)
    monkeypatch.syspath_prepend(tmp_path)
    server = ForkServer("slow_to_exit")
    try:
        with pytest.raises(Fault, match="stopped answering"):
            server.ask("anything")
        assert not server.alive
    finally:
        server.close()
