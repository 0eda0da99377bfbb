"""The remembered types are those that Triton itself makes."""

import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st
from triton.runtime import interpreter as builtin

from rl.scoring.candidate.interpreter_types import remembered_types

MAKE_TYPE, MAKE_TENSOR, NUMPY_TYPE = (value for *_, value in remembered_types())
SCALARS = st.sampled_from([tl.int1, tl.int32, tl.uint32, tl.float16, tl.bfloat16, tl.float32])
ELEMENTS = SCALARS | st.builds(tl.pointer_type, SCALARS, const=st.booleans())
SIZES = st.sampled_from([1, 2, 16, tl.constexpr(2)])


@given(ELEMENTS, st.lists(SIZES, min_size=1, max_size=3))
def test_a_remembered_type_and_tensor_equal_new_ones(element, shape):
    block, theirs = object.__new__(tl.block_type), tl.block_type(element, shape)
    MAKE_TYPE(block, element, shape)
    assert vars(block) == vars(theirs)
    for kind in (element, block):
        MAKE_TENSOR(tensor := object.__new__(tl.tensor), handle := object(), kind)
        assert vars(tensor) == vars(tl.tensor(handle, kind))
        assert NUMPY_TYPE(kind) == builtin._get_np_dtype(kind)
