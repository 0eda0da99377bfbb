"""Every call to an actor as a span in Chrome's trace format, which ui.perfetto.dev opens."""

import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


class Timeline:
    """The format allows a list without its end, so the file is whole after any crash."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._tracks: dict[str, int] = {}
        self._busy: dict[str, set[int]] = defaultdict(set)
        file.write_text("[\n")
        self._write(ph="M", name="format", pid=0, args={"version": FORMAT_VERSION})

    @contextmanager
    def span(self, track: str, name: str) -> Iterator[None]:
        if track not in self._tracks:
            self._tracks[track] = len(self._tracks) + 1
            self._write(ph="M", name="process_name", pid=self._tracks[track], args={"name": track})
        # Spans that overlap, as the Scorer's do, need a row each.
        row = next(row for row in itertools.count() if row not in self._busy[track])
        self._busy[track].add(row)
        start = time.monotonic_ns() // 1000
        try:
            yield
        finally:
            self._busy[track].remove(row)
            length = time.monotonic_ns() // 1000 - start
            self._write(ph="X", name=name, pid=self._tracks[track], tid=row, ts=start, dur=length)

    def _write(self, **event: Any) -> None:
        with self._file.open("a") as file:
            file.write(json.dumps(event) + ",\n")
