"""A kernel problem, as plain data: what `rl.tasks` loads and `rl.scoring` judges against."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

# The line of a scaffold that the reply's code replaces.
SCAFFOLD_SLOT = "# your code here"

# New values for a problem's module-level constants, such as {"rows": 64, "columns": 1000}.
Sizes = Mapping[str, Any]


@dataclass(frozen=True)
class Problem:
    """A PyTorch reference that a kernel must match and beat, and the terms of the contest."""

    id: str
    source: str
    """A Python file with `Model`, `get_inputs()` and, optionally, `get_init_inputs()`."""
    origin: str = "<problem>"
    """Where the source came from, for error messages."""
    suite: str = "custom"
    level: int = 1
    shapes: tuple[Sizes, ...] = ({},)
    """The sizes to judge at. A kernel must be right on all of them."""
    cpu_shapes: tuple[Sizes, ...] | None = None
    """Smaller sizes for Triton's interpreter. None: `shapes` are scaled down as needed."""
    allow_tf32: bool = True
    """Whether fp32 matrix products and convolutions may use TF32, the baseline's too."""
    library_ops: tuple[str, ...] = ()
    """ATen operators, such as "convolution", that a solution may leave to PyTorch."""
    reward_preset: str | None = None
    """The preset that suits this problem, used unless the config names one."""
    scaffold: str | None = None
    """A complete solution but for its `SCAFFOLD_SLOT` line; a reply need only fill that in."""
    exact_on_binary: bool = False
    """On inputs of zeros and ones the output must be the exact result, rounded once."""
    baseline: str | None = None
    """Another problem file, with the same size constants, to time in place of the reference."""
    mode: Literal["train", "eval"] | None = None
    """The mode that both models are put in. None: each stays as it was built."""
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    """The type that floating-point inputs and weights are cast to. None: as the file makes them."""


def with_sizes(source: str, sizes: Sizes) -> str:
    """With other values in its lines such as `N = 64`."""
    return re.sub(
        r"^(\w+) = (\d+)$",
        lambda match: f"{match[1]} = {sizes.get(match[1], match[2])}",
        source,
        flags=re.MULTILINE,
    )
