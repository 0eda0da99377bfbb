"""Writes cut graphs and their kernels as a Python package."""

import hashlib
import importlib.util
import pprint
import re
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from rl.graphs.cutting import Cut, sizes_to_try
from rl.graphs.gradient import Gradient
from rl.graphs.graph import PRODUCTS, Graph, Value
from rl.graphs.spelling import function_source, imports_for

_COPIED = ("library.py", "guard.py", "contexts.py", "checking.py", "test_kernels.py")
_FRONT = '''"""Kernels for {name}, written by kernelsmith. They need only PyTorch and Triton.

    model = apply(model)

The code is in `forward.py`, `operators.py` and `kernels/`.
"""

from . import forward, guard, operators{more}
from .guard import remove

FORMAT_VERSION = 1


def apply(model, prefer_kernels=False):
    """Put the fastest verified code into `model`, and return it. Its weights stay as they are.

    `prefer_kernels` takes the kernels even where PyTorch alone was faster.
    """
    return guard.install(model, forward.cases, operators.DEVICE, prefer_kernels)
'''
_FOR_A_PROBLEM = '''

class ModelNew(problem.Model):
    """The problem's `Model`, with the kernels in it."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        apply(self)
'''
Way = tuple[str | None, str | None]  # The name of a cut, and a mode of `torch.compile`.


@dataclass
class Traced:
    """One kind of call of one module, and the ways to cut its graph."""

    name: str
    graph: Graph
    guard: dict[str, Any]
    """The plain fields of its `Case`."""
    result: str
    """The module's result, in terms of `r0`, `r1` and so on."""
    cuts: dict[str, Cut] = field(default_factory=dict)
    ways: dict[bool, list[Way]] = field(default_factory=lambda: {False: [], True: []})

    def cuts_with(self, kernels: Container[str]) -> dict[str, Cut]:
        """Those that may gain something with these kernels."""

        def gains(name: str, cut: Cut) -> bool:
            solved = [
                x for key, each in cut.fragments.items() if key in kernels for x in each.nodes
            ]
            if name == "own_products":
                return any(node.op in PRODUCTS for node in solved)
            return bool(solved) or name in ("channels_last", "sums_first")

        return {name: cut for name, cut in self.cuts.items() if gains(name, cut)}


@dataclass
class Blueprint:
    name: str
    device: str
    """A GPU's name, or "cpu"."""
    allow_tf32: bool = True
    cases: list[Traced] = field(default_factory=list)
    gradients: dict[str, tuple[Gradient, Cut]] = field(default_factory=dict)
    problem: str | None = None
    interpreter: str | None = None
    """Without a GPU, a file that gives Triton's interpreter what it lacks."""

    def fragments(self, cuts: Iterable[Cut], solved: Iterable[str]) -> dict[str, Graph]:
        """Those of the cuts, and of the gradients of the ones that are solved."""
        found = {name: each for cut in cuts for name, each in cut.fragments.items()}
        for name in [name for name in solved if name in found and name in self.gradients]:
            found |= self.gradients[name][1].fragments
        return found


def write_package(folder: Path, blueprint: Blueprint, kernels: Mapping[str, str]) -> list[str]:
    """With the cuts that its cases have a way for. Returns the kernels that it holds."""
    cuts = {
        f"{case.name}_{name}": case.cuts[name]
        for case in blueprint.cases
        for ways in case.ways.values()
        for name, _ in ways
        if name
    }
    fragments = blueprint.fragments(cuts.values(), kernels)
    kernels = {name: kernels[name] for name in fragments if name in kernels}
    more = ", problem" if blueprint.problem else ""
    name = re.sub(r"\W+", " ", blueprint.name)
    front = _FRONT.format(name=name, more=more)
    files = {
        **{f"kernels/{name}.py": code for name, code in kernels.items()},
        **{
            name: Path(__file__).with_name(name).read_text("utf-8").replace(f"{__package__}.", ".")
            for name in _COPIED
        },
        **({"problem.py": blueprint.problem} if blueprint.problem else {}),
        "kernels/__init__.py": blueprint.interpreter or "",
        "operators.py": _operators(blueprint, fragments, kernels),
        "forward.py": _forward(blueprint, cuts),
        "__init__.py": front + (_FOR_A_PROBLEM if blueprint.problem else ""),
    }
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "backslashreplace")
    return list(kernels)


def import_package(folder: Path) -> ModuleType:
    """Under a name of its own, as the folder's may be taken or be no identifier."""
    files = sorted(folder.glob("*.py")) + sorted(folder.glob("kernels/*.py"))
    name = "kernels_" + hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        sys.modules[name].guard.IMPORTABLE = False
    return sys.modules[name]


def _operators(
    blueprint: Blueprint, fragments: dict[str, Graph], kernels: Mapping[str, str]
) -> str:
    gradients = {name: each for name, each in blueprint.gradients.items() if name in kernels}
    gradients = {
        name: each
        for name, each in gradients.items()
        if each[1].fragments.keys() <= fragments.keys()
    }
    digest = hashlib.sha256(repr([kernels, list(gradients)]).encode()).hexdigest()[:8]
    parts = []
    for name, fragment in fragments.items():
        if name not in kernels:
            parts.append(function_source(fragment, name, sized=True))
            continue
        parts.append(function_source(fragment, f"{name}_plain", sized=True))
        gradient = "None"
        if name in gradients:
            places, cut = gradients[name]
            parts.append(function_source(cut.graph, f"{name}_gradient", sized=True))
            gradient = f"({name}_gradient, {places.reads}, {places.sources}, {places.gives})"
        inputs = _forms(fragment.inputs)
        outputs = _forms([x.laid_out(x.order) for x in fragment.outputs])
        forms = f"{_lambda(fragment.sizes)} (\n        {inputs},\n        {outputs},\n    )"
        parts.append(
            f'{name} = Operator(\n    "kernels_{digest}::{name}",\n'
            f"    kernel=_kernel({name!r}),\n    plain={name}_plain,\n"
            f"    forms={forms},\n"
            f"    sizes={[list(each.values()) for each in sizes_to_try(fragment)]},\n"
            f"    spans={[x.span for x in fragment.inputs]},\n    gradient={gradient},\n"
            + "    needs_tf32=True,\n" * _needs_tf32(blueprint, fragment)
            + ")\n"
        )
    body = "\n\n".join([*parts, f"OPERATORS = [{', '.join(kernels)}]\n"])
    return (
        '"""Each fragment in PyTorch, and as an operator where it has a kernel."""\n\n'
        f"import importlib\n{imports_for(body)}\nfrom .library import Operator\n\n"
        f"DEVICE = {blueprint.device!r}\nALLOW_TF32 = {blueprint.allow_tf32}\n"
        "\n\ndef _kernel(name):\n"
        '    file = importlib.import_module(f".kernels.{name}", __package__)\n'
        '    return (getattr(file, "ModelNew", None) or file.Model)()\n\n\n' + body
    )


def _forward(blueprint: Blueprint, cuts: Mapping[str, Cut]) -> str:
    cases = ""
    for case in blueprint.cases:
        fields = {
            name: pprint.pformat(value, width=88, sort_dicts=False, compact=True)
            for name, value in case.guard.items()
        }
        forms = _forms(case.graph.inputs).replace("[", "[\n    ").replace("), ((", "),\n    ((")
        fields["forms"] = f"{_lambda(case.graph.sizes)} {forms}"
        fields["result"] = (
            f"{_lambda(f'r{at}' for at in range(len(case.graph.outputs)))} {case.result}"
        )
        ways = {
            key: ", ".join(
                f"Way({name and f'{case.name}_{name}'}, {mode!r})" for name, mode in each
            )
            for key, each in case.ways.items()
        }
        fields["ways"] = f"{{\n    False: [{ways[False]}],\n    True: [{ways[True]}],\n}}"
        lines = "".join(f"\n{name}={text}," for name, text in fields.items())
        cases += "    Case(" + lines.replace("\n", "\n        ") + "\n    ),\n"
    functions = [function_source(cut.graph, name, sized=True) for name, cut in cuts.items()]
    body = "\n\n".join([*functions, f"CASES = [\n{cases}]\n", "def cases():\n    return CASES\n"])
    used = sorted({name for cut in cuts.values() for name in cut.fragments})
    return (
        '"""The module\'s forward pass, and the calls that it was verified for."""\n\n'
        + "import sys\n" * ("sys.modules" in body)
        + f"from math import inf\n{imports_for(body)}\nfrom .guard import Case, Way\n"
        + "".join(f"from .operators import {name}\n" for name in used)
        + f"\n\n{body}"
    )


def _needs_tf32(blueprint: Blueprint, fragment: Graph) -> bool:
    """A module's user may switch it off again. A problem allows it for good."""
    products = [x for x in fragment.nodes if x.op in PRODUCTS and x.reads[0].dtype == "float32"]
    return bool(products) and blueprint.allow_tf32 and not blueprint.problem


def _lambda(names: Iterable[str]) -> str:
    return f"lambda {', '.join(names)}".rstrip() + ":"


def _forms(values: Sequence[Value]) -> str:
    return f"[{', '.join(f'({x.shape}, {x.strides}, torch.{x.dtype})' for x in values)}]"
