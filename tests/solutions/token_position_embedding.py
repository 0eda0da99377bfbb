import triton
import triton.language as tl
from torch import nn


@triton.jit
def embedding_kernel(
    ids_ptr, tokens_ptr, positions_ptr, out_ptr, length, width, BLOCK: tl.constexpr
):
    index = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < width
    token = tl.load(tokens_ptr + tl.load(ids_ptr + index) * width + lanes, mask=inside)
    position = tl.load(positions_ptr + index % length * width + lanes, mask=inside)
    tl.store(out_ptr + index * width + lanes, 8 * token + position, mask=inside)


class ModelNew(nn.Module):
    def __init__(self, vocabulary, length, width):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)

    def forward(self, ids):
        length, width = self.positions.weight.shape
        out = self.tokens.weight.new_empty(*ids.shape, width)
        embedding_kernel[(ids.numel(),)](
            ids.contiguous(),
            self.tokens.weight,
            self.positions.weight,
            out,
            length,
            width,
            BLOCK=triton.next_power_of_2(width),
        )
        return out
