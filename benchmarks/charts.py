"""One look for the benchmarks' charts. They need the dependency group `bench`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.needs import require_package

# On import, so that nothing is measured whose chart cannot be drawn.
require_package("matplotlib", "./run uv sync --inexact --group bench")

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelsmith",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def panels(target: Path, count: int, height: float = 2.8) -> Iterator[Any]:
    """Axes side by side, saved as SVG on leaving."""
    import matplotlib.pyplot as plt

    with plt.rc_context(_STYLE):
        figure, axes = plt.subplots(
            1, count, figsize=(9, height), layout="constrained", squeeze=False
        )
        yield axes[0]
        figure.savefig(target, metadata={"Date": None, "Creator": None})
        plt.close(figure)
