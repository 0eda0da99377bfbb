import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.scoring.remote.messages import Refusal, Request, Step, error_response, parse_request

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
values = scalars | st.lists(scalars, max_size=2)
keys = st.sampled_from(["code", "problem_id", "seed", "episode_id", "other"])
documents = st.fixed_dictionaries(
    {"type": st.sampled_from(["reset", "step", "state", "close"]) | values},
    optional={"data": st.dictionaries(keys, values) | values},
)


@given(documents.map(json.dumps) | values.map(json.dumps) | st.binary() | st.text())
def test_any_message_is_a_request_or_a_refusal(message):
    try:
        assert isinstance(parse_request(message), Request)
    except Refusal as refusal:
        assert json.loads(error_response(refusal))["data"]["message"]


@given(st.text(st.characters()))
def test_code_arrives_unchanged(code):
    message = json.dumps({"type": "step", "data": {"code": code}})
    assert parse_request(message) == Step(json.loads(json.dumps(code)))


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("{", "INVALID_JSON"),
        ("[" * 100_000, "INVALID_JSON"),
        ("[]", "VALIDATION_ERROR"),
        ('{"type": "render"}', "UNKNOWN_TYPE"),
        ('{"type": "step", "data": {"code": 1}}', "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"problem": "relu"}}', "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"seed": "1"}}', "VALIDATION_ERROR"),
    ],
    ids=lambda value: value[:50],
)
def test_bad_message_gets_openenvs_code_for_it(message, code):
    with pytest.raises(Refusal) as refused:
        parse_request(message)
    assert refused.value.code == code
