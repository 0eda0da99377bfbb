"""Tells a reply's reasoning from its answer.

A tag that the chat template opened is put in front of the reply's text where the Reply is made,
so the text alone says which is which: to the Scorer, over the wire and in a stored run.
"""

import re
from collections.abc import Callable

CLOSERS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning")} | {
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
}
# Where a message holds its reasoning apart from its content.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
OPENING = "|".join(map(re.escape, CLOSERS))
CLOSING = "|".join(map(re.escape, CLOSERS.values()))
_MARK = re.compile(rf"```+|~~~+|{OPENING}|{CLOSING}")
_LEFT_OPEN = re.compile(rf"(?:{OPENING})\s*\Z")
_LEADING = re.compile(rf"\s*({OPENING})")


def left_open(prompt: str) -> str:
    """The tag at the end of a prompt's text, with the space after it; or nothing."""
    found = _LEFT_OPEN.search(prompt)
    return found[0] if found else ""


def has_tags(text: str) -> bool:
    return any(tag in text for pair in CLOSERS.items() for tag in pair)


def leading_reasoning(text: str) -> tuple[str, str, str] | None:
    """The opening tag, the reasoning and the rest, of a text that begins with closed reasoning."""
    if not (opening := _LEADING.match(text)):
        return None
    thoughts, closed, rest = text[opening.end() :].partition(CLOSERS[opening[1]])
    return (opening[1], thoughts, rest) if closed else None


def without_reasoning(
    text: str, cut_off: bool, answers: Callable[[str], object] = str.strip
) -> tuple[str, bool]:
    """What was said outside reasoning, and whether the text ends inside reasoning.

    A first tag that closes may end reasoning whose start a client did not send. It counts as that
    where what follows it `answers`, or was cut off. Any other closing tag is stray.
    """
    kept: list[str] = []
    start = place = 0
    fenced = unopened = unfinished = False
    last_closed = {tag: text.rfind(closer) for tag, closer in CLOSERS.items()}
    while mark := _MARK.search(text, place):
        tag, before, place = mark[0], text[max(start, mark.start() - 80) : mark.start()], mark.end()
        if tag[0] in "`~":
            fenced = not fenced
            continue
        own_line = not before.rpartition("\n")[2].strip()
        quoted = before.endswith(("`", '"', "'")) and not before.endswith("```")
        if tag in CLOSERS:
            if fenced or quoted:
                continue
            if last_closed[tag] >= place:
                place = text.find(CLOSERS[tag], place) + len(CLOSERS[tag])
            elif own_line or cut_off:
                place, unfinished = len(text), True
            else:
                continue  # A sentence that names the tag.
        elif (fenced or quoted) and not own_line:
            continue
        elif not kept:
            unopened, fenced = True, False
        kept.append(text[start : mark.start()])
        start = place
    kept.append(text[start:])
    after = "".join(kept[1:] if unopened else kept)
    return (after if cut_off or answers(after) else "".join(kept)), unfinished
