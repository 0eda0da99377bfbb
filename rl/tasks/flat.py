"""Reads the source of a flat problem: a fragment, or a generated problem that is spelt like one."""

import functools
import re
from dataclasses import replace
from typing import NamedTuple

from rl.digests import text_digest
from rl.problem import Problem, with_sizes

MARK = "flat:"
_SUITES = ("generated", "fragments")
_FORWARD = re.compile(
    r"^class Model\(torch\.nn\.Module\):\n    def forward\(self, (x0[x0-9, ]*)\):\n(.*?)\n\n\n"
    r"def get_inputs\(\):\n    return \[\n(.*?)^    \]",
    re.DOTALL | re.MULTILINE,
)
_REMARKS = re.compile(r"```python\n((?:# x\d+ = .*\n)++)((?:# .*\n)*?# return .*)")
_SHAPE = re.compile(r", of \[([^][]*)\]")
_SIZES = re.compile(r"\n(?:n\d+ = \d+\n)+")
_SIZE = re.compile(r"\bn\d+\b|(?<![\w\]])\((?:n\d+|\d+)(?: (?:[*+-]|//) (?:n\d+|\d+))+\)")
_STORAGE = re.compile(r"(?<=\[)1(?: \+ \d+ \* \d+)+(?=\])")
_CALL = re.compile(r"(\w+)\(")
_SIGNS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "@": "matmul", "**": "pow"}
_SIZED_CALL = re.compile(r"((?:reshape|expand|layer_norm|rms_norm)\([^\[]*)\[([^\]]*)\]")


class Step(NamedTuple):
    op: str
    tensors: int
    """How many it reads."""


def with_numbers(problem: Problem) -> str:
    """What a prompt shows. Sizes that have names only so that a CPU can shrink them are written
    out, as they are in a fragment of the user's model."""
    if problem.suite not in _SUITES or any(problem.shapes):
        return problem.source
    return written_out(problem.source)


def shrunk(problem: Problem) -> Problem:
    """At its CPU's sizes alone. Flat problems that differ only in their real sizes become equal."""
    small = replace(problem, shapes=problem.cpu_shapes or ())
    if problem.suite not in _SUITES or not _FORWARD.search(problem.source):
        return small
    source = with_sizes(problem.source, small.shapes[0])
    return replace(small, id="problem", level=1, source=source)


def written_out(source: str) -> str:
    if not (found := _SIZES.search(source)):
        return source
    sizes = {name: int(size) for name, size in re.findall(r"(n\d+) = (\d+)", found[0])}
    rest = source[: found.start()] + source[found.end() :]
    rest = _SIZE.sub(lambda size: str(sizes.get(size[0]) or eval(size[0], {}, sizes)), rest)
    return _STORAGE.sub(lambda size: str(eval(size[0])), rest)


def steps_in(source: str) -> list[Step]:
    """Empty where it is not flat."""
    steps = []
    for line in found[2].splitlines() if (found := _FORWARD.search(source)) else ():
        text = line.partition(" = ")[2]
        words, tensors = text.split(), len(re.findall(r"\b[xt]\d+\b", text))
        if len(words) == 3 and not words[1][0].isalnum() and not words[0].endswith(","):
            steps.append(Step(_SIGNS.get(words[1], "compare"), tensors))
        elif tensors:
            steps.append(Step(call[1] if (call := _CALL.search(text)) else "slice", tensors))
    return steps


def inputs_in(source: str) -> list[str]:
    return found[3].splitlines() if (found := _FORWARD.search(source)) else []


def shape_of(drawn: str) -> list[str]:
    """Of the input that a line of `get_inputs` draws."""
    shape = re.findall(r"\[([^\]]*)\]", drawn)[1 if "as_strided" in drawn else 0].split(", ")
    order = re.search(r"\.permute\((.*)\)", drawn)
    return [shape[int(at)] for at in order[1].split(", ")] if order else [*filter(None, shape)]


@functools.lru_cache(maxsize=1 << 17)
def flat_mark(source: str) -> str | None:
    """Equal for the same steps and constants on tensors of the same ranks and broadcasts, whatever
    their sizes, dtypes, copies and order in memory. `source` may lie amid other text."""
    try:
        if not (found := _FORWARD.search(written_out(source))):
            return None
        shapes = [[size == "1" for size in shape_of(line)] for line in found[3].splitlines()]
    except (
        ArithmeticError,
        LookupError,
        NameError,
        SyntaxError,
        ValueError,
    ):  # It only looks like one.
        return None
    return _mark(found[2], shapes)


def remarked_mark(reply: str) -> str | None:
    """As `flat_mark`, of the steps that a worked solution of a generated module opens with."""
    if not (found := _REMARKS.search(reply)):
        return None
    shapes = [[size == "1" for size in x.split(", ") if size] for x in _SHAPE.findall(found[1])]
    return _mark(found[2].replace("# ", " " * 8), shapes)


def _mark(steps: str, shapes: list[list[bool]]) -> str:
    """`shapes` tells the dimensions of size 1."""
    names: dict[str, str] = {}
    lines: list[str] = []

    def renamed(name: re.Match[str]) -> str:
        place = name.string.count(",", 0, name.start())
        return names.setdefault(name[0], f"t{len(lines)}_{place}")

    for line in steps.splitlines():
        if moved := re.fullmatch(r" *(\w+) = (\w+)\.(?:contiguous|clone|detach)\(.*\)", line):
            names[moved[1]] = names.get(moved[2], moved[2])
            continue
        line = re.sub(r"\bt\d+\b", renamed, line)
        line = _SIZED_CALL.sub(lambda call: f"{call[1]}{call[2].count(',')}", line)
        lines.append(re.sub(r"(?<=\d)\.0\b|(?<=groups=)\d+", "", line))
    return MARK + text_digest(repr((lines, shapes)))
