"""Lays out line and column charts in SVG's coordinates, for templates/charts.html to draw."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean
from typing import TypeVar

from rl.report.axes import Axis, step_axis, value_axis

MOST_POINTS, MOST_COLUMNS, MOST_DOTS = 200, 80, 40
PERCENT = "{:.3g}%"
Item = TypeVar("Item")


@dataclass(frozen=True)
class Frame:
    """The plotting area of a picture that is 400 wide and 220 high."""

    steps: Axis
    values: Axis
    form: str
    """Writes a value, as in "{:.3g} s"."""
    left: int = 54
    right: int = 390
    top: int = 10
    bottom: int = 186

    def label(self, value: float) -> str:
        return self.form.format(value * 100 if self.form == PERCENT else value)

    def x(self, step: float) -> float:
        return round(self.left + self.steps.share(step) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.values.share(value) * (self.bottom - self.top), 1)


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    """A class of page.css."""
    points: Sequence[tuple[int, float | None]]
    """None is a gap."""
    intervals: Sequence[tuple[int, float, float]] = ()


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    stretches: list[list[tuple[float, float]]]
    intervals: Sequence[tuple[int, float, float]]

    @property
    def dots(self) -> list[tuple[float, float]]:
        """Every point where there are few; otherwise those that no line would show."""
        few = sum(map(len, self.stretches)) <= MOST_DOTS
        return [point for each in self.stretches if few or len(each) == 1 for point in each]


@dataclass(frozen=True)
class Block:
    """A part of a column."""

    label: str
    colour: str
    first: int
    last: int
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    title: str
    frame: Frame
    legend: Mapping[str, str]
    """From label to colour."""
    lines: list[Line] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    baseline: float | None = None
    steps_per_point: int = 1


def line_chart(
    title: str,
    series: Sequence[Series],
    form: str = "{:.3g}",
    baseline: float | None = None,
    merge: Callable[[list[float]], float] = fmean,
) -> Chart | None:
    """None where nothing was measured. In a long run, `merge` makes one point of several."""
    series = [each for each in series if any(value is not None for _, value in each.points)]
    if not series:
        return None
    # An interval belongs to one measurement, so those are never merged.
    longest = max(1 if each.intervals else len(each.points) for each in series)
    size = math.ceil(longest / MOST_POINTS)
    lines = [
        Line(each.label, each.colour, _stretches(each.points, size, merge), each.intervals)
        for each in series
    ]
    values = [value for line in lines for stretch in line.stretches for _, value in stretch]
    values += [end for each in series for _, *ends in each.intervals for end in ends]
    steps = [step for each in series for step, _ in each.points]
    frame = Frame(step_axis(steps), value_axis([*values, baseline or 0.0]), form)
    legend = {each.label: each.colour for each in series}
    return Chart(title, frame, legend, lines, baseline=baseline, steps_per_point=size)


def share_chart(
    title: str, counts: Mapping[int, Counter[str]], colours: Mapping[str, str]
) -> Chart | None:
    """Columns of full height, divided in the order of `colours`."""
    if not counts:
        return None
    size = math.ceil(len(counts) / MOST_COLUMNS)
    blocks = []
    for steps in _chunks(sorted(counts), size):
        column = sum((counts[step] for step in steps), Counter[str]())
        low = 0.0
        for label in filter(column.get, colours):
            high = low + column[label] / column.total()
            blocks.append(Block(label, colours[label], steps[0], steps[-1], low, high))
            low = high
    shown = {block.label for block in blocks}
    legend = {label: colour for label, colour in colours.items() if label in shown}
    frame = Frame(step_axis(list(counts)), value_axis([1.0]), PERCENT)
    return Chart(title, frame, legend, blocks=blocks, steps_per_point=size)


def _stretches(
    points: Sequence[tuple[int, float | None]], size: int, merge: Callable[[list[float]], float]
) -> list[list[tuple[float, float]]]:
    merged: list[tuple[float, float] | None] = []
    for chunk in _chunks(points, size):
        known = {step: value for step, value in chunk if value is not None}
        merged.append((fmean(known.keys()), merge(list(known.values()))) if known else None)
    return [list(filter(None, group)) for known, group in groupby(merged, key=bool) if known]


def _chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
