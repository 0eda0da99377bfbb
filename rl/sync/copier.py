"""Copies many matrices as one operation."""

from collections.abc import Callable, Sequence

from torch import Tensor

Copier = Callable[[], None]


def copier(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> Copier:
    """A function that copies each source, cast, into its target. On a GPU it is one launch."""
    if targets and targets[0].is_cuda:
        from rl.sync.kernels import TableCopy

        return TableCopy(sources, targets)

    def copy() -> None:
        for source, target in zip(sources, targets, strict=True):
            target.copy_(source)

    return copy


def laid_out(buffer: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Matrices of the same shapes as `like`, end to end from the start of the flat `buffer`."""
    sizes = [matrix.numel() for matrix in like]
    parts = buffer[: sum(sizes)].split(sizes)
    return [part.view(matrix.shape) for part, matrix in zip(parts, like, strict=True)]
