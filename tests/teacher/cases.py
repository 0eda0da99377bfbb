"""PyTorch expressions that between them use each entry of the table and each layout."""

import torch
import torch.nn.functional as F

from rl.graphs.flatten import flatten
from tests.blocks import Calling

aten = torch.ops.aten


def graph_of(expression, tensors):
    """The expression's tensors are x, y, z, u and v."""
    function = function_of(expression, len(tensors))
    return flatten(Calling(function), [meta(each) for each in tensors])


def function_of(expression, count):
    names = {"torch": torch, "F": F, "aten": aten}
    return eval(f"lambda {', '.join('xyzuv'[:count])}: ({expression})", names)


def meta(x):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def drawn(shapes, device="cpu"):
    """From "2x3 4x5x6x7c 3b": c is channels-last, t transposed, s every other element, e repeated,
    p positive, h float16, g bfloat16, b boolean and i a class. "-" has no dimensions."""
    tensors = []
    for word in shapes.split():
        marks = word.lstrip("0123456789x-")
        shape = [int(size) for size in word.removesuffix(marks).split("x") if size != "-"]
        x = torch.randn(shape, device=device) * 2
        x = x.abs() + 0.5 if "p" in marks else x > 0 if "b" in marks else x
        x = torch.randint(3, shape, device=device) if "i" in marks else x
        x = x.half() if "h" in marks else x.bfloat16() if "g" in marks else x
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if "c" in marks else x
        x = x.mT.contiguous().mT if "t" in marks else x
        x = x.repeat_interleave(2, -1)[..., ::2] if "s" in marks else x
        tensors.append(x[:1].expand(shape) if "e" in marks else x)
    return tensors


def each_of(form, words):
    return ", ".join(map(form.format, words.split()))


BY_OPERATOR = [
    (each_of("x.{}()", "abs exp exp2 sin cos erf sigmoid floor ceil"), "7"),
    (each_of("x.{}()", "tanh expm1 atan sinh cosh neg sign sgn relu"), "9"),
    (each_of("x.{}()", "log log2 sqrt rsqrt log1p reciprocal"), "7p"),
    (
        each_of("x ** {}", "1 2 3 0.5 -0.5 -1 -2 1.7 4 y") + ", 2 ** x",
        "7p 7",
    ),
    (each_of("F.{}(x * 3)", "hardsigmoid hardswish silu mish relu6"), "40"),
    (each_of("F.{}(x * 9)", "elu selu gelu softplus logsigmoid"), "40"),
    ("F.gelu(x, approximate='tanh'), F.elu(x, 0.3), F.celu(x, 2.0), F.softplus(x, 2, 3)", "40"),
    ("F.leaky_relu(x, 0.2), F.threshold(x, 0.5, -2), F.hardtanh(x), F.softsign(x)", "40"),
    ("x.add(y, alpha=2), x.sub(y, alpha=-3), 1 - x, x / y, x.maximum(y), x.minimum(y)", "9 9"),
    ("x.clamp(min=-1), x.clamp(max=y), x.clamp(-1, 1), x.lerp(y, 0.2), x.addcmul(x, y)", "9 9"),
    ("x > y, x >= 0, x < y, x <= 1, x == y, x != y, (x > 0).float() * y", "9 9"),
    ("z.logical_and(x > 0), z.logical_or(y > 0), z.logical_not(), x * z", "9 9 9b"),
    ("torch.where(z, x, y), torch.where(z, x, 0.0), x.masked_fill(z, -torch.inf)", "3x9 9 3x9b"),
    ("x.clone() + 1, x.detach() * 2, x.half(), x.T.contiguous(), x.min(torch.tensor(0.5))", "3x5"),
    ("F.prelu(x, y), torch.full_like(x, 2.0) * x", "2x3x5 3"),
    (
        "aten.threshold_backward(x, y, 0), aten.leaky_relu_backward(x, y, 0.1, False), "
        "aten.hardtanh_backward(x, y, -1, 1), aten.hardsigmoid_backward(x, y), "
        "aten.hardswish_backward(x, y), aten.sigmoid_backward(x, y), aten.tanh_backward(x, y), "
        "aten.silu_backward(x, y), aten.softplus_backward(x, y, 2, 3), aten.mish_backward(x, y), "
        "aten.gelu_backward(x, y), aten.gelu_backward(x, y, approximate='tanh'), "
        "aten.elu_backward(x, 0.5, 2, 3, False, y), aten.elu_backward(x, 0.5, 2, 3, True, y)",
        "60 60",
    ),
    (
        "aten._softmax_backward_data(x, y, 1, x.dtype), "
        "aten._log_softmax_backward_data(x, y, 1, x.dtype), "
        "aten.mse_loss_backward(z, x, y, 1), aten.mse_loss_backward(x, x, y, 0)",
        "2x5x3 2x5x3 -",
    ),
    ("x.sum(1), x.mean((0, 2), True), x.amax(0), x.amin(2), x.max(1)[0], x.min()", "3x5x4"),
    ("x.argmax(1), x.floor().argmin(2, True), x.argmax()", "3x5x9"),
    ("x.var(1), x.std(2, correction=0), *torch.var_mean(x, 0, correction=1)", "3x5x4"),
    (
        "x.logsumexp(1), x.norm(dim=1), x.norm(1, 2), torch.linalg.vector_norm(x, torch.inf)",
        "3x5x4",
    ),
    ("x.cumsum(1), x.cumprod(2), x.flip(1).cumsum(1).flip(1), x.flip(0, 2)", "3x5x4"),
    ("x.softmax(0), x.log_softmax(1), x.sum(1, True).softmax(1), x.sum(1, True).amax(1)", "3x5"),
    (
        "F.layer_norm(x, (5, 4), y, z), F.rms_norm(x, (5, 4), y), F.layer_norm(x, (4,))",
        "3x5x4 5x4 5x4",
    ),
    ("F.group_norm(x, 2, y, z), F.instance_norm(x, weight=y, bias=z)", "2x6x3x5c 6 6"),
    ("F.group_norm(x, 3, y), F.group_norm(x, 1)", "4x12 12"),
    ("F.batch_norm(x, y, z, u, v), F.batch_norm(x, None, None, u, v, True)", "3x4x5 4 4p 4 4"),
    ("F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool3d(x, 1)", "2x3x4x5"),
    (
        "F.mse_loss(x, y), F.l1_loss(x, y, reduction='sum'), F.huber_loss(x, y, 'none', 2.0)",
        "5x7 5x7",
    ),
    ("F.smooth_l1_loss(x, y, beta=0.5), F.kl_div(x, y, reduction='batchmean')", "5x7 5x7p"),
    ("F.binary_cross_entropy_with_logits(x, y.sigmoid(), z)", "5x7 5x7 7p"),
    ("F.cross_entropy(x, y, ignore_index=1), F.nll_loss(x, y, reduction='none')", "9x3 9i"),
    ("F.cross_entropy(x, y, reduction='sum')", "2x3x5 2x5i"),
    (
        "F.max_pool1d(x, 3, 2, 1, 2), F.avg_pool1d(x, 4, 3, 1), F.adaptive_avg_pool1d(x, 1)",
        "2x3x17",
    ),
    ("F.max_pool2d(x.tanh(), 2) + y, F.avg_pool2d(x, (3, 2), 2, 1, True, False)", "2x3x7x9c 3x1x1"),
    (
        "F.max_pool3d(F.max_pool3d(x.softmax(1), 2), 2), F.avg_pool3d(x, 2, ceil_mode=True)",
        "1x3x4x5x9",
    ),
    ("F.max_pool2d(x, 3, 1, 1) + x, F.avg_pool2d(x, 5, divisor_override=3)", "2x2x5x5"),
    ("aten.avg_pool2d_backward(y, x, [3], [2], [1], False, True, None)", "2x2x7x6 2x2x4x3"),
    ("aten.avg_pool3d_backward(y, x, [2], [], [0], False, True, None)", "1x2x4x5x4 1x2x2x2x2"),
    ("F.linear(x, y, z).relu() + x, F.linear(x, y).softmax(-1)", "2x35x40 40x40 40"),
    ("torch.addmm(z, x, y), x.tanh() @ y, x @ x.T", "70x33 33x5 5"),
    ("x @ y, x @ z, u @ y", "2x3x5x4 3x4x6t 4 4"),
    ("F.linear(F.linear(x, y).relu(), z)", "5x7g 9x7g 4x9g"),
    ("F.conv1d(x, y, z, 2, 1, 2)", "2x3x17 4x3x3 4"),
    ("F.conv2d(x, y, z, padding=1).relu() + x", "2x4x5x6c 4x4x3x3c 4"),
    ("F.conv2d(x, y, None, (2, 1), groups=2), F.conv2d(x, z, groups=4)", "2x4x7x6 6x2x3x2 4x1x3x3"),
    ("F.conv3d(x, y).amin(2)", "1x2x4x5x6 3x2x2x1x3"),
    ("F.conv_transpose1d(x, y, z, 3, 2, 1, 1, 2)", "2x3x7 3x4x3 4"),
    ("F.conv_transpose2d(x, y, None, (2, 1), (1, 0), groups=2)", "2x4x3x5 4x3x3x2"),
    ("F.conv_transpose3d(x, y, stride=2)", "1x2x2x3x2c 2x3x2x2x3"),
    ("x.view(2, 3, 2, 5).mean(2).flatten(1) * y, (x * 2).permute(2, 0, 1) + 1", "2x6x5 15"),
    ("(x * y).sum(0), x.sum(0), x.sum(1, True).expand(3, 5) / z", "3x5e 3x5s -"),
    ("x * y + torch.cat((-x[..., 4:], x[..., :4]), -1) * z", "2x3x5x8t 5x8 5x8"),
    ("torch.cat((x.relu(), y, z), 1).softmax(1), x.exp()[:, -4::2] + 1", "2x5x3 2x1x3 2x4x3"),
    (
        "(x > 0) & ~z, (x > 1) | z, x.isnan(), x.xlogy(y), x / (x > 0).sum(), z.sum(1)",
        "3x5 5p 3x5b",
    ),
    ("x + torch.ones_like(x), torch.zeros_like(y), y.repeat(3, 2).sum(1)", "3x5 5"),
    ("*aten._prelu_kernel_backward(x, y, z), x.max(1)[1]", "3x5 3x5 5"),
    ("torch.zeros_like(x).scatter(1, x.max(1, True)[1], y)", "3x5x2 3x1x2"),
    ("aten.slice_backward(x, [3, 9], 1, 2, 8, 2) + y", "3x3 9"),
    ("aten.max_pool2d_with_indices(x.floor(), [3], [2], [1])", "2x2x7x6c"),
    (
        "aten.max_pool3d_with_indices_backward(y, x, [2], [1], [0], [1], False, "
        "aten.max_pool3d_with_indices(x, [2], [1])[1]) + x",
        "1x2x3x4x5 1x2x2x3x4",
    ),
    (
        "aten.nll_loss_backward(z, x, y, None, 1, 2, aten.nll_loss_forward(x, y, None, 1, 2)[1]), "
        "aten.nll_loss_backward(u, x, y, None, 0, 2, z)",
        "9x3 9i - 9",
    ),
    ("x.triu(), x.exp().tril(-1).sum(1), x.triu(2).flip(1), z.tril(), y.triu()", "2x4x4 1x5 3x5b"),
    ("x.exp().narrow(1, 1, 3) * 2, x.exp()[:, -2] + 1, x.sin()[:, :-2] + 1", "2x5x3"),
    ("torch.mul(*x.exp().chunk(2, 1)), x.sin().split([1, 2, 3], 1)[2] + 1", "2x6x3"),
    ("x.cos().split(4, 1)[1] * 2, F.pad(x.exp(), (1, 0, 0, 2)) + 1", "2x6x3"),
    ("x.exp().gather(1, y) * 2, x.index_select(1, z), F.embedding(y, x).sum(2)", "3x5 3x4i 6i"),
    ("F.silu(x) * y + z", "3x300s 3x300h 300g"),
]

# The graph is taken at the first sizes, which choose the layout, and is also run at the second.
BY_LAYOUT = [
    ("x.relu() * y", "64x3x200x200c 64x3x200x200c", "2x3x20x21c 2x3x20x21c"),
    ("x * y + z", "64x16x200x200 16x1x1 64x1x200x200", "2x3x47x45 3x1x1 2x1x47x45"),
    ("x.exp().view(2, 2, -1, 5).transpose(1, 2).flatten(1, 2) * 2", "2x96x5", "2x6x5"),
    ("x * y", "64x16x200x200c 16x1x1", "2x3x17x15c 3x1x1"),
    ("x.softmax(-1) * y", "256x9000 9000", "3x301 301"),
    ("x.softmax(1) * y", "64x16x200x200 16x1x1", "2x5x13x11 5x1x1"),
    ("x.log_softmax(1), x.argmin(1)", "128x4096x4095", "2x150x37"),
    ("x.softmax(-1), x.cumsum(-1)", "4096x393216", "2x9001"),
    ("x.cumsum(0), (x * 0.01 + 1).cumprod(0)", "32768x32768", "150x37"),
    (
        "F.layer_norm(x + 1000, x.shape[1:], y, z)",
        "16x64x256x256 64x256x256 64x256x256",
        "2x3x70x81 3x70x81 3x70x81",
    ),
    ("F.group_norm(x, 2, y, z).tanh()", "512x16x128x128c 16 16", "2x6x31x47c 6 6"),
    ("F.batch_norm(x, None, None, y, z, True).relu()", "64x16x200x200c 16 16", "3x5x13x17c 5 5"),
    ("F.batch_norm(x, None, None, y, z, True)", "64x16x200x200 16 16", "3x2x61x67 2 2"),
    ("F.mse_loss(x, y), x.logsumexp((0, 1))", "32768x32768 32768x32768", "131x133 131x133"),
    ("F.cross_entropy(x, y)", "32768x50000 32768i", "5x4500 5i"),
]
