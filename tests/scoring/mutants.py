"""Small, seeded mistakes in the correct kernels of tests/solutions."""

import ast
import dataclasses
import random
import re
from dataclasses import dataclass
from pathlib import Path

from rl.problem import Problem
from rl.tasks.catalog import load_problems

SOLUTIONS = Path(__file__).parents[1] / "solutions"
KINDS = ("mask", "stride", "constant", "operator", "precision")
_SWAPPED_OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.Mod: "//"}
_SWAPPED_FUNCTIONS = {
    "tl.maximum": "tl.minimum",
    "tl.minimum": "tl.maximum",
    "tl.max": "tl.min",
    "tl.min": "tl.max",
    "tl.sum": "tl.max",
    "tl.exp": "tl.exp2",
    "tl.log": "tl.log2",
    "tl.sqrt": "tl.rsqrt",
    "tl.rsqrt": "tl.sqrt",
}


@dataclass(frozen=True)
class Mutant:
    problem: Problem
    """At its small, odd size, written into its source, so that any evaluator sees the same."""
    original: str
    code: str
    kind: str
    change: str


def draw_mutants(count, seed):
    """The kinds in turn; within a kind, any solution and then any place in it."""
    draw = random.Random(seed)
    problems = [p for p in load_problems(["core"]) if (SOLUTIONS / f"{p.id}.py").exists()]
    mutants = {}
    while len(mutants) < count:
        kind, problem = KINDS[len(mutants) % len(KINDS)], draw.choice(problems)
        original = ast.unparse(ast.parse((SOLUTIONS / f"{problem.id}.py").read_text()))
        changes = [change for change in _changes(original) if change[0] == kind]
        if changes:
            _, node, text = draw.choice(changes)
            lines = original.split("\n")
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = line[: node.col_offset] + text + line[node.end_col_offset :]
            change = f"{ast.unparse(node)} -> {text}"
            code = "\n".join(lines)
            mutants[code] = Mutant(at_small_size(problem), original, code, kind, change)
    return list(mutants.values())


def at_small_size(problem):
    sizes = problem.cpu_shapes[0]
    source = re.sub(
        r"^(\w+) = (\d+)$",
        lambda match: f"{match[1]} = {sizes.get(match[1], match[2])}",
        problem.source,
        flags=re.MULTILINE,
    )
    if "get_init_inputs" not in source:
        # KernelBench's evaluator requires it.
        source += "\n\ndef get_init_inputs():\n    return []\n"
    return dataclasses.replace(problem, source=source, shapes=({},), cpu_shapes=({},))


def _changes(source):
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef) and "triton.jit" in ast.unparse(function):
            sizes = {each.arg for each in function.args.args if each.annotation is None}
            for statement in function.body:
                for node in ast.walk(statement):
                    yield from _mask_changes(node)
                    yield from _value_changes(node, sizes)
                    yield from _precision_changes(node)


def _mask_changes(node):
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt):
        left, right = ast.unparse(node.left), ast.unparse(node.comparators[0])
        yield "mask", node, f"{left} <= {right}"
        yield "mask", node, f"{left} < {right} - 1"
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        yield "mask", node, f"({ast.unparse(node.left)})"
        yield "mask", node, f"({ast.unparse(node.right)})"
    if isinstance(node, ast.Call) and any(each.arg == "mask" for each in node.keywords):
        kept = [each for each in node.keywords if each.arg not in ("mask", "other")]
        yield "mask", node, ast.unparse(ast.Call(node.func, node.args, kept))
    if isinstance(node, ast.keyword) and node.arg == "other":
        yield "mask", node.value, "0.0" if "inf" in ast.unparse(node.value) else "1.0"


def _value_changes(node, sizes):
    if isinstance(node, ast.BinOp):
        left, right = ast.unparse(node.left), ast.unparse(node.right)
        if symbol := _SWAPPED_OPERATORS.get(type(node.op)):
            yield "operator", node, f"(({left}) {symbol} ({right}))"
        for side in (node.left, node.right):
            if isinstance(node.op, ast.Mult) and isinstance(side, ast.Name) and side.id in sizes:
                yield "stride", side, f"({side.id} - 1)"
                yield "stride", side, f"({side.id} + 1)"
    if isinstance(node, ast.Attribute) and ast.unparse(node) in _SWAPPED_FUNCTIONS:
        yield "operator", node, _SWAPPED_FUNCTIONS[ast.unparse(node)]
    if isinstance(node, ast.Constant) and type(node.value) is float:
        yield "constant", node, repr(node.value * 1.01 or 0.01)
        yield "constant", node, repr(node.value * 2 or 1.0)


def _precision_changes(node):
    if isinstance(node, ast.Attribute) and ast.unparse(node) == "tl.float32":
        yield "precision", node, "tl.float16"
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("tl.load", "tl.exp", "tl.sum"):
        yield "precision", node, f"{ast.unparse(node)}.to(tl.float16).to(tl.float32)"
