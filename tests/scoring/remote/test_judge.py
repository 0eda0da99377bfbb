"""A run's Scorer against the real server, whose judge does as the reply tells it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace

import pytest
from websockets.asyncio.server import serve

from rl.errors import RunError, ScorerFault, UsageError
from rl.scoring.remote.terms import digest, terms
from rl.scoring.scorer import Scorer
from rl.serving.judging_queue import JudgingQueue
from rl.serving.server import Server
from rl.serving.session import Environment
from rl.tasks.catalog import find_problem
from rl.types import Reply, Verdict
from tests.serving.test_server import TOKEN, ScriptedJudge
from tests.tiny_models import config_of

RELU = find_problem("relu")


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("KERNELSMITH_TOKEN", TOKEN)
    monkeypatch.setattr("rl.scoring.remote.judge._PAUSE_SECONDS", 0.02)


@asynccontextmanager
async def serving(port=0, problem=RELU, timed=True, judge=None, **sections):
    config, judge = config_of(**sections), judge or ScriptedJudge()
    offered = terms(config.scorer, config.reward, timed=timed)
    environment = Environment({}, "", terms=offered, by_digest={digest(problem): problem})
    with closing(JudgingQueue(judge, 0)) as queue:
        async with Server(environment, queue, TOKEN, 8).listening("127.0.0.1", port) as bound:
            yield bound


@asynccontextmanager
async def scorer_of(port, **sections):
    url = f"http://127.0.0.1:{port}"
    config = config_of(hosts={"scorer_server": url}, **sections)
    scorer = await asyncio.to_thread(Scorer, config)
    try:
        yield scorer
    finally:
        await asyncio.to_thread(scorer.close)


def score(scorer, text, **fields):
    return asyncio.to_thread(scorer.score, RELU, Reply(text, **fields))


def test_a_verdict_arrives_whole_and_a_fault_as_a_fault():
    judge = ScriptedJudge()

    async def scenario():
        moved = replace(RELU, origin="elsewhere")
        async with serving(problem=moved, judge=judge) as port, scorer_of(port) as scorer:
            assert await asyncio.to_thread(scorer.unfit, {"relu": RELU}) == {}
            with pytest.raises(ScorerFault, match="fell off the bus"):
                await score(scorer, "fault")
            return await score(scorer, "correct 1.5", cut_off=True, seed=7)

    assert asyncio.run(scenario()) == Verdict("correct", 0.25, "about relu", 1.5)
    assert judge.replies[-1] == Reply("correct 1.5", True, 7) and judge.checked == ["relu"]


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"reward": {"correct": 0.9}}, "reward.correct is 0.9 there and 0.3 here"),
        ({"scorer": {"checks": "kernelbench"}}, "scorer.checks"),
        ({"timed": False}, "no GPU to time kernels on"),
        ({"problem": replace(RELU, mode="eval")}, '"relu": it lacks this problem'),
        ({"problem": replace(RELU, dtype="float16")}, '"relu": it lacks this problem'),
        ({"problem": replace(RELU, source=RELU.source + "#")}, '"relu": it lacks this problem'),
    ],
)
def test_a_server_that_would_pay_otherwise_is_refused(server, message):
    async def scenario():
        async with serving(**server) as port, scorer_of(port) as scorer:
            await asyncio.to_thread(scorer.unfit, {"relu": RELU})

    with pytest.raises(UsageError, match=message):
        asyncio.run(scenario())


def test_a_wrong_token_is_told_and_not_shown(monkeypatch):
    monkeypatch.setenv("KERNELSMITH_TOKEN", "not-the-servers-token")

    async def scenario():
        async with serving() as port, scorer_of(port):
            pass

    with pytest.raises(UsageError, match=r"needs its token in KERNELSMITH_TOKEN\.$"):
        asyncio.run(scenario())


def test_the_token_follows_neither_a_redirect_nor_a_proxy(monkeypatch):
    seen = []

    def elsewhere(connection, request):
        seen.append(request.headers.get("Authorization"))
        return connection.respond(404, "")

    async def scenario():
        async with serve(None, "127.0.0.1", 0, process_request=elsewhere) as other:
            address = f"127.0.0.1:{other.sockets[0].getsockname()[1]}"
            for name in ("http_proxy", "https_proxy", "ws_proxy"):
                monkeypatch.setenv(name, f"http://{address}")
            monkeypatch.setenv("no_proxy", "")

            def redirect(connection, request):
                seen.append(request.headers["Authorization"].replace(TOKEN, "of the first"))
                answer = connection.respond(307, "")
                answer.headers["Location"] = f"ws://{address}/ws"
                return answer

            async with (
                serve(None, "127.0.0.1", 0, process_request=redirect) as first,
                scorer_of(first.sockets[0].getsockname()[1], cluster={"patience": 1}),
            ):
                pass

    with pytest.raises(RunError, match="has not answered"):
        asyncio.run(scenario())
    assert set(seen) - {None} == {"Bearer of the first"}


def test_a_busy_server_is_asked_again():
    judge = ScriptedJudge()

    async def scenario():
        async with serving(judge=judge) as port, scorer_of(port) as scorer:
            asyncio.get_running_loop().call_later(0.3, judge.release.set)
            return await asyncio.gather(*(score(scorer, "hold") for _ in range(3)))

    assert [verdict.status for verdict in asyncio.run(scenario())] == ["incorrect"] * 3


def test_a_server_that_returns_is_waited_for_and_checked_anew():
    async def scenario():
        async with AsyncExitStack() as stack:
            async with serving() as port:
                scorer = await stack.enter_async_context(scorer_of(port, cluster={"patience": 1}))
            waiting = asyncio.ensure_future(score(scorer, "correct"))
            await asyncio.sleep(0.1)
            async with serving(port):
                assert (await waiting).status == "correct"
            async with serving(port, reward={"correct": 0.9}):
                with pytest.raises(UsageError, match="judges otherwise"):
                    await score(scorer, "correct")
            with pytest.raises(RunError, match="has not answered for 1 seconds"):
                await score(scorer, "correct")

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("url", "trusted", "sent"),
    [
        ("http://judge.invalid:8000", False, False),
        ("http://127.0.0.1.judge.invalid", False, False),
        ("http://judge.invalid:8000", True, True),
        ("https://judge.invalid", False, True),
        ("http://[::1]:8000", False, True),
    ],
)
def test_the_token_crosses_no_network_in_clear_unless_that_is_trusted(
    monkeypatch, url, trusted, sent
):
    def connect(*_, **__):
        raise UsageError("it was sent")

    monkeypatch.setattr("rl.scoring.remote.judge.connect", connect)
    with pytest.raises(UsageError, match="it was sent" if sent else "in clear"):
        Scorer(config_of(hosts={"scorer_server": url}, cluster={"trusted_network": trusted}))
