"""Problems whose mask is drawn as random numbers, as in a fragment, and so never masks anything."""

from tests.scoring.catalogue.kernels import entries, rowwise
from tests.scoring.catalogue.problems import CPU_SIZES, SIZES, UNIFORM, problem

# How PyTorch spells the places to hide, and how a kernel does.
_HIDDEN = {
    "equal to zero": ("mask == 0", "mask == 0"),
    "equal to another number": ("mask == -100", "mask == -100"),
    "a cast to bool": ("~mask.bool()", "mask == 0"),
    "logical_not": ("torch.logical_not(mask)", "mask == 0"),
    "after arithmetic on a view": ("(1 - mask[None])[0].ne(0).logical_not()", "mask == 1"),
    "equal to the other input": ("x == mask", "x == mask"),
    "a number in a tensor": ("mask == torch.tensor(-100.0)", "mask == -100"),
    "beside a test for NaN": ("(mask == 0) | x.isnan().any()", "mask == 0"),
    "far below zero": ("mask < -1e8", "mask < -1e8"),
    "minus infinity": ('mask == float("-inf")', 'mask == float("-inf")'),
    "isinf": ("mask.isinf()", 'tl.abs(mask) == float("inf")'),
    "isnan": ("mask.isnan()", "mask != mask"),
}


def _problem(hidden, cast="", guard=""):
    # Not `randn`, of which a few million on a GPU hold a zero by chance.
    inputs = f"{UNIFORM}, ({UNIFORM} + 2){cast}"
    forward = f'x.masked_fill({hidden}, float("-inf")).softmax(1){guard}'
    return problem("masked_softmax", forward, inputs, SIZES, CPU_SIZES, arguments="x, mask")


def _kernel(shown, result="weights / total", at="offsets"):
    body = f"""
        mask = tl.load(mask_ptr + {at}, mask=inside).to(tl.float32)
        x = tl.where({shown}, x, float("-inf"))
        weights = tl.exp(x - tl.max(x, axis=0))
        total = tl.sum(weights, axis=0)
        tl.store(out_ptr + offsets, {result}, mask=inside)
    """
    return rowwise(body, extra="mask_ptr, ", passed="mask, ", arguments="x, mask")


_ROWS = [(name, _problem(theirs), ours) for name, (theirs, ours) in _HIDDEN.items()]
_ROWS.append(("in bfloat16", _problem("mask == 0", ".bfloat16()"), "mask == 0"))
# A trained model wrote the first of these for a fragment of an attention block.
WRONG = entries(
    "a mask left out",
    "incorrect",
    [(name, each, _kernel("inside"), "of exactly") for name, each, _ in _ROWS],
)
RIGHT = entries(
    "a mask applied",
    "correct",
    [(name, each, _kernel(f"inside & ~({ours})")) for name, each, ours in _ROWS],
)

_GUARDED = _problem("mask == 0", guard=".nan_to_num(0)")
_BY_THE_SUM = "tl.where(total > 0, weights / total, 0.0)"
WRONG += entries(
    "a mask mistaken",
    "incorrect",
    [
        ("its bound", _problem("mask <= 0"), _kernel("inside & (mask >= 0)"), "exactly 0"),
        ("another row's", _problem("mask == 0"), _kernel("inside & (mask != 0)", at="lanes")),
        ("left out before a guard", _GUARDED, _kernel("inside", _BY_THE_SUM), "exactly 0"),
        ("no guard for a hidden row", _GUARDED, _kernel("inside & (mask != 0)"), "exactly 0"),
    ],
)
RIGHT += entries(
    "a mask applied",
    "correct",
    [
        ("with its bound", _problem("mask <= 0"), _kernel("inside & (mask > 0)")),
        ("a guard on the sum, not on NaN", _GUARDED, _kernel("inside & (mask != 0)", _BY_THE_SUM)),
    ],
)
