import asyncio
import threading
import time

from rl.runtime.gpu_owner import GpuOwner


def test_the_scorer_never_meets_the_other_roles_and_neither_starves(tmp_path):
    inside, met, done = [], [], threading.Event()

    def visit(who):
        inside.append(who)
        met.append(set(inside))

    def score(owner):
        for _ in range(20):
            with owner.scorer_turn():
                visit("scorer")
                time.sleep(0.002)
                inside.remove("scorer")
            time.sleep(0.005)

    async def work(owner):
        while not done.is_set():
            async with owner.model_turn():
                visit("model")
                await asyncio.sleep(0.003)
                inside.remove("model")

    async def main():
        scorer, controller = GpuOwner(tmp_path), GpuOwner(tmp_path)
        # Overlapping turns of three roles never leave the GPU free by themselves.
        roles = [asyncio.create_task(work(controller)) for _ in range(3)]
        await asyncio.gather(*(asyncio.to_thread(score, scorer) for _ in range(2)))
        done.set()
        await asyncio.gather(*roles)

    asyncio.run(main())
    assert met.count({"scorer"}) == 40 and {"model"} in met
    assert {"scorer", "model"} not in met
