import itertools
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.sandbox.channel import Channel
from rl.scoring import session
from rl.scoring.outcome import CrowdedOut, Refusal
from rl.scoring.session import MAX_REPLY_BYTES, CandidateGone, CandidateSession


def ask_after(*frames, close=False, seconds=5.0, **limits):
    ours, theirs = Channel.pair()
    try:
        for frame in frames:
            theirs.send_bytes(frame if isinstance(frame, bytes) else json.dumps(frame).encode())
        if close:
            theirs.close()
        return CandidateSession(ours, seconds).ask("request", **limits)
    finally:
        ours.close()
        theirs.close()


def status_after(*frames, **options):
    with pytest.raises(Refusal) as caught:
        ask_after(*frames, **options)
    return caught.value.status


def test_a_result_follows_its_events():
    assert ask_after({"event": "launched"}, {"event": "called"}, {"result": {}}, calls=1) == {}


@pytest.mark.parametrize(
    ("status", "out_of_memory", "crowded_out"),
    [("not_judged", True, True), ("not_judged", False, False), ("runtime_error", True, False)],
)
def test_only_memory_that_others_hold_crowds_a_kernel_out(status, out_of_memory, crowded_out):
    with pytest.raises(Refusal) as caught:
        ask_after({"status": status, "message": "out of memory", "out_of_memory": out_of_memory})
    assert (caught.value.status, isinstance(caught.value, CrowdedOut)) == (status, crowded_out)


@given(st.binary(max_size=64))
def test_stray_bytes_are_rejected(frame):
    assert status_after(frame) == "rejected"


@pytest.mark.parametrize(
    "frame",
    [
        {"status": "correct", "message": ""},
        {"status": ["incorrect"], "message": ""},
        {"result": []},
        {"event": "called"},
        b"[" * 50_000,
        b" " * (MAX_REPLY_BYTES + 1),
    ],
    ids=["verdict", "list", "result", "progress", "nesting", "size"],
)
def test_a_candidate_cannot_say_what_it_likes(frame):
    assert status_after(frame) == "rejected"


def test_silence_is_a_timeout():
    assert status_after(seconds=0.05) == "timeout"
    assert status_after(seconds=600, calls=1, call_seconds=0.05) == "timeout"


def test_tuning_or_loading_starts_a_calls_time_anew_but_not_the_submissions(monkeypatch):
    clock = itertools.count(step=1.0)
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    limits = {"calls": 1, "call_seconds": 10}
    tuning, idling = (
        [{"event": name}] * 20 + [{"result": {}}] for name in ("prepared", "launched")
    )
    assert ask_after(*tuning, seconds=600, **limits) == {}
    assert status_after(*idling[:-1], seconds=600, **limits) == "timeout"
    assert status_after(*tuning[:-1], seconds=30, **limits) == "timeout"


def test_a_closed_channel_is_not_waited_for():
    with pytest.raises(CandidateGone):
        ask_after(close=True, seconds=600)
