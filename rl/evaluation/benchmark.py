"""The table of a benchmark, in numbers and in words."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rl.evaluation.rates import speedup_over
from rl.evaluation.table import rate_in_words
from rl.intervals import interval
from rl.problem import Problem
from rl.run_folder.kept import UNFIT
from rl.run_folder.table import FORMAT_VERSION, Column, Plan, Posed
from rl.terminal import printable
from rl.types import Verdict

TEACHER = "teacher"
FASTEST = 30
_PASSED = "passed_though_unfit"
_FASTER = {"eager": "faster than eager", "compiled": "faster than torch.compile"}
_CHECKS = {"strict": "strict checks", "kernelbench": "KernelBench's checks"}
_COLUMNS = {"raw": "raw, one reply", "flat": "flattened, one reply", "fragments": "fragments"}


class Result(NamedTuple):
    checks: str
    row: str
    column: Column
    problem: Problem
    verdict: Verdict


class Left(NamedTuple):
    results: int
    retries: int
    """The halves of levels in which a verdict is yet to be tried again."""


def half_of(problem: Problem) -> str:
    """By the number in an id such as L2_14_Gemm."""
    number = re.match(r"L[0-9]+_([0-9]+)(_|$)", problem.id)
    return ("even", "odd")[int(number[1][-1]) % 2] if number else "unnumbered"


def without_empty_passes(results: Sequence[Result]) -> list[Result]:
    """KernelBench's checks take any problem, even one whose output is zero whatever the kernel
    does. Where the strict checks found it unfit, such a pass gives way to that finding."""
    strict = (x for x in results if x.checks == "strict")
    unfit = {x.problem.id: x.verdict for x in strict if UNFIT in x.verdict.details}
    return [
        each._replace(verdict=replace(found, details={**found.details, _PASSED: True}))
        if (each.checks, each.verdict.status) == ("kernelbench", "correct")
        and (found := unfit.get(each.problem.id))
        else each
        for each in results
    ]


def tabulate(
    results: Sequence[Result], plan: Plan, posed: Sequence[Posed], left: Left
) -> dict[str, Any]:
    """Each rate is a share of all problems of its half, with or without a verdict. The `results`
    make whole cells, and more may be `left`."""
    devices = sorted({x.verdict.details.get("device", "cpu") for x in results} - {"cpu"})
    cells = defaultdict(list)
    for each in sorted(
        results, key=lambda x: (x.checks != "strict", half_of(x.problem), x.problem.level)
    ):
        problem = each.problem
        cells[each.checks, half_of(problem), problem.level, each.row, each.column].append(each)
    return {
        "format_version": FORMAT_VERSION,
        "full_size": plan.full_size,
        "left": left.results,
        "retries_left": left.retries,
        "devices": devices,
        "samples": plan.samples,
        "trained_on": {row.name: row.trained_on for row in plan.rows},
        "uncut": {each.problem.id: each.fault for each in posed if each.fault},
        "cells": [
            dict(zip(("checks", "half", "level", "row", "column"), place, strict=True))
            | _cell(own, timed=bool(devices))
            for place, own in cells.items()
        ],
    }


def in_words(table: dict[str, Any]) -> str:
    blocks: dict[tuple[Any, ...], dict[str, dict[str, Any]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for cell in table["cells"]:
        place = cell["checks"], cell["half"], cell["level"], len(cell["problems"])
        blocks[place][cell["row"]][cell["column"]] = cell
    width = 2 + max(len(cell["row"]) for cell in table["cells"])
    heads = _COLUMNS | {"fragments": f"fragments, {table['samples']} samples each"}
    lines = []
    for (checks, half, level, count), rows in blocks.items():
        lines.append(f"Level {level}, {count} {half} problems, {_CHECKS[checks]} (95% intervals)")
        lines.append(" " * (width + 29) + "".join(f"{head:<25}" for head in heads.values()))
        for row, cells in rows.items():
            for key in cells["fragments"]["rates"]:
                rates = (
                    rate_in_words(cells[x]["rates"][key]) if x in cells else "-" for x in heads
                )
                name = row if key == "correct" else ""
                shown = "".join(f"{rate:<25}" for rate in rates)
                lines.append(f"  {name:<{width}}{_FASTER.get(key, key):<27}{shown}")
        lines.append("")
    return printable("\n".join(line.rstrip() for line in (*lines, *_notes(table))).strip())


def fastest(results: Sequence[Result]) -> str:
    """Markdown. A kernel that avoids its work would be among these."""
    best: dict[tuple[str, str | None], tuple[float, Result]] = {}
    for each in results:
        speedup, key = speedup_over(each.verdict, "eager"), (each.problem.id, each.verdict.code)
        if speedup and each.row != TEACHER and speedup > best.get(key, (0,))[0]:
            best[key] = speedup, each
    chosen = sorted(best.values(), key=lambda pair: -pair[0])[:FASTEST]
    parts = [f"# The models' {len(chosen)} fastest results, by their speedup over eager PyTorch"]
    for speedup, (checks, row, column, problem, verdict) in chosen:
        compiled = speedup_over(verdict, "compiled")
        about = [problem.id, f"{row}; {_COLUMNS[column]}; {_CHECKS[checks]}"]
        about += [f"{compiled:.2f}x as fast as torch.compile"] if compiled else []
        # An assembled file begins with its problem.
        code = [problem.source] * (column == "raw") + [verdict.code or ""]
        parts += [f"## {speedup:.2f}x", _fenced("\n".join(about), ""), *map(_fenced, code)]
    return printable("\n\n".join(parts)) + "\n"


def _cell(results: Sequence[Result], timed: bool) -> dict[str, Any]:
    problems: dict[str, dict[str, Any]] = {}
    for *_, problem, verdict in results:
        found: dict[str, Any] = {name: speedup_over(verdict, name) for name in _FASTER}
        if verdict.status != "correct":
            marks = {name: name in verdict.details for name in ("too_long", _PASSED)}
            found = {"cause": verdict.feedback[:300], **marks}
        problems[problem.id] = {"status": verdict.status, **found}
    passed = {"correct": [each["status"] == "correct" for each in problems.values()]}
    for name in _FASTER if timed else ():
        passed[name] = [(each.get(name) or 0) > 1 for each in problems.values()]
    rates = {name: interval([[float(x)] for x in own]) for name, own in passed.items()}
    return {"rates": rates, "problems": problems}


def _notes(table: dict[str, Any]) -> Iterator[str]:
    if left := table["left"]:
        yield f"Unfinished: the cells of {left} results are missing. `kernelsmith rescore` goes on."
    elif table["retries_left"]:
        yield "Unfinished: timeouts, faults or spoilt times await a retry by `kernelsmith rescore`."
    if table["devices"]:
        yield f"Judged on {' and '.join(table['devices'])}."
    else:
        yield "No kernel ran on a GPU, so none was timed."
    if not table["full_size"]:
        yield "The problems were cut at reduced sizes. These rates do not compare with a GPU's."
    for row, count in table["trained_on"].items():
        if count is None:
            yield f"What {row} was trained on is not known."
        elif count:
            yield f"This is not held out: {row} was trained on {count} of these problems."
    if uncut := table["uncut"]:
        yield f"These cannot be flattened, and count as failed but when raw: {', '.join(uncut)}."
    results = [each for cell in table["cells"] for each in cell["problems"].values()]
    right = [each for each in results if each["status"] == "correct" and table["devices"]]
    for found, words in (
        (
            [x for x in results if x["status"] == "not_judged" and not x.get(_PASSED)],
            "got no verdict, and count as failed",
        ),
        (
            [x for x in results if x.get(_PASSED)],
            "pass KernelBench's checks on an unfit problem, and count as failed",
        ),
        ([x for x in results if x.get("too_long")], "failed with a prompt beyond the context"),
        (
            [x for x in right if not all(map(x.get, _FASTER))],
            "lack a time, and count as not faster",
        ),
    ):
        if found:
            yield f"{len(found)} of the {len(results)} results {words}."


def _fenced(text: str, language: str = "python") -> str:
    """With a fence that is longer than any in the text, which a model wrote."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`*", text))))
    return f"{fence}{language}\n{text.strip()}\n{fence}"
