"""Actor logs for a command that has no run folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl.errors import RunError


@contextmanager
def passing_logs() -> Iterator[Path]:
    """Kept only after a failed run, whose message may point to them."""
    folder, keep = Path(tempfile.mkdtemp(prefix="kernelsmith-logs-")), False
    try:
        yield folder
    except RunError:
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
