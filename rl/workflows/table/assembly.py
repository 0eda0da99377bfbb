"""Puts the kernels of a problem's fragments into one file, for the Scorer to judge as any other."""

import ast
import functools
from collections.abc import Iterator, Mapping, Sequence

from rl.graphs.cutting import Cut
from rl.graphs.spelling import IMPORTS, function_source
from rl.problem_constants import tree_at_sizes
from rl.run_folder.table import Parts

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# Stored tables call these, so their arguments are part of the format.
_CALLING = """
import functools
from torch.utils._pytree import tree_leaves


def _laid_out(x, strides):
    if strides is None or all(n == 1 or a == b for n, a, b in zip(x.shape, strides, x.stride())):
        return x
    return x.new_empty_strided(x.shape, strides).copy_(x)


def _giving(module, layouts):
    def call(*given):
        results = tree_leaves(module(*given))
        return [*map(_laid_out, results, layouts), *results[len(layouts) :]]

    return call


def _call(module, layouts, *given):
    results = tree_leaves(module(*map(_laid_out, given, layouts)))
    return results if len(results) > 1 else results[0]


def _weight(model, path):
    return functools.reduce(getattr, path.split("."), model)
"""
_MODEL = """
class ModelNew(problem_Model):
    def forward(self, *given):
        return forward(self, [x for x in tree_leaves(given) if isinstance(x, torch.Tensor)])
"""


def forward_source(cuts: Sequence[Cut]) -> str:
    """There is a cut for each of the problem's shapes. `modules` holds one for each fragment."""
    lines, choices = [], []
    for name, graph in {name: x for each in cuts for name, x in each.fragments.items()}.items():
        takes = [value.strides for value in graph.inputs]
        # Where the whole asks for no layout, a kernel could gain by leaving its result as it lies.
        gives = [value.strides if value.dense else None for value in graph.outputs]
        module = f"_giving(modules[{name!r}], {gives})"
        lines.append(f"{name} = functools.partial(_call, {module}, {takes})")
    for at, graph in enumerate(each.graph for each in cuts):
        lines.append(function_source(graph, f"_shape{at}"))
        shapes = [x.shape for x in graph.inputs if x.name not in graph.weights]
        weights = "".join(f", _weight(model, {path!r})" for path in graph.weights.values())
        choices += [
            f"    if [x.shape for x in tensors] == {shapes}:",
            f"        return _shape{at}(*tensors{weights})",
        ]
    return "\n".join([*lines, "def forward(model, tensors):", *choices])


def assembled(parts: Parts, kernels: Mapping[str, str]) -> str:
    """A fragment that has none of the `kernels` stays in PyTorch."""
    problem = parts.problem
    # Its constructor may read a size, such as the batch of a hidden state.
    sized = ast.unparse(tree_at_sizes(problem.source, problem.origin, problem.shapes[0]))
    files, modules = [_renamed(sized, "problem_")], []
    for at, fragment in enumerate(parts.fragments):
        code = kernels.get(fragment.id, fragment.source)
        name = "ModelNew" if "ModelNew" in _bound(ast.parse(code)) else "Model"
        files.append(_renamed(code, f"part{at}_"))
        modules.append(f"{fragment.id!r}: part{at}_{name}()")
    held = f"modules = {{{', '.join(modules)}}}"
    return "\n\n".join([*files, IMPORTS + _CALLING, held, parts.forward, _MODEL])


@functools.lru_cache(4096)
def _renamed(code: str, prefix: str) -> str:
    """Triton reads a kernel from its file and its globals, so one namespace must hold them all."""
    tree = ast.parse(code)
    tree.body = [x for x in tree.body if getattr(x, "module", None) != "__future__"]

    def rename(node: ast.AST, names: set[str]) -> None:
        if isinstance(node, ast.Name) and node.id in names:
            node.id = prefix + node.id
        elif isinstance(node, ast.Global):
            node.names = [prefix * (name in names) + name for name in node.names]
        inside, body = names, list[ast.AST]()
        if isinstance(node, _FUNCTIONS):
            body = [*node.body] if isinstance(node.body, list) else [node.body]
            own = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)} | _bound(node)
            shared = {n for x in _scope(node) if isinstance(x, ast.Global) for n in x.names}
            inside = names - (own - shared)
        for child in ast.iter_child_nodes(node):
            rename(child, inside if child in body else names)

    names = _bound(tree)
    rename(tree, names)
    for node in _scope(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.name = prefix + node.name
    return ast.unparse(tree)


def _bound(scope: ast.AST) -> set[str]:
    """Other than by an import."""
    return {
        node.id if isinstance(node, ast.Name) else node.name
        for node in _scope(scope)
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    }


def _scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*_FUNCTIONS, ast.ClassDef)):
            yield from _scope(child)
