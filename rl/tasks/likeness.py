"""Tells by their content whether two tasks are one problem, and whether a chat holds a task."""

import functools
import os
import re
import textwrap
from collections.abc import Iterable, Mapping

from rl.digests import text_digest
from rl.tasks import level0
from rl.tasks.flat import flat_mark
from rl.tasks.generated.suite import flat_form
from rl.tasks.kernels import KernelTask
from rl.tasks.model_code import model_gist
from rl.tasks.protocol import Task, family_of, prompt_of

# In these suites a problem is its sizes: each wants a kernel tuned to them.
_SIZED_SUITES = ("gemm", "gptq")
_FENCED = re.compile(r"^[ \t]*```[^\n]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_MODEL_CLASS = re.compile(r"^class Model\b.*?(?=^[^\s#)]|\Z)", re.DOTALL | re.MULTILINE)
# Shorter texts than these turn up by chance: at the end of a message, and anywhere in one.
_TELLING_END, _TELLING_PART = 15, 40


def gist(task: Task) -> str:
    """Equal for tasks that one reply answers. Of a kernel problem, that is what `Model` computes,
    whatever the file's name, layout, comments, imports, names and input sizes."""
    if not isinstance(task, KernelTask):
        return text_digest("\0".join(_squeezed(each["content"]) for each in prompt_of(task)))
    problem = task.problem
    if problem.suite in _SIZED_SUITES:
        return text_digest(f"{problem.suite}/{problem.id}")
    return model_gist(problem.source) or text_digest(problem.source)


def marks(task: Task) -> list[str]:
    """A task that has one of these is like `task`. An id alone says nothing of the content."""
    family = family_of(task)
    return [gist(task), *_flat(task), *[family] * (family != task.id)]


def _flat(task: Task) -> list[str]:
    mark = flat_mark(flat_form(task.problem)) if isinstance(task, KernelTask) else None
    return [mark] if mark else []


def by_mark(tasks: Mapping[str, Task]) -> dict[str, str]:
    return {mark: id for id, task in tasks.items() for mark in (*marks(task), family_of(task))}


def twins(tasks: Mapping[str, Task], known: Mapping[str, str]) -> dict[str, str]:
    """For each task that has a `known` mark, where that mark is from."""
    return {id: known[mark] for id, task in tasks.items() for mark in marks(task) if mark in known}


def posed(texts: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The mark of each `Model` in the `texts`, with the origin that comes with that text."""
    found: dict[str, str] = {}
    for origin, text in texts:
        if "class Model" in text:
            found |= dict.fromkeys(_marks_in(text), origin)
    return found


@functools.lru_cache(maxsize=1 << 17)  # Each check of a recipe goes through all its lessons.
def _marks_in(text: str) -> tuple[str, ...]:
    blocks = map(textwrap.dedent, (*_FENCED.findall(text), text))
    gists = list(filter(None, map(model_gist, blocks)))
    amid_prose = map(model_gist, _MODEL_CLASS.findall(text))
    return tuple(filter(None, [*(gists or amid_prose), flat_mark(text)]))


def taught_in_parts(
    parts: Mapping[str, str], known: Mapping[str, str], texts: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """For each problem with a fragment that is `known`, or that one of the `texts` poses, where
    that is from. `parts` is from `marks_of_parts`."""
    if not parts:
        return {}
    found = posed(texts) | {**known}
    return {id: f"{found[mark]}, in a fragment," for mark, id in parts.items() if mark in found}


def excerpted(tasks: Mapping[str, Task], known: Mapping[str, str]) -> dict[str, str]:
    """As `twins`, for the marks of a `Model` that was `posed` without the rest of its file."""
    return {
        id: known[mark]
        for id, task in tasks.items()
        if known and isinstance(task, KernelTask) and task.problem.suite not in _SIZED_SUITES
        for mark in (model_gist(task.problem.source, extent) for extent in ("class", "model"))
        if mark and mark in known
    }


def quoted(tasks: Mapping[str, Task], texts: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each task that one of the `texts` poses, the origin that comes with that text."""
    origins = {text: origin for origin, text in texts}
    if not origins:
        return {}
    gists = posed((origin, text) for text, origin in origins.items())
    found = excerpted(tasks, gists) | twins(tasks, gists)
    corpus, places = "\0".join(["", *map(_squeezed, origins), ""]), list(origins.values())
    for id, phrases in _phrases(tasks).items():
        for phrase in phrases:
            if id not in found and (at := corpus.find(phrase)) >= 0:
                found[id] = places[corpus.count("\0", 0, at + 1) - 1]
    return found


def _phrases(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    """What a text that poses a task holds, under another template too."""
    asked = {id: _squeezed(prompt_of(task)[-1]["content"]) for id, task in tasks.items()}
    # What all the requests open and close with is the template's.
    start, end = (
        len(os.path.commonprefix([text[::way] for text in asked.values()]))  # noqa: RUF071
        for way in (1, -1)
    )
    phrases = {}
    for id, task in tasks.items():
        whole = asked[id]
        part = whole[start : len(whole) - end] if len(tasks) > 1 else whole
        if isinstance(task, KernelTask) and task.problem.suite != level0.SUITE:
            part = quotation(task)
        phrases[id] = [f"\0{whole}\0"]
        phrases[id] += [f" {whole}\0"] * (len(whole) >= _TELLING_END)
        phrases[id] += [part] * (len(part) >= _TELLING_PART)
    return phrases


def quotation(task: KernelTask) -> str:
    """A text that holds this poses the problem, whatever inputs it goes on to give."""
    source, sized = task.problem.source, task.problem.suite in _SIZED_SUITES
    return _squeezed(source if sized else "".join(_MODEL_CLASS.findall(source)))


def _squeezed(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())
