"""A module's file but for its `forward`: its constants, its constructor and its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from textwrap import indent
from typing import Any

from rl.graphs.graph import Size

REQUIRED = object()
_SIDES = (
    [("length",), ("height", "width"), ("depth", "height", "width")],
    [("seq_len",), ("H", "W"), ("D", "H", "W")],
    [("dim1",), ("dim1", "dim2"), ("dim1", "dim2", "dim3")],
)
_SUMMARIES = ("Applies {}.", "A module that computes {}.", "Runs its input through {}.", "Uses {}.")
_ROLES = ("The {}.", "Sets the {} of the layer.", "Which {} to use.", "The {} that it works with.")
_RESULTS = ("The result.", "Its shape follows from the input's, (batch_size, ...).", "The output.")
_REMARKS = (
    *("Large enough to time", "Test sizes", "Change this to taste", "Nothing more is needed"),
    *("In the order of the arguments", "The main step", "Keep this under 2^31", "As in the paper"),
)


@dataclass(frozen=True)
class _Setting:
    name: str
    value: Any
    usual: Any
    """PyTorch's default, or `REQUIRED`."""


class File:
    def __init__(self, random: Random, small: Mapping[str, int]) -> None:
        """`small` has the CPU's value of each name in a `Size`."""
        self.random, self._small = random, small
        self.cpu_sizes: dict[str, int] = {}
        self.members: list[str] = []
        """The constructor's lines."""
        self._constants: dict[str, str] = {}
        self._sizes: dict[str, str] = {}
        self._settings: list[_Setting] = []
        self._taken: set[tuple[str, str]] = set()
        self._fixed = random.choice((0, 0, 0.3, 1))
        self._typed, self._documented = self.chance(0.6), self.chance(0.75)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def unused(self, scope: str, wish: str) -> str:
        name = next(
            each
            for each in (wish, *(f"{wish}_{n}" for n in range(2, 99)))
            if (scope, each) not in self._taken
        )
        self._taken.add((scope, name))
        return name

    def size(self, size: int, wish: str) -> str:
        """A constant of the file, so that a CPU can shrink it."""
        if not isinstance(size, Size):
            return str(size)
        if repr(size) not in self._sizes:
            name = self._sizes[repr(size)] = self.unused("file", wish)
            factors = size >= 2048 and not size % 1024 and self.chance(0.15)
            self._constants[name] = f"{size // 2} * 2" if factors else str(int(size))
            self.cpu_sizes[name] = eval(repr(size), {}, self._small)
        return self._sizes[repr(size)]

    def sizes(self, shape: Sequence[int], channels: str) -> list[str]:
        sides = self.random.choice(_SIDES)[len(shape) - 3] if len(shape) > 2 else ()
        wishes = (self.random.choice(("batch_size", "batch_size", "batch", "N")), channels, *sides)
        return list(map(self.size, shape, wishes if len(shape) > 1 else [channels]))

    def shown(self, size: int) -> str:
        """As a reader finds it in the file."""
        return self._constants.get(self._sizes.get(repr(size), ""), str(int(size)))

    def setting(self, wish: str, value: Any, usual: Any = REQUIRED) -> str:
        """For the constructor's lines: the value, or an argument that holds it."""
        sized = _is_sized(value)
        for each in self._settings if sized else ():
            if repr(each.value) == repr(value):
                return each.name
        if not sized and self.chance(self._fixed):
            return repr(value)
        self._settings.append(_Setting(self.unused("init", wish), value, usual))
        self._text(value, wish)
        return self._settings[-1].name

    def member(self, wish: str, made: str) -> str:
        self.members.append(f"self.{(name := self.unused('self', wish))} = {made}")
        return f"self.{name}"

    def kept(self, wish: str, value: Any, usual: Any = REQUIRED) -> str:
        """As `setting`, for `forward`."""
        if self.chance(0.5) or (given := self.setting(wish, value, usual)) == repr(value):
            return repr(value)
        return self.member(given, given)

    def written(
        self, forward: Sequence[str], inputs: Mapping[str, str], steps: Sequence[str]
    ) -> tuple[str, str]:
        """The file, and a constructor like its own. `inputs` has what draws each argument."""
        parameters, passed = self._parameters()
        about = self.random.choice(_SUMMARIES).format(", then ".join(steps).replace("_", " "))
        typed = [f"{name}: torch.Tensor" if self._typed else name for name in inputs]
        start = self.random.choice(("super().__init__()", "super(Model, self).__init__()"))
        head = f"def __init__({', '.join(['self', *parameters.values()])}):"
        kinds = {each.name: _kind(each.value) for each in self._settings}
        told = self._docstring(self.random.choice(("Builds the module.", about)), kinds)
        above, within = (told, []) if self.chance(0.5) else (self._docstring(about, {}), told)
        returns = " -> torch.Tensor" * self._typed
        result = f"Returns:\n    torch.Tensor: {self.random.choice(_RESULTS)}"
        body = self._docstring(about, dict.fromkeys(inputs, "torch.Tensor"), result)
        body += [f"{self._remark(0.15).strip()}\n{line}".strip() for line in forward]
        parts = [
            *above,
            _block(head, [*within, start, *self.members]) + "\n",
            _block(f"def forward(self, {', '.join(typed)}){returns}:", body),
        ]
        drawn = [*(f"{name} = {x}" for name, x in inputs.items()), f"return [{', '.join(inputs)}]"]
        drawn = drawn if self.chance(0.6) else [f"return [{', '.join(inputs.values())}]"]
        constants = [f"{x} = {text}{self._remark(0.06)}" for x, text in self._constants.items()]
        if self.chance(0.5):
            self.random.shuffle(constants)
        constants = [self._remark(0.3).strip(), *constants]
        model = _block("class Model(nn.Module):", parts)
        source = [
            "import torch\nimport torch.nn as nn"
            + "\nimport torch.nn.functional as F" * ("F." in model),
            model,
            "\n".join(constants).strip(),
            _block("def get_inputs():", drawn),
            _block("def get_init_inputs():", [f"return [{', '.join(passed)}]{self._remark(0.4)}"]),
        ]
        return "\n\n".join(source) + "\n", _block(head, ["super().__init__()", *self.members])

    def _parameters(self) -> tuple[dict[str, str], list[str]]:
        """The first are passed. The others keep their defaults, which need not be PyTorch's."""
        settings = sorted(self._settings, key=lambda each: each.usual is not REQUIRED)
        required = sum(each.usual is REQUIRED for each in settings)
        count = self.random.randint(required, len(settings))
        if self.chance(0.6):
            changed = [at + 1 for at, each in enumerate(settings) if each.value != each.usual]
            count = max([required, *changed]) if self.chance(0.7) else max([count, *changed])
        parameters, passed = {}, []
        for at, each in enumerate(settings):
            default = each.usual if at < count else each.value
            ending = "" if default is REQUIRED else f"{' = ' if self._typed else '='}{default!r}"
            parameters[each.name] = each.name + f": {_kind(each.value)}" * self._typed + ending
            text = self._text(each.value, each.name)
            if at < count and not _is_sized(each.value) and self.chance(0.8):
                self._constants[name := self.unused("file", each.name)] = text
                text = name
            passed += [text] * (at < count)
        return parameters, passed

    def _text(self, value: Any, wish: str) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(self._text(x, 'dim') for x in value)}{',' * (len(value) == 1)})"
        return self.size(value, wish) if isinstance(value, Size) else repr(value)

    def _remark(self, chance: float) -> str:
        return f"  # {self.random.choice(_REMARKS)}" * self.chance(chance)

    def _docstring(self, about: str, names: Mapping[str, str], ending: str = "") -> list[str]:
        if not self._documented or self.chance(0.15):
            return []
        roles = [
            f"{name} ({kind}): {self.random.choice(_ROLES).format(name.replace('_', ' '))}"
            for name, kind in names.items()
        ]
        parts = [about, *[_block("Args:", roles)] * bool(roles), *[ending] * bool(ending)]
        return ['"""', "\n\n".join(parts), '"""']


def _is_sized(value: Any) -> bool:
    return any(isinstance(x, Size) for x in (value if isinstance(value, tuple) else [value]))


def _kind(value: Any) -> str:
    return "int" if isinstance(value, Size | None) else type(value).__name__


def _block(head: str, lines: Sequence[str]) -> str:
    return "\n".join([head, *(indent(line, " " * 4) for line in lines)])
