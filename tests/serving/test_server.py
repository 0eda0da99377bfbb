"""The protocol and its limits, over real sockets, with a judge that does as the code tells it."""

import asyncio
import json
import os
import threading
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from rl.errors import ScorerFault, UsageError
from rl.problem import Problem
from rl.scoring.remote.messages import MAX_CODE_BYTES, MAX_MESSAGE_BYTES
from rl.serving.judging_queue import JudgingQueue
from rl.serving.server import Server
from rl.serving.session import Environment
from rl.types import Verdict

TOKEN = "a-token-for-tests"
IDS = ["L1_23_Softmax", "L1_24_LogSoftmax", "L2_80_Constant", "broken"]
PATIENCE = 20


class ScriptedJudge:
    """Code is "STATUS [SPEEDUP]", "fault", or "hold", which waits for `release`."""

    workers = 1

    def __init__(self):
        self.release = threading.Event()
        self.replies = []
        self.checked = []

    def judge(self, problem, reply):
        self.replies.append(reply)
        status, *speedup = reply.text.split()
        if status == "fault":
            raise ScorerFault("the GPU fell off the bus")
        if status == "hold":
            self.release.wait(PATIENCE)
            status = "incorrect"
        return Verdict(status, 0.25, f"about {problem.id}", float(speedup[0]) if speedup else None)

    def check(self, problem):
        self.checked.append(problem.id)
        if problem.id == "broken":
            return ["the reference fails: line 3"]
        return ["zeros pass"] if "Constant" in problem.id else []


class Running:
    def __init__(self, port, judge, queue):
        self.port, self.judge, self.queue = port, judge, queue

    def connect(self, login="", **options):
        return connect(f"ws://{login}127.0.0.1:{self.port}/ws", proxy=None, **options)

    async def get(self, path, **headers):
        def fetch():
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as http:
                http.request("GET", path, headers=headers)
                page = http.getresponse()
                return page.status, page.read()

        return await asyncio.to_thread(fetch)


@asynccontextmanager
async def running(token=None, max_queue=8, max_sessions=8, ids=IDS, port=0, **shared):
    judge = ScriptedJudge()
    problems = {name: Problem(name, f"# the source of {name}") for name in ids}
    with closing(JudgingQueue(judge, max_queue)) as queue:
        environment = Environment(problems, "no GPU", max_turns=3, **shared)
        server = Server(environment, queue, token, max_sessions)
        async with asyncio.timeout(PATIENCE), server.listening("127.0.0.1", port) as bound:
            try:
                yield Running(bound, judge, queue)
            finally:
                judge.release.set()


async def ask(client, kind, **data):
    await client.send(json.dumps({"type": kind, "data": data}))
    return json.loads(await client.recv())["data"]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def converse(*requests, **settings):
    """The answers to (type, data) requests, sent in turn in one session."""

    async def scenario():
        async with running(**settings) as server, server.connect() as client:
            return [await ask(client, kind, **data) for kind, data in requests]

    return asyncio.run(scenario())


def reset(name="L1_23_Softmax"):
    return "reset", {"problem_id": name}


def step(code):
    return "step", {"code": code}


STATE = ("state", {})


def test_reset_shows_the_chosen_problem():
    (answer,) = converse(reset())
    seen = answer["observation"]
    assert (seen["problem_id"], seen["turn"], answer["done"]) == ("L1_23_Softmax", 0, False)
    assert seen["reference_code"] == "# the source of L1_23_Softmax"
    assert seen["reference_code"] in seen["problem_description"]


def test_part_of_an_id_is_enough_only_if_it_is_unambiguous():
    unique, ambiguous, misspelt = converse(reset("24_Log"), reset("Softmax"), reset("L1_23_Sofmax"))
    assert unique["observation"]["problem_id"] == "L1_24_LogSoftmax"
    assert "matches 2 problems" in ambiguous["message"]
    assert 'Did you mean "L1_23_Softmax"' in misspelt["message"]


def test_unfit_problem_is_refused_with_its_reason_and_the_episode_stays():
    _, unfit, broken, state = converse(reset(), reset("L2_80_Constant"), reset("broken"), STATE)
    assert "zeros pass" in unfit["message"]
    assert "line 3" in broken["message"]
    assert state["problem_id"] == "L1_23_Softmax"


def test_draws_follow_the_seed_and_skip_unfit_problems():
    answers = converse(*[("reset", {"seed": seed}) for seed in [*range(12)] * 2])
    drawn = [answer["observation"]["problem_id"] for answer in answers]
    assert drawn[:12] == drawn[12:]
    assert set(drawn) == {"L1_23_Softmax", "L1_24_LogSoftmax"}


def test_draw_among_unfit_problems_alone_is_an_error():
    (answer,) = converse(("reset", {}), ids=["broken"])
    assert "no problem is fit" in answer["message"]


def test_episode_ends_once_a_kernel_is_clearly_faster():
    _, slow, fast, state = converse(reset(), step("correct 1.02"), step("correct 1.5"), STATE)
    assert (slow["done"], fast["done"], fast["observation"]["speedup"]) == (False, True, 1.5)
    assert (state["step_count"], state["best_speedup"], state["solved"]) == (2, 1.5, True)


@pytest.mark.parametrize("steps", [["correct"], ["correct 1.5"], ["incorrect"] * 3])
def test_nothing_is_paid_after_done(steps):
    *_, last, late, _, anew = converse(
        reset(), *map(step, steps), step("correct 9"), reset(), step("correct 9")
    )
    assert last["done"] and anew["reward"] == 0.25
    assert late == {"code": "SESSION_ERROR", "message": "the episode is done; call reset"}


def test_episode_ends_after_its_turns_and_reset_starts_afresh():
    _, *steps, _, state = converse(reset(), *[step("incorrect")] * 3, reset(), STATE)
    assert [answer["done"] for answer in steps] == [False, False, True]
    assert state["turn"] == 0


@pytest.mark.parametrize(
    ("status", "compiled", "passed", "reward"),
    [
        ("correct", True, True, 0.25),
        ("incorrect", True, False, 0.25),
        ("rejected", True, False, 0.25),
        ("runtime_error", True, False, 0.25),
        ("timeout", True, False, 0.25),
        ("compile_error", False, None, 0.25),
        ("no_code", False, None, 0.25),
        ("not_judged", False, None, None),
    ],
)
def test_each_status_is_put_in_kernrls_terms(status, compiled, passed, reward):
    _, answer = converse(reset(), step(status))
    seen = answer["observation"]
    assert (seen["compilation_success"], seen["correctness_pass"]) == (compiled, passed)
    assert (answer["reward"], seen["metadata"]["status"]) == (reward, status)


@pytest.mark.parametrize(
    ("code", "message"),
    [("fault", "fell off the bus"), ("\1" * (MAX_CODE_BYTES + 1), "the limit is 262144")],
    ids=["fault", "too long"],
)
def test_step_that_gets_no_verdict_is_an_error_and_costs_no_turn(code, message):
    _, answer, state = converse(reset(), step(code), STATE)
    assert message in answer["message"]
    assert state["turn"] == 0


def test_step_before_reset_is_an_error():
    assert converse(step("correct"))[0]["code"] == "SESSION_ERROR"


def test_sessions_keep_their_own_episodes_and_share_one_check():
    async def scenario():
        async with running() as server, server.connect() as one, server.connect() as other:
            for client in (one, other):
                await ask(client, "reset", problem_id="L1_23_Softmax")
            await ask(one, "step", code="incorrect")
            assert [(await ask(client, "state"))["turn"] for client in (one, other)] == [1, 0]
            assert server.judge.checked == ["L1_23_Softmax"]

    asyncio.run(scenario())


def test_full_queue_refuses_and_a_client_that_leaves_frees_its_place():
    async def scenario():
        async with running(max_queue=1) as server:
            busy, waiting, late = clients = [await server.connect() for _ in range(3)]
            for client in clients:
                await ask(client, "reset", problem_id="L1_23_Softmax")
            held = asyncio.create_task(ask(busy, "step", code="hold"))
            await until(lambda: server.judge.replies)
            await waiting.send(json.dumps({"type": "step", "data": {"code": "rejected"}}))
            await until(lambda: server.queue.waiting == 1)
            assert (await ask(late, "step", code="correct"))["code"] == "CAPACITY_REACHED"
            await waiting.close()
            await until(lambda: server.queue.waiting == 0)
            retried = asyncio.create_task(ask(late, "step", code="correct"))
            await until(lambda: server.queue.waiting == 1)
            server.judge.release.set()
            await asyncio.gather(held, retried)
            assert [reply.text for reply in server.judge.replies] == ["hold", "correct"]

    asyncio.run(scenario())


def test_session_beyond_the_limit_is_told_so_until_one_ends():
    async def scenario():
        async with running(max_sessions=1) as server:
            async with server.connect() as first, server.connect() as second:
                with pytest.raises(ConnectionClosedError, match="already has its 1 sessions"):
                    await second.recv()
                await first.send(json.dumps({"type": "close"}))
                await first.wait_closed()
            async with server.connect() as third:
                assert (await ask(third, "state"))["turn"] == 0

    asyncio.run(scenario())


def test_oversized_message_ends_only_its_own_session():
    async def scenario():
        async with running() as server, server.connect() as one, server.connect() as other:
            with pytest.raises(ConnectionClosedError, match="too big"):
                await ask(one, "step", code="x" * MAX_MESSAGE_BYTES)
            assert (await ask(other, "state"))["turn"] == 0

    asyncio.run(scenario())


def test_token_guards_everything_but_the_health_check():
    async def scenario():
        async with running(token=TOKEN) as server:
            for login in ("", f"me:{TOKEN}x@"):
                with pytest.raises(InvalidStatus, match="401"):
                    await server.connect(login)
            async with server.connect(f"me:{TOKEN}@") as client:
                assert (await ask(client, "state"))["turn"] == 0
            assert (await server.get("/health"))[0] == 200
            assert (await server.get("/problems"))[0] == 401
            status, body = await server.get("/problems", Authorization=f"Bearer {TOKEN}")
            assert (status, [each["id"] for each in json.loads(body)["problems"]]) == (200, IDS)

    asyncio.run(scenario())


def test_web_page_cannot_open_a_session():
    async def scenario():
        async with running() as server:
            with pytest.raises(InvalidStatus, match="403"):
                await server.connect(origin="https://example.org")

    asyncio.run(scenario())


def test_port_in_use_is_a_usage_error():
    async def scenario():
        async with running() as first:
            with pytest.raises(UsageError, match=f"cannot listen on 127.0.0.1, port {first.port}"):
                async with running(port=first.port):
                    pass

    asyncio.run(scenario())


def test_the_prefill_of_an_episode_goes_in_front_of_its_replies():
    async def scenario():
        async with running() as server, server.connect() as client:
            await ask(client, "reset", problem_id=IDS[0], prefill="incorrect ")
            await ask(client, "step", code="2")
            return server.judge.replies[-1].text

    assert asyncio.run(scenario()) == "incorrect 2"


@pytest.mark.parametrize(
    ("own", "judged"), [({}, "correct incorrect"), ({"prefill": ""}, "incorrect")]
)
def test_the_servers_prefill_stands_where_an_episode_names_none(monkeypatch, own, judged):
    monkeypatch.setattr(ScriptedJudge, "judge", lambda _, __, it: Verdict("incorrect", 0, it.text))
    answers = converse(("reset", own), step("incorrect"), prefill="correct ")
    assert answers[1]["observation"]["feedback"] == judged


def test_one_sessions_stray_tag_gets_no_other_sessions_reply_refused(monkeypatch):
    monkeypatch.setattr(ScriptedJudge, "judge", lambda *_: Verdict("incorrect", 0.25, ""))
    reply = "Here:\n```python\nx = 1\n```\nIt is fast."

    async def scenario():
        async with running() as server, server.connect() as one, server.connect() as other:
            for client in (one, other):
                await ask(client, "reset")
            await ask(one, "step", code=f"So.</think>{reply}")
            return [await ask(client, "step", code=reply) for client in (one, other)]

    refused, judged = asyncio.run(scenario())
    assert refused["code"] == "VALIDATION_ERROR" and judged["reward"] == 0.25


@pytest.mark.parametrize(("token", "status"), [(None, 403), (TOKEN, 200)])
def test_another_user_of_the_machine_needs_a_token(monkeypatch, token, status):
    async def scenario():
        async with running(token) as server:
            return await server.get("/problems", Authorization=f"Bearer {TOKEN}")

    another = os.geteuid() + 1
    monkeypatch.setattr("rl.runtime.same_user.os.geteuid", lambda: another)
    assert asyncio.run(scenario())[0] == status
