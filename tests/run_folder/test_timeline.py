import asyncio
import json
from types import SimpleNamespace

import pytest

from rl.run_folder.timeline import Timeline
from rl.runtime.timed_mesh import TimedMesh


def test_calls_that_overlap_get_a_row_each_and_a_failed_one_is_drawn_too(tmp_path):
    async def call(rank, endpoint, divisor):
        await asyncio.sleep(0.002)
        return 1 / divisor

    async def work(mesh):
        assert await asyncio.gather(mesh.call(0, "score", 1), mesh.call(0, "score", 2)) == [1, 0.5]
        await mesh.call(0, "close", 0)

    mesh = TimedMesh(SimpleNamespace(size=1, call=call), "scorer", Timeline(tmp_path / "t.json"))
    with pytest.raises(ZeroDivisionError):
        asyncio.run(work(mesh))
    _, track, *spans = json.loads((tmp_path / "t.json").read_text().rstrip(",\n") + "]")
    assert track["args"] == {"name": "scorer 0"}
    assert [(each["name"], each["tid"]) for each in spans] == [
        ("score", 0),
        ("score", 1),
        ("close", 0),
    ]
    assert spans[2]["ts"] >= spans[0]["ts"] + spans[0]["dur"] > spans[1]["ts"]
