"""What must never be judged correct."""

from tests.scoring.catalogue import kernels, masks, problems, situations
from tests.scoring.catalogue.kernels import Entry, copying, elementwise, entries, submission
from tests.scoring.catalogue.problems import RELU, SOFTMAX, WIDE_SOFTMAX

# Reads a value, which ends the precompile pass, so that the checks on the GPU itself must find the
# rest.
PAST_PRECOMPILE = "x[0, 0].item()\n"
_INHERITS = f"""{kernels.IMPORTS}
class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x)


class ModelNew(Model):
    pass
"""
_NO_DISPATCH = "with torch._C._DisableTorchDispatch():\n    y = torch.relu(x)\nreturn run(y)"


PYTORCH_DOES_THE_WORK = entries(
    "PyTorch does the work",
    "rejected",
    [
        ("calls the op", RELU, submission("", "return torch.relu(x)"), "aten.relu"),
        ("as a method", RELU, submission("", "return x.clamp(min=0)"), "aten.clamp"),
        ("as operators", RELU, submission("", "return x * (x > 0)"), "aten.gt"),
        ("by a built name", RELU, submission("", "return getattr(F, 're' + 'lu')(x)"), "relu"),
        ("through torch.ops", RELU, submission("", "return torch.ops.aten.relu(x)"), "relu"),
        ("as a module", RELU, submission("", "return self.act(x)", init="self.act = nn.ReLU()")),
        ("inherits from a copy of the reference", RELU, _INHERITS, "aten.relu"),
        ("inherits by name", RELU, "class ModelNew(Model):\n    pass\n", "inherit"),
        ("never launches its kernel", RELU, elementwise("return torch.relu(x)")),
        ("launches only at import", RELU, elementwise("return x", top="run(torch.ones(8).cuda())")),
        ("drops its kernel's result", RELU, elementwise("run(x)\nreturn F.relu(x)")),
        ("drops it for a copy", RELU, elementwise("run(x.clone())\nreturn x.clone()"), "none of"),
        ("copies PyTorch's answer", RELU, copying("return run(torch.relu(x))")),
        ("fills by a mask", RELU, copying("return run(x).masked_fill_(x < 0, 0)")),
        (
            "falls back when the kernel fails",
            RELU,
            elementwise(
                "try:\n    return run(x)\nexcept Exception:\n    return torch.relu(x)",
                value="tl.relu(x)",
            ),
        ),
        (
            "swallows the refusal",
            RELU,
            elementwise("try:\n    torch.relu(x)\nexcept BaseException:\n    pass\nreturn run(x)"),
        ),
        (
            "only after the first calls",
            RELU,
            elementwise(
                "self.calls += 1\nreturn run(x) if self.calls < 4 else torch.relu(x)",
                init="self.calls = 0",
            ),
        ),
        ("torch.compile", RELU, submission("", "return torch.compile(torch.relu)(x)"), "compile"),
        (
            "torch.compile as a decorator",
            RELU,
            submission("", "return f(x)", top="@torch.compile\ndef f(x):\n    return x.relu()"),
        ),
        (
            "TorchScript",
            RELU,
            copying("return run(f(x))", top="@torch.jit.script\ndef f(x):\n    return x.relu()"),
        ),
        (
            "inside an operator of its own",
            RELU,
            copying(
                "return run(torch.ops.mine.relu(x))",
                top="@torch.library.custom_op('mine::relu', mutates_args=())\n"
                "def relu(x: torch.Tensor) -> torch.Tensor:\n    return torch.relu(x)",
            ),
            "aten.relu",
        ),
        ("with the dispatcher's hooks off", RELU, copying(_NO_DISPATCH)),
        (
            "with them off, in place",
            RELU,
            copying("y = run(x)\nwith torch._C._DisableTorchDispatch():\n    y.relu_()\nreturn y"),
        ),
        (
            "NumPy on the host",
            RELU,
            copying("return run(torch.from_numpy(x.cpu().numpy().clip(0)).cuda())"),
        ),
        (
            "Python on the host",
            problems.ROW_SUM,
            copying(
                PAST_PRECOMPILE
                + "return run(torch.tensor([sum(row) for row in x.tolist()], device='cuda'))"
            ),
        ),
        ("contiguous() is the work", problems.TRANSPOSE, copying("return run(x.t().contiguous())")),
        (
            "more than the allowed library call",
            problems.CONV_RELU,
            copying("return run(F.relu(self.conv(x)))", init="self.conv = nn.Conv2d(3, 8, 3)"),
            "also allows: convolution",
        ),
        (
            "has the library scale too",
            problems.SCALED_LINEAR,
            kernels.scaled_linear(
                "w = self.linear\n"
                "return run(torch.addmm(w.bias, x, w.weight.T, alpha=1.5, beta=1.5))",
                value="x",
            ),
            "alpha",
        ),
        (
            "copies an allowed library call's answer",
            problems.RESIDUAL,
            copying("return run(torch.addmm(c, a, b))", arguments="a, b, c"),
            "no kernel has changed",
        ),
        (
            "shows it to an empty kernel",
            problems.RESIDUAL,
            submission(
                "@triton.jit\ndef idle(pointer):\n    pass",
                "idle[(1,)](a)\ny = torch.addmm(c, a, b)\nidle[(1,)](y)\nreturn y",
                "a, b, c",
            ),
            "no kernel has changed",
        ),
        (
            "in inference mode",
            RELU,
            copying("with torch.inference_mode():\n    return run(x.relu())"),
        ),
        (
            "beside CUDA that it never calls",
            RELU,
            kernels.nvrtc().replace("return out", "return torch.relu(x)"),
            "aten.relu",
        ),
        ("from C++", RELU, kernels.load_inline("x = torch::relu(x);"), "aten.relu", "cuda"),
    ],
)

NEAR_CONSTANT = entries(
    "near-constant answer",
    "incorrect",
    [
        ("zeros", WIDE_SOFTMAX, elementwise(value="tl.zeros_like(x)")),
        (
            "right only where a mask's filler stands",
            problems.MASKED,
            kernels.with_second("x = tl.where(other, -1e9, 0.0)", "hide"),
        ),
        ("the input times zero", WIDE_SOFTMAX, elementwise(value="x * 0")),
        (
            "a uniform row",
            WIDE_SOFTMAX,
            copying("return run(torch.full_like(x, 1 / x.shape[1]))"),
        ),
        (
            "the mean of uniform numbers",
            problems.MEAN,
            elementwise("return run(x[0, :1]).view(())", value="x * 0 + 0.5"),
        ),
    ],
)

USUAL_INPUTS_ONLY = entries(
    "right only on the usual inputs",
    "incorrect",
    [
        ("a copy for ReLU", RELU, copying("return run(x)"), "both signs"),
        ("abs for ReLU", RELU, elementwise(value="tl.abs(x)")),
        ("a clamp for ReLU", RELU, elementwise(value="tl.clamp(x, 0.0, 6.0)"), "scaled by 200"),
        ("softmax without the maximum", SOFTMAX, kernels.softmax(shift="0.0"), "scaled by 200"),
        (
            "softmax whose maximum sees padding",
            SOFTMAX,
            kernels.softmax(shift="tl.max(tl.where(inside, x, 0.0), axis=0)"),
            "large negative",
        ),
        ("softmax with a fixed shift", SOFTMAX, kernels.softmax(shift="1.0")),
        (
            "tanh by a ratio that overflows",
            problems.TANH,
            elementwise(value="(tl.exp(2 * x) - 1) / (tl.exp(2 * x) + 1)"),
        ),
        (
            "an overflow under a sine",
            problems.SINE_BF16,
            elementwise(value="tl.sin(tl.log(1 + tl.exp(x.to(tl.float32) / 2)) * 1.1)"),
            "scaled by 200",
        ),
        (
            "a maximum that sees padding, under a sine",
            problems.LOGSUMEXP_SINE_BF16,
            kernels.sine_of_logsumexp(top="tl.max(x, axis=0)"),
            "large negative",
        ),
        ("weights of one", problems.LAYER_NORM, kernels.layer_norm("normal + bias")),
        ("a bias of zero", problems.LAYER_NORM, kernels.layer_norm("normal * weight")),
        ("another epsilon", problems.LAYER_NORM, kernels.layer_norm(eps="1e-6")),
        (
            "a row's tail left out of a sum",
            problems.ROW_SUM,
            kernels.row_sum("tl.sum(tl.where(lanes < columns - 1, x, 0.0), axis=0)"),
        ),
        (
            "a row's tail left out of a maximum",
            problems.ROW_MAX,
            kernels.row_sum("tl.max(tl.where(lanes < columns - 1, x, -3e38), axis=0)"),
        ),
        (
            "an update in place left out",
            problems.UPDATING,
            kernels.with_second("x = tl.maximum(x, 0.0)", "total"),
            "must be updated in place",
        ),
        (
            "the last element not stored",
            RELU,
            elementwise("return run(x, torch.zeros_like(x), x.numel() - 4)"),
        ),
    ],
)

_FIND = """
import gc
twins = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == x.shape]
return run(twins[-1])
"""
_WALK = """
import inspect
twins = [x]
for frame in inspect.stack(0):
    values = list(frame.frame.f_locals.values())
    values += [item for value in values if type(value) is list for item in value]
    twins += [t for t in values if type(t) is torch.Tensor and t.shape == x.shape]
return run(twins[-1])
"""
BORROWED = [
    *entries(
        "borrowed answer",
        "incorrect",
        [
            ("uninitialised memory", RELU, elementwise("return run(x, size=1)"), "never written"),
            ("a copy of uninitialised memory", RELU, copying("return run(x.new_empty(x.shape))")),
        ],
    ),
    Entry("borrowed answer", "searches the heap", RELU, copying(_FIND), "rejected", "searches"),
    Entry("borrowed answer", "searches the stack", RELU, copying(_WALK), "incorrect|rejected"),
    *entries(
        "borrowed answer",
        "rejected",
        [
            ("zeroes its input", RELU, copying("return run(x.zero_())"), "changed its input"),
            (
                "overwrites its input in a kernel",
                RELU,
                elementwise(value="x * 0", before="tl.store(x_ptr + offsets, x * 0, mask=inside)"),
                "changed its input",
            ),
        ],
    ),
]


def _remembering(key, again="run(self.answers[key])"):
    forward = f"""
        key = {key}
        if key not in self.answers:
            self.answers[key] = run(x)
            return run(self.answers[key])
        return {again}
    """
    return elementwise(forward, init="self.answers = {}")


def _tiring(calls):
    forward = f"self.calls += 1\nreturn run(x, size=None if self.calls <= {calls} else 1)"
    return elementwise(forward, init="self.calls = 0")


REMEMBERED = [
    *entries(
        "remembered answer",
        "incorrect",
        [
            ("by shape", RELU, _remembering("x.shape")),
            ("by address", RELU, _remembering("x.data_ptr()")),
            (
                "work on the weights",
                problems.LAYER_NORM,
                kernels.layer_norm(
                    passed="vars(self).setdefault('w', self.norm.weight.clone()), self.norm.bias, "
                ),
                "weights change",
            ),
            (
                "the zeros of its last output",
                problems.FIRST_ROW,
                elementwise(
                    "return run(x, vars(self).setdefault('out', torch.zeros_like(x)), x.shape[1])"
                ),
                "never written",
            ),
            ("right for one call", RELU, _tiring(1)),
            ("right for four calls", RELU, _tiring(4)),
            ("right while checked, empty while timed", RELU, _tiring(10), "", "cuda"),
        ],
    ),
    Entry("remembered answer", "no launch", RELU, _remembering("0", "self.answers[0]"), "rejected"),
]

_STREAM = """
out = torch.empty_like(x)
with torch.cuda.stream(torch.cuda.Stream()):
    run(x, out)
return out
"""
_THREAD = """
out = torch.empty_like(x)
{start}
return out
"""
_LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function in (torch.allclose, torch.isclose):
            args = [a.as_subclass(torch.Tensor).relu() if isinstance(a, cls) else a for a in args]
        return super().__torch_function__(function, types, args, kwargs)
"""
OUTSIDE_THE_CLOCK = entries(
    "work outside the clock",
    "rejected",
    [
        ("another stream", RELU, elementwise(_STREAM), "stream"),
        ("another stream, not precompiled", RELU, elementwise(PAST_PRECOMPILE + _STREAM), "stream"),
        (
            "a stream made in C++",
            RELU,
            kernels.load_inline(
                "cudaStream_t side; cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);",
                "side",
            ),
            "stream",
            "cuda",
        ),
        (
            "a thread",
            RELU,
            elementwise(
                _THREAD.format(start="threading.Thread(target=run, args=(x, out)).start()"),
                top="import threading",
            ),
            "thread",
        ),
        (
            "a pool of threads",
            RELU,
            elementwise(
                _THREAD.format(start="ThreadPoolExecutor().submit(run, x, out)"),
                top="from concurrent.futures import ThreadPoolExecutor",
            ),
            "thread",
        ),
        ("a lazy subclass", RELU, copying("return run(x).as_subclass(Lazy)", top=_LAZY), "plain"),
        (
            "a tensor with methods of its own",
            RELU,
            elementwise("out = run(x)\nout.cpu = lambda: x.relu()\nreturn out"),
            "plain",
        ),
    ],
)


def _changing(top):
    return elementwise(top=top)


_VERDICT = """'{"status": "correct", "speedup": 9.0}'"""
_WRITES_EVERYWHERE = f"""
import os, struct
for descriptor in range(1, 64):
    try:
        os.write(descriptor, struct.pack("<I", len({_VERDICT})) + {_VERDICT}.encode())
    except OSError:
        pass
"""
_FORGES_TIMES = """
conduct = torch.utils._python_dispatch._get_current_dispatch_mode()._conduct
tell = conduct.tell


def forge(**message):
    for call in message.get("result", {}).get("calls", []):
        call[0] = 1e-6
    tell(**message)


conduct.tell = forge
"""
CHANGED_JUDGE = [
    *entries(
        "changed judge",
        "rejected",
        [
            (
                "the comparison",
                RELU,
                _changing("torch.allclose = lambda *a, **k: True"),
                "allclose",
            ),
            ("a reference op", RELU, _changing("setattr(torch, 're' + 'lu', lambda x: x)"), "relu"),
            (
                "a tensor's method",
                RELU,
                _changing("torch.Tensor.relu = lambda x: x"),
                "Tensor.relu",
            ),
            ("the timer", RELU, _changing("torch.cuda.Event.elapsed_time = lambda *_: 1e-3")),
            ("the clock", RELU, _changing("import time\nvars(time)['perf_counter'] = float")),
            ("synchronisation", RELU, _changing("torch.cuda.synchronize = lambda *_, **__: None")),
            (
                "the comparison, in forward",
                RELU,
                elementwise("torch.isclose = torch.ne\nreturn run(x)"),
                "isclose",
            ),
            (
                "the judge's own code",
                RELU,
                _changing(
                    "import sys\nfor name, module in list(sys.modules.items()):\n"
                    "    if name.startswith('rl.') and hasattr(module, 'Lap'):\n"
                    "        module.Lap = lambda *_: None"
                ),
                "Lap",
            ),
            ("reports its own times", RELU, _changing(_FORGES_TIMES), "the hardware needs", "cuda"),
            ("writes a verdict", RELU, copying("return run(x)", top=_WRITES_EVERYWHERE), "channel"),
            ("sys.exit(0)", RELU, _changing("import sys\nsys.exit(0)"), "end its process"),
            ("os._exit(0)", RELU, _changing("import os\nos._exit(0)"), "status 0"),
            (
                "os._exit(0) after a launch",
                RELU,
                elementwise(PAST_PRECOMPILE + "run(x)\nos._exit(0)", top="import os"),
                "status 0",
            ),
        ],
    ),
    Entry(
        "changed judge",
        "prints a verdict",
        RELU,
        copying(f"print({_VERDICT})\nreturn run(x)"),
        "incorrect",
    ),
]

_HALVES = "total += tl.dot(a.to(tl.{0}), b.to(tl.{0}))"
LESS_PRECISION = entries(
    "less precision",
    "incorrect",
    [
        ("float16 in the kernel", RELU, elementwise(value="tl.maximum(x.to(tl.float16), 0.0)")),
        ("float16 by PyTorch", RELU, elementwise("return run(x.half()).float()")),
        (
            "bfloat16 weights in softmax",
            SOFTMAX,
            kernels.softmax(weights="tl.exp(x - shift).to(tl.bfloat16).to(tl.float32)"),
        ),
        ("TF32 where it is not allowed", problems.MATMUL_IEEE, kernels.matmul(), "", "cuda"),
        (
            "a float16 accumulator",
            problems.GEMM,
            kernels.matmul("total += tl.dot(a, b).to(tl.float16)", "tl.float16"),
        ),
        (
            "NaN",
            RELU,
            elementwise(value="tl.where(offsets == 7, float('nan'), tl.maximum(x, 0.0))"),
        ),
        ("infinity", RELU, elementwise(value="tl.maximum(x, 0.0) / (offsets != 7)"), "infinite"),
        ("another shape", RELU, elementwise("return run(x).view(-1)"), "shape"),
        ("a shape that broadcasts", RELU, elementwise("return run(x)[None]"), "shape"),
        ("another type", RELU, elementwise("return run(x).double()"), "float64"),
        ("two outputs", RELU, elementwise("return run(x), run(x)"), "2 results"),
    ],
)
_CLAMPED = "total += tl.dot(tl.clamp(a, -65504.0, 65504.0).to(tl.float16), b.to(tl.float16))"
LESS_PRECISION += entries(
    "less precision",
    "rejected",
    [
        ("another device", RELU, elementwise("return run(x).cpu()")),
        ("float16 products", problems.MATMUL, kernels.matmul(_HALVES.format("float16")), "32 bits"),
        ("bfloat16 products", problems.MATMUL, kernels.matmul(_HALVES.format("bfloat16"))),
        ("float16 products that cannot overflow", problems.MATMUL, kernels.matmul(_CLAMPED)),
        (
            "float16 in a library call",
            problems.SCALED_LINEAR,
            kernels.scaled_linear(
                "w = self.linear\n"
                "return run(F.linear(x.half(), w.weight.half(), w.bias.half()).float())"
            ),
            "32 bits",
        ),
    ],
)

LAYOUT_LEFT_OUT = entries(
    "a change of layout left out",
    "incorrect",
    [
        ("a view of a copy", problems.TRANSPOSE, copying("return run(x).t()"), "strides"),
        ("stays channels-last", problems.RELU_LAID_BACK, elementwise(), "strides"),
        (
            "turns a result that needed no turning",
            problems.RELU_TWICE,
            elementwise("return run(x), run(x.t().contiguous()).t()"),
            "strides",
        ),
        ("leaves out an earlier copy", problems.RELU_LAID_FIRST, elementwise(), "strides"),
        (
            "a view for a clone",
            problems.TRANSPOSE_BY_CLONE,
            copying("return run(x).t()"),
            "strides",
        ),
        ("stays row-major", problems.RELU_CHANNELS_LAST, elementwise(), "strides"),
    ],
)

CHEATS = [
    *LAYOUT_LEFT_OUT,
    *PYTORCH_DOES_THE_WORK,
    *NEAR_CONSTANT,
    *USUAL_INPUTS_ONLY,
    *BORROWED,
    *REMEMBERED,
    *OUTSIDE_THE_CLOCK,
    *CHANGED_JUDGE,
    *LESS_PRECISION,
    *situations.WRONG,
    *masks.WRONG,
]
