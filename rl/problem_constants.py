"""Finds and sets the module-level constants of a problem's source, without running it."""

import ast

from rl.errors import ProblemError
from rl.problem import Sizes


def tree_at_sizes(source: str, origin: str, sizes: Sizes) -> ast.Module:
    """Reset each constant just after it is assigned, so that those derived from it follow."""
    tree = ast.parse(source, origin)
    body: list[ast.stmt] = []
    unused = set(sizes)
    for statement in tree.body:
        body.append(statement)
        for name in assigned_names(statement):
            if name in sizes:
                unused.discard(name)
                reset = ast.parse(f"{name} = {sizes[name]!r}").body[0]
                body.append(ast.increment_lineno(reset, statement.lineno - 1))
    if unused:
        raise ProblemError(f'{origin} has no module-level constant "{min(unused)}" to set.')
    return ast.Module(body, type_ignores=[])


def assigned_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    else:
        targets = (
            [statement.target] if isinstance(statement, ast.AnnAssign) and statement.value else []
        )
    names = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def constants_of(source: str) -> set[str]:
    return {name for statement in ast.parse(source).body for name in assigned_names(statement)}
