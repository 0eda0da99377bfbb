"""Text that a model wrote, made fit for the page."""

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from rl.terminal import printable

MOST_CHARACTERS = 30_000
_LEXERS = {language: get_lexer_by_name(language) for language in ("python", "diff")}
_FORMATTER = HtmlFormatter(nowrap=True)


def clipped(text: str, file: str = "episodes.jsonl") -> str:
    if len(text) <= MOST_CHARACTERS:
        return text
    rest = len(text) - MOST_CHARACTERS
    return f"{text[:MOST_CHARACTERS]}\n[{rest:,} more characters are in {file}]"


def highlighted(code: str, language: str = "python") -> Markup:
    """Pygments escapes all that it does not add itself."""
    return Markup(pygments.highlight(printable(clipped(code)), _LEXERS[language], _FORMATTER))


def highlighting_styles() -> Markup:
    def rules(style: str) -> str:
        return "\n".join(HtmlFormatter(style=style).get_token_style_defs(".code"))

    return Markup(
        f"@media not (prefers-color-scheme: dark) {{\n{rules('default')}\n}}\n"
        f"@media (prefers-color-scheme: dark) {{\n{rules('github-dark')}\n}}"
    )
