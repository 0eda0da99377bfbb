"""The search, with the real player and a scripted server and Scorer."""

import asyncio
from types import SimpleNamespace

import httpx

from rl.config.search import OptimizeConfig
from rl.controller.episodes import EpisodePlayer
from rl.controller.sampling import Sampling
from rl.errors import ScorerFault
from rl.types import Truncation, Verdict
from rl.workflows.optimize.rounds import Search
from rl.workflows.optimize.writers import BadRequest, ServerWriter
from tests.toy_task import WriteLetters


def search(script, longest_chat=3, **sampling):
    """Each reply is its own verdict. Returns the search, the requests and the warnings."""
    replies, bodies, warnings = iter(script), [], []

    class Scripted(ServerWriter):
        async def _post(self, body):
            bodies.append(body)
            if len(body["messages"]) > longest_chat:
                raise BadRequest("too long")
            return httpx.Response(200, json={"choices": [{"message": {"content": next(replies)}}]})

    async def score(subject, reply):
        if reply.text == "fault":
            raise ScorerFault("it fell over")
        status, reward = reply.text.split()
        return Verdict(status, float(reward), f"About {reward}.")

    writer = Scripted(OptimizeConfig(server="http://127.0.0.1/v1"), "theirs")
    player = EpisodePlayer(writer, SimpleNamespace(score=score), Sampling(1, 1.0, 8, **sampling))
    found = Search(WriteLetters("task"), player, 2, warnings.append)
    asyncio.run(found.run())
    return found, bodies, warnings


SCRIPT = ["incorrect 0.2", "incorrect 0.1", "fault", "correct 0.4"]


def test_half_of_a_round_revises_the_best_reply_and_a_fault_is_no_verdict():
    found, bodies, warnings = search(SCRIPT)
    assert [len(body["messages"]) for body in bodies] == [1, 1, 3, 1]
    assert [each["content"] for each in bodies[2]["messages"][1:]] == [
        "incorrect 0.2",
        "Try again.\n\nAbout 0.2.",
    ]
    assert found.statuses == {"incorrect": 2, "not_judged": 1, "correct": 1}
    assert found.best.reply.text == "correct 0.4"
    assert warnings == ["the Scorer failed on a reply: it fell over"]


def test_a_revision_that_the_server_refuses_starts_afresh():
    found, bodies, _ = search(SCRIPT, longest_chat=1)
    assert [len(body["messages"]) for body in bodies] == [1, 1, 3, 1, 1]
    assert found.statuses.total() == 4


def test_a_server_is_sent_only_the_truncation_that_is_set():
    _, [body, *_], _ = search(SCRIPT, truncation=Truncation(top_p=0.9))
    assert body["top_p"] == 0.9 and "top_k" not in body
