import asyncio

from hypothesis import given
from hypothesis import strategies as st

from rl.actors.scorer import ScorerHandle
from rl.config.run import RunConfig
from rl.errors import ActorLost, ScorerFault
from rl.runtime.supervision import Supervisor


async def pause(turns):
    for _ in range(turns):
        await asyncio.sleep(0)


class Fragile:
    """Dies of a deadly reply, and takes every call in flight with it."""

    size, dead = 1, False

    async def call(self, rank, endpoint, deadly, turns):
        await pause(turns[0])
        self.dead |= deadly
        await pause(turns[1])
        if self.dead:
            raise ActorLost("the scorer died.")
        return "judged"

    async def stop(self):
        self.dead = True


async def started():
    await pause(3)
    return Fragile()


# Turns of the loop before a call takes effect, and before its caller hears of that.
delays = st.tuples(st.integers(0, 9), st.integers(0, 3))
replies = st.tuples(st.booleans(), st.integers(0, 40), delays)


@given(st.lists(replies, max_size=24), st.integers(1, 3))
def test_deadly_replies_cost_only_themselves_however_they_arrive(replies, workers):
    settings = RunConfig(max_restarts=3, restart_pause=0)
    role = Supervisor("scorer", Fragile(), started, settings, lambda _: None)
    handle = ScorerHandle(role, workers)

    async def play(deadly, arrival, turns):
        await pause(arrival)
        try:
            return await handle.score(deadly, turns)
        except ScorerFault:
            return "fault"

    async def main():
        return await asyncio.gather(*(play(*each) for each in replies))

    assert asyncio.run(main()) == ["fault" if deadly else "judged" for deadly, _, _ in replies]
