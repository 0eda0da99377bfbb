"""The JSON messages of OpenEnv's WebSocket protocol, and those that a training run adds."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from rl.types import Reply

ErrorCode = Literal[
    "INVALID_JSON",
    "UNKNOWN_TYPE",
    "VALIDATION_ERROR",
    "EXECUTION_ERROR",
    "CAPACITY_REACHED",
    "SESSION_ERROR",
]

MAX_CODE_BYTES = 256 * 1024
# JSON may spell one byte with six, and code at the limit must still get through.
MAX_MESSAGE_BYTES = 8 * MAX_CODE_BYTES
_MAX_NAME_LENGTH = 255


class Refusal(Exception):
    """A request that is answered with an error. The session goes on as it was."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Reset:
    problem_id: str | None = None
    seed: int | None = None
    """Decides which problem is drawn when none is named."""
    episode_id: str | None = None
    prefill: str | None = None
    """What the client's chat template puts in front of each reply, such as `<think>`."""


@dataclass(frozen=True)
class Step:
    code: str


@dataclass(frozen=True)
class State:
    pass


@dataclass(frozen=True)
class Close:
    pass


@dataclass(frozen=True)
class Terms:
    """Asks how the server judges."""


@dataclass(frozen=True)
class Check:
    problem: str
    """Its digest."""


@dataclass(frozen=True)
class Score:
    problem: str
    reply: Reply


Request = Reset | Step | State | Close | Terms | Check | Score
Answer = Literal["observation", "state", "error", "terms", "check", "verdict"]


def parse_request(message: str | bytes) -> Request:
    try:
        document = json.loads(message)
    except (ValueError, RecursionError) as error:
        raise Refusal("INVALID_JSON", f"the message is not JSON: {error}") from error
    if not isinstance(document, dict) or not isinstance(data := document.get("data", {}), dict):
        raise Refusal("VALIDATION_ERROR", 'a message is {"type": "...", "data": {...}}')
    match document.get("type"):
        case "reset":
            return _parse_reset(data)
        case "step":
            return _parse_step(data)
        case "state":
            return State()
        case "close":
            return Close()
        case "terms":
            return Terms()
        case "check":
            return Check(_parse_digest(data))
        case "score":
            return _parse_score(data)
        case _:
            raise Refusal(
                "UNKNOWN_TYPE", "type must be reset, step, state, close, terms, check or score"
            )


def response(kind: Answer, data: dict[str, Any]) -> str:
    return json.dumps({"type": kind, "data": data})


def error_response(refusal: Refusal) -> str:
    return response("error", {"message": str(refusal), "code": refusal.code})


def _parse_reset(data: dict[str, Any]) -> Reset:
    kinds = {"problem_id": str, "seed": int, "episode_id": str, "prefill": str}
    for key, value in data.items():
        if key not in kinds:
            raise Refusal("VALIDATION_ERROR", f'reset takes {", ".join(kinds)}, not "{key:.40}"')
        if value is not None and type(value) is not kinds[key]:
            raise Refusal("VALIDATION_ERROR", f"{key} must be of type {kinds[key].__name__}")
        if isinstance(value, str) and len(value) > _MAX_NAME_LENGTH:
            raise Refusal("VALIDATION_ERROR", f"{key} is over {_MAX_NAME_LENGTH} characters long")
    return Reset(**data)


def _parse_step(data: dict[str, Any]) -> Step:
    code = data.get("code")
    if not isinstance(code, str):
        raise Refusal("VALIDATION_ERROR", 'step needs "code", a string')
    if (size := len(code.encode(errors="surrogatepass"))) > MAX_CODE_BYTES:
        raise Refusal(
            "VALIDATION_ERROR", f"the code has {size} bytes; the limit is {MAX_CODE_BYTES}"
        )
    return Step(code)


def _parse_digest(data: dict[str, Any]) -> str:
    if not isinstance(digest := data.get("problem"), str):
        raise Refusal("VALIDATION_ERROR", '"problem" must be a string')
    return digest


def _parse_score(data: dict[str, Any]) -> Score:
    cut_off, seed = data.get("cut_off", False), data.get("seed", 0)
    if type(cut_off) is not bool or type(seed) is not int:
        raise Refusal("VALIDATION_ERROR", '"cut_off" must be true or false, and "seed" an integer')
    return Score(_parse_digest(data), Reply(_parse_step(data).code, cut_off, seed))
