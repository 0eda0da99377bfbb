"""The search, with the real client and player, a server of the test's own and a scripted Scorer."""

import asyncio
import contextlib
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from rl.config.files import load_config
from rl.errors import RunError, ScorerFault, UsageError
from rl.problem import Problem
from rl.types import Verdict
from rl.workflows.optimize import rounds
from rl.workflows.optimize.journal import Journal
from rl.workflows.optimize.parents import Candidate, Parents
from rl.workflows.optimize.pieces import TEACHER, Piece
from rl.workflows.optimize.writers import ServerWriter
from tests.chat_server import BUSY, chat_server, says


def verdict_of(text):
    """Of "STATUS CODE [SPEEDUP]"."""
    status, code, *timed = text.split()
    if status == "spoiled":
        return Verdict("correct", 1, code=code, details={"untimed": "crowded"})
    speedup = float(timed[0]) if timed else None
    timing = timed and [{"candidate": {"seconds": 1 / speedup}, "eager": {"seconds": 1.0}}]
    feedback = f"About\n{code}."
    return Verdict(status, 0, feedback, speedup, code=code, details={"timings": timing})


def pool(name="one", share=1.0, *, teacher=None, replies=()):
    found = Parents(Piece(Problem(name, f"# problem {name}"), share, None))
    for author, text in [(TEACHER, teacher)] * bool(teacher) + [("theirs", x) for x in replies]:
        found.add(Candidate.of(author, verdict_of(text)))
    return found


@pytest.fixture
def clock(monkeypatch):
    """The event loop's, which a test can put forward."""
    ahead = SimpleNamespace(now=0)
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda _: time.monotonic() + ahead.now)
    return ahead


@pytest.fixture
def search(tmp_path, monkeypatch, clock):
    monkeypatch.setattr(rounds, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    judged = Counter()

    async def score(subject, reply):
        judged[reply.text] += 1
        if reply.text == "fault":
            raise ScorerFault("it fell over")
        for _ in range(20 * ("slow" in reply.text)):
            clock.now += 50
            await asyncio.sleep(0.005)
        again = judged[reply.text] > 1
        return verdict_of(reply.text.replace("spoiled", "correct") if again else reply.text)

    async def run(pools, config):
        writer = ServerWriter(config, "optimize", 600, retries=1, at_once=8)
        async with contextlib.aclosing(writer):
            scorer = SimpleNamespace(score=score)
            await rounds.Search(pools, writer, scorer, config, Journal(tmp_path), print).run()

    def search(pools, answer, samples=1, **settings):
        with chat_server(answer) as (url, seen):
            config = load_config(
                model="theirs",
                generator={"max_new_tokens": 50},
                optimize={"server": url, "samples": samples, **settings},
            )
            asyncio.run(run(pools, config))
        return seen

    return search


def in_turn(*script):
    return lambda request: script[min(request.number, len(script) - 1)]


def test_a_search_goes_on_through_wrong_answers_silence_and_429s(search, tmp_path):
    broken = [(200, "<html>", {}), (500, "", BUSY[2]), says("fault")]
    script = [None, *[BUSY] * 20, says("incorrect a"), *broken, says("correct b")]
    search([one := pool()], in_turn(*script), samples=2)
    assert (one.found.verdict.code, one.found.author) == ("b", "theirs")
    saved = Journal(tmp_path)
    assert [each.code for _, each in saved.earlier["one"]] == ["a", "b"]
    assert (saved.spent.tokens_read, saved.spent.tokens_written) == (300, 30)


def test_a_reply_that_never_comes_gives_up_its_place(search, clock):
    def answer(request):
        if request.number:
            return says("correct a")
        clock.now = 20
        return None

    search([one := pool()], answer, seconds=64)
    assert one.found.verdict.code == "a"


def test_a_slow_scorer_buys_no_more_replies_and_those_that_came_are_judged(search, tmp_path):
    seen = search([one := pool()], in_turn(says("correct slow 2")), seconds=500)
    assert (len(seen), one.found.verdict.code) == (1, "slow")
    assert Journal(tmp_path).spent.requests == len(Journal(tmp_path).earlier["one"]) == 1


def test_the_deadline_ends_the_wait_for_a_silent_server(search, clock):
    search([one := pool()], lambda _: setattr(clock, "now", 100), seconds=16)
    assert "The budget ended" in one.found.reason


def test_requests_go_where_the_time_still_is(search):
    pools = [pool("large", 0.6), pool("small", 0.2), pool("won", 0.8, teacher="correct t 8")]
    seen = search(pools, lambda x: says("incorrect a", (10**6, 1)), tokens=18 * 10**6)
    asked = Counter(
        name for x in seen for name in ("large", "small", "won") if f"m {name}" in "".join(x.chat)
    )
    assert asked == {"large": 12, "small": 4, "won": 2}


def test_the_cap_on_tokens_holds_with_replies_under_way_and_over_a_restart(search, tmp_path):
    def longest(request):
        return says("incorrect a", (len("".join(request.chat).encode()), 50))

    seen = search([pool()], longest, samples=8, tokens=20_000)
    spent = Journal(tmp_path).spent
    assert spent.tokens == sum(len("".join(x.chat).encode()) + 50 for x in seen)
    assert 10_000 < spent.tokens <= 20_000
    assert not search([again := pool()], longest, tokens=20_000)
    assert "optimize.tokens" in again.found.reason


def test_tokens_that_a_server_does_not_state_are_estimated_and_called_that(search, tmp_path):
    search([pool()], in_turn(says("correct a", usage=None)))
    spent = Journal(tmp_path).spent
    assert spent.tokens_read > 0 and "1 replies are estimates" in spent.in_words()


def test_the_teachers_kernel_is_revised_first_and_then_several_different_ones(search):
    script = ["correct b1 3", "correct b2 4", "correct c 2.5", *["incorrect d"] * 9]
    one = pool(teacher="correct t 2")
    seen = search([one], lambda x: says(script[x.number], (10**6, 1)), tokens=8 * 10**6)
    parents = [x.chat[-2] if "About" in x.chat[-1] else None for x in seen]
    assert parents[:2] == ["```python\nt```", None] and "Make it better" in seen[0].chat[-1]
    assert {"correct b2 4", "incorrect d"} < set(parents) and "correct b1 3" not in parents
    assert [x.turn.verdict.code for x in one.ranked] == ["b2", "c", "t", "d"]


@pytest.mark.parametrize(
    ("teacher", "reply", "author"),
    [
        ("correct t 2", "correct a 2.04", TEACHER),
        ("correct t 2", "correct t 3", TEACHER),
        ("spoiled t", "correct t 3", TEACHER),
        ("correct t 2", "correct a 2.2", "theirs"),
        ("incorrect t", "correct a 0.5", "theirs"),
    ],
)
def test_neither_noise_nor_a_copy_takes_the_teachers_credit(teacher, reply, author):
    assert pool(teacher=teacher, replies=[reply]).found.author == author


def test_a_spoiled_time_is_taken_again(search):
    search([one := pool()], in_turn(says("spoiled a 2", (10**6, 1))), tokens=10**6)
    assert one.found.verdict.speedup == 2


def test_a_search_that_finds_nothing_gives_the_commonest_reason():
    replies = [*["timeout a"] * 3, "incorrect b", "incorrect c", "incorrect c", "incorrect d"]
    assert pool(replies=replies).found.reason == "The commonest failure (4 of 7): About c."


def test_a_revision_that_the_server_refuses_starts_afresh(search):
    one = pool(teacher="incorrect t")
    seen = search([one], in_turn((400, "too long", {}), says("correct a")))
    assert len(seen[0].chat) == len(seen[1].chat) + 2 and one.found.verdict


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((200, "<html>", {}), RunError, "did not answer with a chat completion"),
        ((400, "no such model", {}), RunError, "400: no such model"),
        ((404, "not here", {}), RunError, "404: not here"),
        (says("fault", (10**6, 1)), ScorerFault, "it fell over"),
    ],
)
def test_a_search_without_any_verdict_is_an_error_that_names_the_cause(
    search, answer, error, words
):
    with pytest.raises(error, match=words):
        search([pool()], in_turn(answer), tokens=2 * 10**6)


def test_a_journal_that_is_cut_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path):
    for code in "ab":
        Journal(tmp_path).add("one", "theirs", verdict_of(f"correct {code}"))
    whole = (file := tmp_path / "journal.jsonl").read_bytes()
    for end in range(0, len(whole), 37):
        file.write_bytes(whole[:end])
        Journal(tmp_path).add("one", "theirs", verdict_of("correct c"))
        codes = [each.code for _, each in Journal(tmp_path).earlier["one"]]
        assert codes == [*"ab"[: whole[:end].count(b"\n")], "c"]


def test_a_journal_of_another_format_is_refused(tmp_path):
    (tmp_path / "journal.jsonl").write_text('{"version": 2}\n')
    with pytest.raises(UsageError, match="line 1: this release reads format 1"):
        Journal(tmp_path)
