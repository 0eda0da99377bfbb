"""The readers of metrics, evaluations and smaller files. Keys not named here are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from rl.run_folder.stored_lines import LARGEST, Number, Step

PROMPT, FAILURE = "prompt.json", "failure.json"


class MetricsRecord(BaseModel):
    model_config = ConfigDict(extra="allow")
    step: Step

    def numbers(self) -> dict[str, float]:
        """Without nulls, NaN and text, which are gaps in a curve."""
        return {
            key: float(value)
            for key, value in (self.model_extra or {}).items()
            if isinstance(value, int | float) and abs(value) <= LARGEST
        }


def _if_measured(value: Any) -> Any:
    return value if isinstance(value, list) and None not in value else None


# The value, and the low and high ends of its confidence interval.
Estimate = Annotated[tuple[Number, Number, Number] | None, BeforeValidator(_if_measured)]


class LevelRecord(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Estimate]
    problems: int

    def estimates(self) -> dict[str, tuple[float, float, float]]:
        return {name: value for name, value in (self.model_extra or {}).items() if value}


class EvalRecord(BaseModel):
    step: Step
    levels: dict[str, LevelRecord]
    problems: dict[str, dict[str, Number | None]] = {}
    """Each problem's rates."""
    speed: Estimate = None
    """Of the correct first replies, over eager PyTorch."""
    trained_on: Step | None = None
    """How many of them were also trained on. Unknown in the folders of earlier releases."""


class ValidationRecord(BaseModel):
    step: Step
    epoch: Step
    loss: Number | None


class PromptRecord(BaseModel):
    format_version: Literal[1]
    task: str
    text: str
    """As the model sees it, with the chat template's own tokens."""


class FailureRecord(BaseModel):
    format_version: Literal[1]
    steps: Step
    """Those that were done. With any other count, the run has been resumed since."""
    message: str


class MessageRecord(BaseModel):
    role: str
    content: str | list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content)
        return self.content or ""


class ChatRecord(BaseModel):
    messages: list[MessageRecord]
