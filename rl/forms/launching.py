"""How a form's Python launches its kernels. For a short product, that takes longer than they do."""

from collections.abc import Sequence

# Triton takes longer to find the compiled kernel of a call than to launch it. Under
# TRITON_INTERPRET=1 there is none, so what is kept is None.
LAUNCH = """\
kept = {}


def launch(kernel, key, grid, *args, **options):
    if known := kept.get((kernel, key)):
        known[grid](*args)
    else:
        kept[kernel, key] = kernel[grid](*args, **options)
"""

# Without `TensorDescriptor`'s checks in Python, which the driver makes again.
TILES = """\
class Tiles(TensorDescriptor):
    def __init__(self, x, *block):
        self.base, self.shape, self.strides, self.block_shape = x, x.shape, x.stride(), block
"""


def key_line(sizes: str, tensors: Sequence[str], optional: bool = False) -> str:
    """All that Triton compiles anew for. What the form allocates follows from it."""
    each = f"{'x is None or ' * optional}(x.dtype, x.data_ptr() % 16)"
    return f"key = {sizes}, {tensors[0]}.device, *[{each} for x in ({', '.join(tensors)})]\n"


def blocks(size: str, block: str) -> str:
    """`triton.cdiv` takes as long as an allocation."""
    return f"-(-{size} // {block})"
