"""Writes a kernel's signature, and the lines of `forward` that launch it."""

from collections.abc import Sequence

from rl.teacher.addresses import Sizes
from rl.teacher.body import Body
from rl.teacher.schedule import Kernel
from rl.teacher.terms import Memory, atoms


class Launcher:
    def __init__(self, inputs: Sequence[Memory]) -> None:
        self._inputs, self._names = inputs, [memory.name for memory in inputs]

    def launch(self, name: str, kernel: Kernel, body: Body, remark: str) -> tuple[str, list[str]]:
        """The parameters, and the lines. `body` has been written."""
        sizes, made = body.sizes, [memory for _, memory in kernel.stores]

        def place(pointer: tuple[str, Memory]) -> tuple[bool, int]:
            return pointer[1] in made, [*self._names, pointer[1].name].index(pointer[1].name)

        pointers = sorted(body.pointers.values(), key=place)
        known = {name: sizes.read(axes) for name, axes in sizes.named.items()}
        if "rows" in known and not body.dot and sizes.read(kernel.space).endswith("numel()"):
            known["rows"] = f"{sizes.read(kernel.space)} // columns"
        values = {name: known[name] for name in known if name in sizes.values}
        values |= {name: value for name, value in sorted(sizes.values.items()) if name not in known}
        known |= {name: name for name in values}
        blocks = body.layout.blocks.format_map(known)
        parameters = [
            *(pointer for pointer, _ in pointers),
            *(name + ": tl.constexpr" * (name in sizes.divisors) for name in values),
            *(f"{each}: tl.constexpr" for each in ("ROWS", "BLOCK") if f"{each}=" in blocks),
        ]
        arguments = [*(self.passed(memory) for _, memory in pointers), *values, blocks]
        return ", ".join(parameters), [
            *(f"{name} = {value}" for name, value in values.items() if name != value),
            *[f"# {remark}"] * bool(remark),
            *(f"{memory.name} = {self._allocation(memory, sizes)}" for memory in made),
            *(line.format_map(known) for line in body.layout.setup),
            f"grid = ({body.layout.grid.format_map(known)})",
            f"{name}[grid]({', '.join(arguments)})",
        ]

    def passed(self, memory: Memory) -> str:
        """This copies only an input that is not laid out as the graph's is."""
        if memory.strided or memory.name not in self._names:
            return memory.name
        return f"{memory.name}{f'.permute{memory.order}' * memory.turned}.contiguous()"

    def shape(self, memory: Memory, sizes: Sizes) -> str:
        first = self._inputs[0]
        dims, theirs = ([atoms(dim) for dim in each.dims] for each in (memory, first))
        if dims and dims in (theirs, theirs[:-1]):
            return f"{first.name}.shape{'[:-1]' * (dims != theirs)}"
        return f"({', '.join(map(sizes.read, dims))}{',' * (len(dims) == 1)})"

    def _allocation(self, memory: Memory, sizes: Sizes) -> str:
        shape, first = self.shape(memory, sizes), self._inputs[0]
        alike = memory.dtype == first.dtype
        dtype = f"dtype={f'{first.name}.dtype' if alike else f'torch.{memory.dtype}'}"
        if memory.turned:
            device = f"device={first.name}.device"
            return f"torch.empty_permuted({shape}, {memory.order}, {dtype}, {device})"
        return f"{first.name}.new_empty({shape}{f', {dtype}' * (not alike)})"
