"""Tells which submissions are the same program, so that it is timed once."""

import ast
import builtins
import functools
from collections.abc import Callable, Iterator

from rl.scoring.once import Once
from rl.scoring.outcome import Outcome

# With anything else, code might read its own text, and a comment might decide what it does.
_PLAIN_IMPORTS = {"torch", "triton", "math", "typing", "__future__"}
_REFLECTING = {
    *("open", "eval", "exec", "compile", "getattr", "vars", "locals", "globals"),
    *("src", "raw_src", "fn", "from_file", "os", "sys", "inspect"),
    *("_src", "_get_src", "parse", "starting_line_number", "cache_key", "hash"),
}
_PLAIN_DUNDERS = {"__init__", "__name__"}
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These bind or declare a name otherwise than by a `Name`.
_BINDING = (
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal),
    *(ast.alias, ast.ExceptHandler, ast.Match),
)


class Outcomes:
    """Judges each text once, and each correct program once. A spoiled time is not kept."""

    def __init__(self, kept: int) -> None:
        self._by_text: Once[Outcome] = Once(kept)
        self._by_program: Once[Outcome] = Once(kept)

    def get(self, text: str, program: str, judge: Callable[[], Outcome]) -> Outcome:
        """`text` and `program` are keys, of the code and of its `essence`."""
        outcome = self._by_text.get(text, lambda: self._shared(program, judge))
        if outcome.spoiled:
            self._by_text.forget(text)
        return outcome

    def _shared(self, program: str, judge: Callable[[], Outcome]) -> Outcome:
        own = functools.cache(judge)
        outcome = self._by_program.get(program, own)
        if outcome.spoiled:
            self._by_program.forget(program)
        # The feedback on a failure quotes its own lines and names.
        return outcome if outcome.status == "correct" else own()


def essence(code: str) -> str:
    """Without comments, layout and the names of local variables, or else the text itself.

    The names of kernels, arguments and attributes stay: feedback, keywords and weights go by them.
    Equal compiled kernels would not do, as the Python around them decides the result too.
    """
    try:
        tree = ast.parse(code)
        if any(map(_may_reflect, ast.walk(tree))):
            return code
        # Triton takes a name that is yet to be assigned from the module, where Python refuses it.
        functions = list(_functions(tree))
        inside = {node for each in functions for line in each.body for node in ast.walk(line)}
        outside = {name for node in ast.walk(tree) if node not in inside for name in _bound(node)}
        for function in functions:
            _number_locals(function, outside | set(vars(builtins)))
        # No source begins with a null, so this is never another submission's text.
        return f"\0{ast.dump(tree)}"
    except (SyntaxError, ValueError, RecursionError):
        return code


def _may_reflect(node: ast.AST) -> bool:
    match node:
        case ast.Import(names):
            return any(each.name.partition(".")[0] not in _PLAIN_IMPORTS for each in names)
        case ast.ImportFrom(module, names):
            plain = (module or "").partition(".")[0] in _PLAIN_IMPORTS
            return not plain or any(each.name in {"*", *_REFLECTING} for each in names)
        case ast.Name(name) | ast.Attribute(_, name):
            return name in _REFLECTING or (name.startswith("__") and name not in _PLAIN_DUNDERS)
    return False


def _functions(owner: ast.Module | ast.ClassDef) -> Iterator[ast.FunctionDef]:
    for statement in owner.body:
        if isinstance(statement, ast.FunctionDef):
            yield statement
        elif isinstance(statement, ast.ClassDef):
            yield from _functions(statement)


def _bound(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
    return []


def _number_locals(function: ast.FunctionDef, kept: set[str]) -> None:
    body = [node for line in function.body for node in ast.walk(line)]
    if any(isinstance(node, _BINDING) for node in body):
        return
    nested = {node for scope in body if isinstance(scope, _SCOPES) for node in ast.walk(scope)}
    own = {name for node in body if node not in nested for name in _bound(node)} - kept
    own -= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    numbers: dict[str, str] = {}
    for node in body:
        if isinstance(node, ast.Name) and node.id in own:
            node.id = numbers.setdefault(node.id, str(len(numbers)))
