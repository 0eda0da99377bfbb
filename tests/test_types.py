import json
from dataclasses import asdict

import numpy as np
import pytest
import torch

from rl.types import Verdict, VerdictError


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"status": "wrong"}, "status is 'wrong'. It must be one of: correct, incorrect"),
        ({"status": True}, "status is True"),
        ({"reward": float("nan")}, "reward is nan. It must be a finite number."),
        ({"reward": "1"}, "reward is '1'"),
        ({"reward": None}, "reward is None"),
        ({"reward": torch.ones(2)}, "reward is tensor"),
        ({"speedup": -1}, "speedup is -1. It must be a finite number of at least 0."),
        ({"speedup": float("inf")}, "speedup is inf"),
        ({"parts": {"style": None}}, 'part "style" is None'),
        ({"parts": [1.0]}, "parts is"),
        ({"feedback": None}, "feedback is None. It must be text."),
        ({"code": b"x"}, "code is b'x'"),
        ({"details": "fast"}, "details is 'fast'"),
    ],
)
def test_a_malformed_verdict_is_refused_by_its_field(fields, message):
    with pytest.raises(VerdictError, match=message):
        Verdict(**{"status": "correct", "reward": 1.0} | fields)


def test_any_kind_of_number_is_stored_as_a_number():
    verdict = Verdict("correct", torch.tensor(0.5), speedup=np.float32(2), parts={"a": True})
    stored = json.loads(json.dumps(asdict(verdict)))
    assert (stored["reward"], stored["speedup"], stored["parts"]) == (0.5, 2.0, {"a": 1.0})
