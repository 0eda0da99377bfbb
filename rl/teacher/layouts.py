"""The ways in which a kernel's programs cover its tensors, one template each."""

from typing import NamedTuple

# The most that one block holds.
LONGEST_ROW = 16384
_SHORT_ROW = 256
_RESERVED = """row rows column columns offsets mask size start k depth batch batches part parts grid
kernel matmul a_ptr b_ptr a_mask b_mask BLOCK ROWS self torch triton tl libdevice range
float min max"""
RESERVED = frozenset(_RESERVED.split())


class Layout(NamedTuple):
    """{rows}, {columns} and the like stand for sizes: arguments in the kernel, and their values
    in the grid."""

    start: str
    grid: str
    blocks: str
    setup: tuple[str, ...] = ()
    """Lines of the launcher, ahead of the grid."""
    loop: str = ""
    """Opens a pass over the columns, where one block does not hold them."""
    row_mask: str = ""
    column_mask: str = "mask"
    along: str = "axis=0"
    """Of a block, towards the columns."""
    shape: str = "BLOCK,"


_PROGRAM = "tl.program_id(0).to(tl.int64)"

FLAT = Layout(
    start=f"offsets = {_PROGRAM} * BLOCK + tl.arange(0, BLOCK)\nmask = offsets < {{size}}",
    grid="triton.cdiv({size}, 1024),",
    blocks="BLOCK=1024",
    row_mask="mask",
)

BY_WINDOW = FLAT._replace(
    grid="triton.cdiv({size}, 512),", blocks="BLOCK=512", loop="for k in range({depth}):"
)

BY_ROW = Layout(
    start=f"row = {_PROGRAM}\ncolumn = tl.arange(0, BLOCK)\nmask = column < {{columns}}",
    grid="{rows},",
    blocks="BLOCK=triton.next_power_of_2({columns})",
)

BY_STRIP = Layout(
    start=f"""\
row = {_PROGRAM}
column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
mask = column < {{columns}}""",
    grid="{rows}, triton.cdiv({columns}, 2048)",
    blocks="BLOCK=min(triton.next_power_of_2({columns}), 2048)",
)

# Where one tensor lies together along the rows and another along the columns.
BY_SQUARE = Layout(
    start=f"""\
row = {_PROGRAM} // tl.cdiv({{columns}}, BLOCK) * ROWS + tl.arange(0, ROWS)[:, None]
column = tl.program_id(0) % tl.cdiv({{columns}}, BLOCK) * BLOCK + tl.arange(0, BLOCK)[None, :]
mask = (row < {{rows}}) & (column < {{columns}})""",
    grid="triton.cdiv({rows}, 64) * triton.cdiv({columns}, 64),",
    blocks="ROWS=64, BLOCK=64, num_warps=8",
    row_mask="row < {rows}",
    column_mask="column < {columns}",
)

BY_LONG_ROW = Layout(
    start=f"row = {_PROGRAM}",
    grid="{rows},",
    blocks="BLOCK=min(triton.next_power_of_2({columns}), 4096), num_warps=8",
    loop="""\
for start in range(0, {columns}, BLOCK):
    column = start + tl.arange(0, BLOCK)
    mask = column < {columns}""",
)

# The loads are inside `tl.dot`: after a line that only loads x, a small model leaves the loop.
BY_PRODUCT = Layout(
    start=f"""\
row = {_PROGRAM} * BLOCK + tl.arange(0, BLOCK)[:, None]
column = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
mask = (row < {{rows}}) & (column < {{columns}})""",
    grid="triton.cdiv({rows}, 64), triton.cdiv({columns}, 64)",
    blocks="BLOCK=64",
    loop="for start in range(0, {depth}, 32):\n    k = start + tl.arange(0, 32)",
    row_mask="row < {rows}",
    column_mask="column < {columns}",
    shape="BLOCK, BLOCK",
)
_FITTED = ("BLOCK = triton.next_power_of_2({columns})", "ROWS = max(2048 // BLOCK, 16)")


def by_tile(innermost: bool, looped: bool) -> Layout:
    """Several rows at once. Whatever lies together in memory is the tile's last dimension."""
    down, across = ("[:, None]", "[None, :]") if innermost else ("[None, :]", "[:, None]")
    row = f"row = {_PROGRAM} * ROWS + tl.arange(0, ROWS){down}"
    column = f"tl.arange(0, BLOCK){across}"
    mask = "mask = (row < {rows}) & (column < {columns})"
    loop = f"for start in range(0, {{columns}}, BLOCK):\n    column = start + {column}\n    {mask}"
    return Layout(
        start=row if looped else f"{row}\ncolumn = {column}\n{mask}",
        grid=f"triton.cdiv({{rows}}, {32 if looped else 'ROWS'}),",
        blocks="ROWS=32, BLOCK=64" if looped else "ROWS=ROWS, BLOCK=BLOCK",
        setup=() if looped else _FITTED,
        loop=loop * looped,
        row_mask="row < {rows}",
        column_mask="column < {columns}",
        along=f"axis={int(innermost)}, keep_dims=True",
        shape="ROWS, BLOCK" if innermost else "BLOCK, ROWS",
    )


def quicker(layout: Layout, folds: int, turned: bool) -> Layout:
    """`turned` says that some tensor lies together along the rows."""
    if "ROWS" not in layout.blocks:
        return layout
    if layout.loop:  # More than one total of that size would not fit into registers.
        return layout._replace(blocks="ROWS=32, BLOCK=256, num_warps=8") if folds == 1 else layout
    # Triton would lay the whole tile out as it does a bias of one row, and fold across warps.
    return layout._replace(column_mask="mask") if folds and not turned else layout


def in_parts(layout: Layout, wide: bool) -> Layout:
    """Each of a row's programs takes its turn at the blocks of a looped layout."""
    turns = "range(part * BLOCK, {columns}, {parts} * BLOCK)"
    return layout._replace(
        start=f"{layout.start}\npart = tl.program_id(1){'.to(tl.int64)' * wide}",
        grid=f"{layout.grid} {{parts}}",
        loop=layout.loop.replace("range(0, {columns}, BLOCK)", turns),
    )


def batched(layout: Layout) -> Layout:
    start = f"{layout.start}\nbatch = tl.program_id(2).to(tl.int64)"
    return layout._replace(start=start, grid=f"{layout.grid}, {{batches}}")


def for_rows(rows: int, columns: int, innermost: bool, folds: bool, split: bool) -> Layout:
    """`innermost` says that a row's elements lie together in memory."""
    if rows > 1 and (not innermost or columns <= _SHORT_ROW):
        layout = by_tile(innermost, looped=split or columns > _SHORT_ROW)
    elif columns <= (LONGEST_ROW if folds else 4096) and not split:
        layout = BY_ROW._replace(blocks=BY_ROW.blocks + ", num_warps=16" * (columns > 4096))
    else:
        layout = BY_LONG_ROW if folds else BY_STRIP
    return in_parts(layout, wide=columns >= 2**30) if split else layout
