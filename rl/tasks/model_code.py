"""A digest of what a problem's `Model` computes, however its source spells that."""

import ast
import functools
import warnings
from typing import Literal

from rl.digests import text_digest

# `Model` alone; with all that it uses; and with the kind of its inputs too.
Extent = Literal["class", "model", "problem"]
# What an excerpt means by these, where it leaves out the imports.
_USUAL_IMPORTS = {"nn": "torch.nn", "F": "torch.nn.functional"}
_REGISTERING = ("register_buffer", "register_parameter", "add_module")


@functools.lru_cache(maxsize=1 << 17)
def model_gist(source: str, extent: Extent = "problem") -> str | None:
    """None without a `Model`. What the source lacks counts as beyond the `extent`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        defining: dict[str, list[ast.stmt]] = {}
        _OneSpelling(tree).visit(tree)
        for statement in tree.body:
            for name in _defined_by(statement):
                defining.setdefault(name, []).append(statement)
        used, kept = ["Model"], []
        for name in used:
            for statement in defining.pop(name, []):
                kept.append(statement)
                if extent != "class":
                    used += [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
        if not kept:
            return None
        makers = defining.get("get_inputs", []) if extent == "problem" else []
        inputs = list(map(_form_of, makers))
        return text_digest(f"{ast.dump(_numbered(ast.Module(kept, [])))}{inputs}")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _OneSpelling(ast.NodeTransformer):
    """Dotted names in place of imports, and no docstrings or annotations."""

    def __init__(self, tree: ast.Module) -> None:
        self._dotted, variables = dict(_USUAL_IMPORTS), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self._dotted |= {each.asname: each.name for each in node.names if each.asname}
            elif isinstance(node, ast.ImportFrom) and node.module:
                for each in node.names:
                    self._dotted[each.asname or each.name] = f"{node.module}.{each.name}"
            else:
                variables.add(_variable(node))
        self._dotted = {key: each for key, each in self._dotted.items() if key not in variables}

    def visit(self, node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Constant()):
                return None
            case ast.Name(name) if name in self._dotted:
                return ast.parse(self._dotted[name], mode="eval").body
            case ast.AnnAssign(target, _, value):
                return self.visit(ast.Assign([target], value)) if value else None
            case ast.FunctionDef():
                node.returns = None
            case ast.arg():
                node.annotation = None
            case ast.Call(ast.Name("super")):
                node.args = []
        return self.generic_visit(node)


def _variable(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return [statement.name]
    return list(filter(None, map(_variable, ast.walk(statement))))


def _form_of(inputs: ast.stmt) -> list[tuple[str, int]]:
    """The calls that make the inputs, and how many dimensions each is given."""
    calls = (node for node in ast.walk(inputs) if isinstance(node, ast.Call))
    return [(getattr(call.func, "attr", ""), len(call.args)) for call in calls]


def _numbered(tree: ast.Module) -> ast.Module:
    """With a number for each name that the source itself has chosen."""
    names: dict[str, str] = {}
    attributes: dict[str, str] = {}
    nodes = list(ast.walk(tree))
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                attributes.setdefault(name, str(len(attributes)))
            case ast.Call(ast.Attribute(_, method), [ast.Constant(str(name)) as given, *_]):
                if method in _REGISTERING:
                    given.value = attributes.setdefault(name, str(len(attributes)))
            case ast.ClassDef() | ast.FunctionDef() if node in tree.body:
                node.name = names.setdefault(node.name, str(len(names)))
            case ast.FunctionDef(name) if name != "forward" and not name.startswith("__"):
                node.name = attributes.setdefault(name, str(len(attributes)))
                names.setdefault(name, str(len(names)))
            case _ if variable := _variable(node):
                names.setdefault(variable, str(len(names)))
    for node in nodes:  # An attribute comes before the `self` in it.
        match node:
            case ast.Attribute(ast.Name("self"), name):
                node.attr = attributes.get(name, name)
            case ast.Name(name):
                node.id = names.get(name, name)
            case ast.arg(name):
                node.arg = names[name]
    return tree
