import asyncio
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from rl.errors import ActorLost, RunError, UsageError
from rl.run_folder.opened_files import changed_files
from rl.runtime.monarch_mesh import MonarchMesh
from tests.runtime import unruly
from tests.runtime.unruly import UnrulyActor


def test_every_way_of_failing_is_told_with_its_role_and_rank(tmp_path):
    (key := tmp_path / "key.txt").write_text("42")

    async def main():
        mesh = MonarchMesh("trainer", UnrulyActor, [{"WHO": "a"}, {"WHO": "b"}], 60, tmp_path)
        await mesh.attach()
        try:
            assert await mesh.call(1, "introduce") == "b"
            await mesh.watch_plugins(
                frozenset([Path(unruly.__file__).resolve()]), tmp_path, time.time_ns()
            )
            assert await mesh.call(1, "read", key) == "42"
            with pytest.raises(UsageError, match=r"^told plainly$"):
                await mesh.call(0, "throw", UsageError("told plainly"))
            with pytest.raises(RunError, match=r"\(rank 1\) failed in throw: KeyError") as raised:
                await mesh.call(1, "throw", KeyError("k"))
            assert not isinstance(raised.value, ActorLost)
            mesh.timeout = 0.2
            with pytest.raises(ActorLost, match=r"did not answer hang within run.call_timeout"):
                await mesh.call(0, "hang")
            mesh.timeout = 60
            await mesh.check()  # A busy rank is not a lost one.
            with pytest.raises(ActorLost, match=r"1\) died in die: .*(code 7|ended).*er-1.log"):
                await mesh.call(1, "die")
            with pytest.raises(ActorLost, match=r"\(rank 1\) died"):
                await mesh.check()
            unreported = SimpleNamespace(choose=asyncio.Event().wait)
            mesh._ranks[1] = SimpleNamespace(introduce=unreported)
            with pytest.raises(ActorLost, match="died in introduce: its process has ended"):
                await mesh.call(1, "introduce")
        finally:
            await mesh.stop()
        return [psutil.Process(pid) for pid in mesh.pids if psutil.pid_exists(pid)]

    _, alive = psutil.wait_procs(asyncio.run(main()), timeout=10)
    assert not alive
    key.write_text("43")
    assert changed_files(tmp_path) == [str(key)]
    assert "hello from b" in (tmp_path / "trainer-1.log").read_text()
