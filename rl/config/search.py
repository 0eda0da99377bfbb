"""The `[optimize]` section."""

from dataclasses import dataclass

from rl.config.limits import above, at_least
from rl.errors import UsageError


@dataclass(frozen=True)
class OptimizeConfig:
    """The search of `rl optimize`."""

    seconds: float = 300.0
    """The time budget, counted from when the model is ready."""
    tokens: int | None = None
    """The most tokens that the model may read and write in all."""
    samples: int = 8
    """Replies under way at once. 0 asks no model, and is the default where none is named."""
    output: str | None = None
    """The folder for the package. By default it is named after the model or the problem."""
    max_autotune: bool = True
    """Also time the whole model under max-autotune, which can take minutes."""
    server: str | None = None
    """An OpenAI-compatible base URL, asked for `model.name` instead of a local model."""
    api_key_variable: str | None = None
    """The environment variable with the server's key. Unset: OPENAI_API_KEY, but only for OpenAI's
    own server and that of OPENAI_BASE_URL."""

    def __post_init__(self) -> None:
        above("optimize.seconds", self.seconds, 0)
        at_least("optimize.samples", self.samples, 0)
        if self.tokens is not None:
            at_least("optimize.tokens", self.tokens, 1)
        check_server("optimize", self.server)


def check_server(section: str, server: str | None) -> None:
    if server is not None and not server.startswith(("http://", "https://")):
        raise UsageError(f'{section}.server = "{server}" must start with http:// or https://.')
