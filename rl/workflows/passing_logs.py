"""Actor logs for a command that has no run folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl.config.root import Config
from rl.errors import RunError
from rl.paths import user_path


@contextmanager
def passing_logs(config: Config) -> Iterator[Path]:
    """Kept only after a failed run, whose message may point to them."""
    shared = user_path(config.sync.rendezvous_dir or "").absolute()
    parent = shared if config.hosts.named and shared.is_dir() else None  # Other hosts write here.
    folder, keep = Path(tempfile.mkdtemp(prefix="kernelsmith-logs-", dir=parent)), False
    try:
        yield folder
    except RunError:
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
