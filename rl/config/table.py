"""The `[table]` section."""

from dataclasses import dataclass

from rl.config.limits import at_least


@dataclass(frozen=True)
class TableConfig:
    """One table of models on a benchmark, by `rl eval` and at the end of `rl learn`."""

    sources: tuple[str, ...] = ()
    """The benchmark, none of whose problems may be trained on. Empty: there is no table."""
    levels: tuple[int, ...] = ()
    """Keep only these levels, and judge them in this order."""
    ids: tuple[str, ...] = ()
    """Keep only these problems."""
    odd: bool = False
    """Also measure the odd-numbered problems, which are kept for a finished recipe."""
    models: tuple[str, ...] = ()
    """The rows of `rl eval`, beside the teacher's. Empty: `model.name`."""
    fragment_size: int = 5
    """The most operators in a fragment."""
    samples: int = 8
    """Replies to each fragment. A whole problem gets one."""
    channels_last: bool = False
    """Give the convolutions that stay with PyTorch that layout, and so the fragments after them."""
    judge: bool = True
    """False only samples. `rl rescore` then judges the folder, on any machine."""
    output_dir: str = "runs/table"
    """Where the replies, their verdicts and the table are kept."""

    def __post_init__(self) -> None:
        at_least("table.fragment_size", self.fragment_size, 1)
        at_least("table.samples", self.samples, 1)
