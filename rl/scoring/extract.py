"""Takes the file to judge out of a model's reply."""

import ast
import builtins
import re
import textwrap
import threading
import warnings
from dataclasses import dataclass

from rl.config.scoring import ScorerConfig
from rl.problem import SCAFFOLD_SLOT
from rl.reasoning import without_reasoning
from rl.scoring.outcome import Refusal
from rl.types import Reply

_PYTHON_TAGS = {"", "python", "python3", "py", "triton"}
# A fence may follow prose on its line, and may close at the end of a line of code.
_OPENING = re.compile(r"(?:^|[^`~])(`{3,}|~{3,})[ \t]{0,8}([\w+#-]{0,20})[^`\n]{0,80}$")
_CODE_START = re.compile(r"^(?:import \w|from [\w.]+ import |@\w|class \w|def \w)", re.MULTILINE)
_CUT_OFF = "The reply was cut off before its code was complete. Write less before the code."
_STILL_REASONING = (
    "The reply ended inside its reasoning, where code is only a draft. "
    "Reason less, close the reasoning, and then give the code."
)

# A reply's invalid escapes are no reason to write to the caller's terminal.
warnings.filterwarnings("ignore", module="<reply>")
# Python 3.11's AST builder keeps its depth in state that threads share.
_PARSING = threading.Lock()


@dataclass(frozen=True)
class _Block:
    code: str
    closed: bool


def extract_code(
    reply: Reply, scaffold: str | None = None, longest: int = ScorerConfig.max_characters
) -> str:
    """The complete file. Raises a `Refusal` with the status "no_code" where there is none."""
    if len(reply.text) > longest:
        raise Refusal("no_code", f"The reply is longer than {longest:,} characters.")
    text = reply.text.encode(errors="replace").decode().removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _model_name(text) and _parse(text) and not reply.cut_off:
        return text
    answers = _holds_code if scaffold is None else _holds_lines
    answer, unfinished = without_reasoning(text, reply.cut_off, answers)
    if unfinished and not _holds_code(answer):
        raise Refusal("no_code", _CUT_OFF if reply.cut_off else _STILL_REASONING)
    blocks = _fenced_blocks(answer) or [_Block(_without_prose(answer), closed=not reply.cut_off)]
    # The last whole class wins, over a later line that only recalls or uses it.
    whole = [not block.closed or "def forward" in block.code for block in blocks]
    for name in ("ModelNew", "Model"):
        for index in sorted(range(len(blocks)), key=lambda at: (whole[at], at), reverse=True):
            block = blocks[index]
            if _model_name(block.code) == name:
                if not block.closed and (reply.cut_off or not _parse(block.code)):
                    raise Refusal("no_code", _CUT_OFF)
                return _with_needed_blocks(block.code, blocks[:index])
    if scaffold is not None:
        return _fill_scaffold(scaffold, blocks[0], reply.cut_off)
    if reply.cut_off or not blocks[-1].closed:
        raise Refusal("no_code", _CUT_OFF)
    raise Refusal("no_code", "Reply with one Python code block that defines the class `ModelNew`.")


def syntax_error(code: str) -> str | None:
    """Python's complaint about the file, if it has one. Nothing is run."""
    try:
        with _PARSING:
            compile(code, "<reply>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return at_line(code, error.lineno, f"{type(error).__name__}: {error.msg}")
    except (ValueError, RecursionError, MemoryError, OverflowError) as error:
        return f"Python cannot parse the file: {error or 'it is nested too deeply'}."
    return None


def at_line(code: str, line: int | None, message: str) -> str:
    """A message under the line of the submission that it is about."""
    lines = code.split("\n")
    if line is None or not 0 < line <= len(lines):
        return message
    return f"Line {line}: {lines[line - 1].strip()[:200]}\n{message}"


def _holds_code(text: str) -> bool:
    return bool(_model_name(text) or _fenced_blocks(text))


def _holds_lines(text: str) -> bool:
    """Those for a scaffold need no fence."""
    return _holds_code(text) or "=" in text or "tl." in text


def _model_name(code: str) -> str | None:
    for name in ("ModelNew", "Model"):
        if re.search(rf"^[ \t]{{0,16}}class {name}\b|^{name} ?=", code, re.MULTILINE):
            return name
    return None


def _parse(code: str) -> ast.Module | None:
    try:
        with _PARSING:
            return ast.parse(code, "<reply>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _fenced_blocks(text: str) -> list[_Block]:
    blocks = []
    fence, tag = "", ""
    lines: list[str] = []
    for line in text.split("\n"):
        if not fence:
            if opening := _OPENING.search(line[-200:]):
                fence, tag, lines = opening[1], opening[2].lower(), []
        elif line.strip().startswith(fence) or (fence[0] == "`" and line.rstrip().endswith(fence)):
            lines.append(line.partition(fence)[0])
            if tag in _PYTHON_TAGS or _model_name("\n".join(lines)):
                blocks.append(_Block(_tidy("\n".join(lines)), closed=True))
            fence = ""
        else:
            lines.append(line)
    if fence and tag in _PYTHON_TAGS:
        blocks.append(_Block(_tidy("\n".join(lines)), closed=False))
    return [block for block in blocks if block.code.strip()]


def _tidy(code: str) -> str:
    return textwrap.dedent(code).strip("\n") + "\n"


def _without_prose(text: str) -> str:
    """An unfenced reply, less the sentences before and after its code."""
    text = text.partition("\n```")[0]
    start = _CODE_START.search(text)
    if not (start and _model_name(text)):
        return _tidy(text)
    code = text[start.start() :]
    paragraphs = [match.start() for match in re.finditer(r"\n(?=[A-Z*-]\S{0,40} [a-zA-Z`])", code)]
    for end in [len(code), *paragraphs[:20]]:
        if _model_name(code[:end]) and _parse(code[:end]):
            return _tidy(code[:end])
    return _tidy(code)


def _with_needed_blocks(code: str, earlier: list[_Block]) -> str:
    """Put in front the earlier blocks that define what the code uses, such as its kernel."""
    tree = _parse(code) if earlier else None
    if tree is None:
        return code
    missing = _used_names(tree) - _bound_names(tree, deep=True) - set(vars(builtins))
    for block in reversed(earlier):
        other = _parse(block.code) if missing else None
        if other and missing & _bound_names(other, deep=False):
            code = f"{block.code}\n\n{code}"
            missing = (missing | _used_names(other)) - _bound_names(other, deep=True)
            missing -= set(vars(builtins))
    return code


def _used_names(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _bound_names(tree: ast.Module, deep: bool) -> set[str]:
    names = set()
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
            if not deep:
                continue
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        pending.extend(ast.iter_child_nodes(node))
    return names


def _fill_scaffold(scaffold: str, block: _Block, cut_off: bool) -> str:
    if cut_off and not block.closed:
        raise Refusal("no_code", _CUT_OFF)
    if not block.code.strip():
        raise Refusal("no_code", f"Reply with the lines that replace `{SCAFFOLD_SLOT}`.")
    body = block.code.rstrip()
    first, _, rest = body.partition("\n")
    if rest and not _parse(body):
        # A reply that was stripped has lost the indentation of its first line only.
        aligned = f"{first.strip()}\n{textwrap.dedent(rest)}"
        body = aligned if _parse(aligned) else body
    before, _, after = scaffold.partition(SCAFFOLD_SLOT)
    indent = before.rpartition("\n")[2]
    return before.removesuffix(indent) + textwrap.indent(body, indent) + after
