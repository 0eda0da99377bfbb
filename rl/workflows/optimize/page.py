"""The page of `rl optimize`: each fragment's time before and after, and its kernel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl.config.scoring import BASELINES
from rl.report.page import _environment
from rl.run_folder.durable import write_whole
from rl.workflows.optimize.journal import Spent
from rl.workflows.optimize.proof import NOISE, Trial
from rl.workflows.optimize.report import in_words


def write_page(report: Mapping[str, Any], folder: Path) -> None:
    """Of what `report.json` holds."""
    page = (
        _environment()
        .get_template("optimize.html")
        .render(
            report=report,
            outcomes=list(in_words({**report, "notes": [], "fragments": []})),
            trials=[Trial(**each) for each in report["trials"] if each["seconds"]],
            fragments=[each | _outcome(each) for each in report["fragments"]],
            timed=[x for x in BASELINES if any(x in y["seconds"] for y in report["fragments"])],
            cost=report["search"] and Spent(**report["search"]).in_words(),
        )
    )
    write_whole(folder / "report.html", page)


def _outcome(fragment: Mapping[str, Any]) -> dict[str, Any]:
    before = dict(fragment["seconds"])
    after = before.pop("candidate", None)
    speedup = after and min(before.values()) / after
    if not fragment["in_package"]:
        alone = speedup and speedup > NOISE
        words = (
            "Faster alone, but not in the model."
            if alone
            else "Nothing was won: it stays with PyTorch."
        )
    elif not speedup:
        words = "Verified, and not timed."
    else:
        words = "Faster." if speedup > NOISE else "Nothing was won: it is level with PyTorch."
    return {"speedup": speedup, "outcome": words}
