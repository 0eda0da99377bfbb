import numpy as np
import torch
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from rl.scoring.candidate.interpreter_maths import add_bfloat16

FLOATS = st.floats(width=32, allow_nan=False)


@given(FLOATS, FLOATS)
def test_bfloat16_arithmetic_rounds_as_pytorchs_does(left, right):
    builder = InterpreterBuilder()
    add_bfloat16(builder)
    one, other = (
        builder.create_fp_trunc(TensorHandle(np.float32([value]), tl.float32), tl.bfloat16)
        for value in (left, right)
    )
    with np.errstate(all="ignore"):
        product = builder.create_fp_ext(builder.create_fmul(one, other), tl.float32)
    expected = torch.tensor([left]).bfloat16() * torch.tensor([right]).bfloat16()
    np.testing.assert_array_equal(product.data, expected.float().numpy())
