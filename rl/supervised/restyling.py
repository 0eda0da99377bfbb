"""Gives a prompt's example and its solution the same odd names, spellings and idle lines.

A model that is taught two layouts recites them. One that can only get these right by reading its
example also follows an example of a layout that it was never taught.
"""

import re
import textwrap
from random import Random

_WORDS = re.findall(
    r"\w+",
    "area base cell chunk count edge extent field first frame group index lane last limit line "
    "margin offset origin part piece place point scale section shift side slot span spot step "
    "stride strip table target tile unit value view width window zone",
)
_SPELLINGS = {
    "tl.program_id(0)": ("tl.program_id(axis=0)", "tl.program_id(0).to(tl.int64)"),
    "row * columns + column": ("column + row * columns", "columns * row + column"),
    "mask = column < columns": ("mask = columns > column", "mask = column <= columns - 1"),
    "mask = offsets < size": ("mask = size > offsets", "mask = (offsets >= 0) & (offsets < size)"),
    "x.shape[-1]": ("x.size(-1)", "x.shape[x.dim() - 1]"),
    "x.numel()": ("x.nelement()", "x.shape.numel()"),
    ",)\n": (", 1)\n", ", 1, 1)\n"),
    "1024": ("128", "256", "512", "2048"),
}
_RENAMED = ("kernel", "offsets", "mask", "row", "column", "columns", "size", "grid", "out", "BLOCK")


class _Style:
    """Two of one seed make the same changes to any two generated kernels of one layout."""

    def __init__(self, seed: int) -> None:
        self._draw = Random(seed)
        self._names = [f"{a}_{b}" for a in _WORDS for b in _WORDS] + _WORDS * 20
        self._taken: set[str] = set()

    def apply(self, code: str) -> str:
        draw = self._draw
        for place in ("def kernel(", "mask = ", "x = tl.load("):
            code = self._insert(code, place, self._idle_in_kernel())
        arguments = [self._name() for _ in range(draw.choice((0, 1, 2, 3)))]
        listed = "".join(f"{name}, " for name in arguments)
        code = code.replace("out_ptr, ", f"out_ptr, {listed}", 1)
        code = code.replace(", out, ", f", out, {listed}")
        code = self._insert(code, "def forward(", [self._assign(name) for name in arguments])
        code = self._insert(code, "out = ", self._comments())
        code = self._insert(code, "class ModelNew(", self._constructor())
        for old, others in _SPELLINGS.items():
            code = code.replace(old, draw.choice((old, old, draw.choice(others))))
        for old in _RENAMED:
            new = self._name().upper() if old.isupper() else self._name()
            if draw.random() < 0.25:
                # `mask=` is Triton's own keyword.
                code = re.sub(rf"(?<![\w.])(?!mask=){old}\b", new, code)
        return code

    def _name(self) -> str:
        while (name := self._draw.choice(self._names)) in self._taken:
            pass
        self._taken.add(name)
        return name

    def _comments(self) -> list[str]:
        words = self._draw.sample(_WORDS, self._draw.randint(2, 6))
        return [f"# {' '.join(words)}"] if self._draw.random() < 0.3 else []

    def _idle_in_kernel(self) -> list[str]:
        draw, lines = self._draw, self._comments()
        for _ in range(draw.choice((0, 0, 1, 2))):
            name, other, number = self._name(), self._name(), draw.choice((2, 4, 8, 16, 32))
            value = draw.choice(("tl.program_id(0)", "tl.num_programs(0)", "tl.arange(0, BLOCK)"))
            lines.append(f"{name} = {value} {draw.choice('+-*')} {number}")
            lines += draw.choice(
                (
                    [],
                    [f"{other} = ({name} < {number}) | ({name} > BLOCK)"],
                    [f"for {other} in range({draw.randint(1, 3)}):", f"    {name} += {other}"],
                )
            )
        return lines

    def _assign(self, name: str) -> str:
        values = ("x.shape[0]", "x.stride(0)", "x.dim()", "x.element_size()", "len(x)", "x", "1")
        return f"{name} = {self._draw.choice(values)}"

    def _constructor(self) -> list[str]:
        names = [self._name() for _ in range(self._draw.choice((0, 1, 2)))]
        defaults = "".join(f", {name}={self._draw.randint(1, 99)}" for name in names)
        kept = [f"    self.{self._name()} = {name}" for name in names]
        lines = [f"def __init__(self{defaults}):", "    super().__init__()", *kept, ""]
        return lines if self._draw.random() < 0.4 else []

    def _insert(self, code: str, after: str, lines: list[str]) -> str:
        line = re.search(rf"^( *){re.escape(after)}.*\n", code, re.MULTILINE)
        assert line, after
        indent = line[1] + (" " * 4 if line[0].endswith(":\n") else "")
        added = textwrap.indent("".join(f"{each}\n" for each in lines), indent)
        return code[: line.end()] + added + code[line.end() :]


def restyle(code: str, seed: int) -> str:
    return _Style(seed).apply(code)
