"""The page that a run or a warm start leaves in its own folder, whether it ends well or fails."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from rl.errors import KernelsmithError, UsageError
from rl.report.page import write_report
from rl.run_folder.durable import write_whole
from rl.run_folder.folder import METRICS
from rl.run_folder.progress import Progress
from rl.run_folder.records import FAILURE, PROMPT, FailureRecord, PromptRecord
from rl.run_folder.strict_json import strict_json


class OwnReport:
    def __init__(self, folder: Path, progress: Progress, known: Sequence[Path] = ()) -> None:
        self._folder, self._progress, self._known = folder, progress, known
        self._page, self._failure = folder / "report.html", folder / FAILURE

    def keep_prompt(self, task: str, text: str) -> None:
        """Only before the first step, so that a resume that is refused changes nothing."""
        if not self._steps() and not _is_foreign(self._folder / PROMPT, PromptRecord):
            record = PromptRecord(format_version=1, task=task, text=text)
            write_whole(self._folder / PROMPT, strict_json(record.model_dump()) + "\n")

    @contextmanager
    def written_at_the_end(self) -> Iterator[None]:
        """Not after Ctrl-C, which is to leave at once, nor where a resume is refused."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, UsageError) and self._steps()):
                self._write(error)
            raise
        self._write()

    def write_if_missing(self) -> None:
        """For a finished run, which may have been killed at the last moment."""
        failed = self._failure.exists() and not _is_foreign(self._failure, FailureRecord)
        if failed or not self._page.exists():
            self._write()

    def _write(self, error: Exception | None = None) -> None:
        try:
            if _is_foreign(self._failure, FailureRecord):
                self._progress.warn(f"{self._failure} is not the run's, and is left as it is.")
            elif error is None:
                self._failure.unlink(missing_ok=True)
            else:
                told = isinstance(error, KernelsmithError)
                message = str(error) if told else f"{type(error).__name__}: {error}"
                record = FailureRecord(format_version=1, steps=self._steps(), message=message)
                write_whole(self._failure, strict_json(record.model_dump()) + "\n")
            remarks = write_report([self._folder], self._page, self._known)
        except (UsageError, OSError) as fault:  # It must not hide how the run itself ended.
            self._progress.warn(f"there is no report: {fault}")
            return
        if error is None:
            for remark in remarks:
                self._progress.say(remark)
        self._progress.say(f"The report is in {self._page}.")

    def _steps(self) -> int:
        try:
            with (self._folder / METRICS).open("rb") as lines:
                return sum(line.endswith(b"\n") for line in lines)
        except FileNotFoundError:
            return 0


def _is_foreign(path: Path, kind: type[BaseModel]) -> bool:
    """Whether something that we did not write has this name."""
    try:
        kind.model_validate(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return False
    except (OSError, ValueError, RecursionError):
        return True
    return False
