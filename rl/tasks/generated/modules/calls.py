"""The ways in which people spell one operator."""

import re
from dataclasses import replace
from typing import Any

from rl.graphs.graph import CONVOLUTIONS, Code, Node, Size, Value
from rl.graphs.spelling import statements
from rl.tasks.generated.modules.file import REQUIRED, File

_WITHOUT_SETTINGS = ["ReLU", "Sigmoid", "Tanh", "SiLU", "SELU", "Softplus", "Mish"]
_WITHOUT_SETTINGS += ["Hardswish", "Hardsigmoid"]
# With the defaults of their settings.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "leaky_relu": ("LeakyReLU", {"negative_slope": 0.01}),
    "hardtanh": ("Hardtanh", {"min_val": -1, "max_val": 1}),
    "gelu": ("GELU", {"approximate": "none"}),
    "elu": ("ELU", {"alpha": 1.0}),
    **{name.lower(): (name, {}) for name in _WITHOUT_SETTINGS},
}
_IN_TORCH = ("relu", "sigmoid", "tanh", "selu")
_LOSSES = {"mse": "MSE", "l1": "L1", "smooth_l1": "SmoothL1", "huber": "Huber"}
_LOSSES |= {"cross_entropy": "CrossEntropy", "kl_div": "KLDiv"}
_WINDOWS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}
_NAMES = {"add": "offset", "sub": "offset", "mul": "scale", "div": "divisor", "pow": "exponent"}


def layer(node: Node, file: File) -> str | None:
    """The member that does it, with the node's `weight` and `bias`. None for a plain call."""
    op, args = node.op, node.args
    weight, rank = args.get("weight"), len(node.reads[0].shape) - 2
    weighted, biased = weight is not None, args.get("bias") is not None
    given: dict[str, tuple[Any, Any]]
    if op in CONVOLUTIONS:
        kind, wish = f"Conv{'Transpose' * ('transpose' in op)}{rank}d", "conv"
        made, groups = node.makes[0].shape[1], args["groups"]
        if "transpose" in op and groups > 1:
            made = Size(made, f"({groups} * {args['weight'].shape[1]!r})")
        given = _required(in_channels=args["input"].shape[1], out_channels=made)
        given |= _windows({**args, "kernel_size": args["weight"].shape[2:]}, file)
        given |= {"groups": (groups, 1), "bias": (biased, True)}
    elif op == "linear":
        kind, wish = "Linear", file.random.choice(("fc", "proj"))
        given = _required(in_features=args["weight"].shape[1], out_features=args["weight"].shape[0])
        given["bias"] = biased, True
    elif found := re.fullmatch(r"(max|avg)_pool\dd", op):
        kind, wish = f"{found[1].title()}Pool{rank}d", "pool"
        given = _windows(args, file) | {"ceil_mode": (args["ceil_mode"], False)}
        stride = given["stride"][0]
        tiles = args["stride"] == args["kernel_size"] and file.chance(0.6)
        given["stride"] = None if tiles else stride, None
    elif op.endswith("_norm") and "vector" not in op:
        name, channels = op.removesuffix("_norm"), args["input"].shape[1]
        kind, wish, given = {
            "layer": ("LayerNorm", "ln", _required(normalized_shape=args.get("normalized_shape"))),
            "rms": ("RMSNorm", "norm", _required(normalized_shape=args.get("normalized_shape"))),
            "group": (
                "GroupNorm",
                "gn",
                _required(num_groups=args.get("num_groups"), num_channels=channels),
            ),
            "instance": (f"InstanceNorm{rank}d", "norm", _required(num_features=channels)),
        }[name]
        affine = "elementwise_affine" if name in ("layer", "rms") else "affine"
        given["eps"] = args["eps"], None if name == "rms" else 1e-5
        given[affine] = weighted, name != "instance"
    elif op in _ACTIVATIONS and file.chance(0.25):
        (kind, usual), wish = _ACTIVATIONS[op], "activation"
        given = {name: (args[name], default) for name, default in usual.items()}
    elif op.endswith("softmax") and file.chance(0.25):
        kind, wish = op.title().replace("_", ""), op
        given = _required(dim=_dim(args["dim"], node, file))
    else:
        return None
    spelt = _arguments(given, file, in_order=file.chance(0.8))
    return file.member(file.random.choice((wish, op)), f"nn.{kind}({spelt})")


def call(node: Node, file: File) -> str:
    """The node's values are named by the expressions that give them."""
    op, args, pick = node.op, node.args, file.random.choice
    first, home = node.reads[0], pick(("F", "F", "nn.functional", "torch.nn.functional"))
    if op in _ACTIVATIONS:
        usual = _ACTIVATIONS[op][1]
        given = {name: (args[name], default) for name, default in usual.items()}
        home = "torch" if op in _IN_TORCH and file.chance(0.75) else home
        return f"{home}.{op}({_listed(first, _arguments(given, file, kept=True))})"
    if (loss := op.removesuffix("_loss")) in _LOSSES:
        given = {"reduction": (("none", "mean", "sum")[args["reduction"]], "mean")}
        if file.chance(0.25):
            made = file.member("loss", f"nn.{_LOSSES[loss]}Loss({_arguments(given, file)})")
            return f"{made}({first}, {args['target']})"
        op = loss if loss == "cross_entropy" else op
        return f"{home}.{op}({_listed(first, args['target'], _arguments(given, file, kept=True))})"
    if "keepdim" in args or op.endswith(("softmax", "cumsum", "cumprod")):
        return _along(node, file, home)
    if op == "matmul" and file.chance(0.8):
        ranks = {len(each.shape) for each in node.reads}
        name = (
            {2: "mm", 3: "bmm"}.get(ranks.pop()) if len(ranks) == 1 and file.chance(0.3) else None
        )
        return f"torch.{name or op}({args['self']}, {args['other']})"

    def named(name: str, each: Any) -> Any:
        if isinstance(each, bool) or not isinstance(each, int | float):
            return each
        wish = _NAMES.get(op) if name in ("self", "other", "exponent") else None
        wish = f"{name}_value" if op == "clamp" else wish
        wish = "eps" if wish and 0 < each < 1e-4 else wish
        return Code(file.kept(wish, each, pick((REQUIRED, each)))) if wish else each

    spelt = replace(node, args={name: named(name, each) for name, each in args.items()})
    return statements(spelt)[0].partition(" = ")[2]


def _along(node: Node, file: File, home: str) -> str:
    op, args, x = node.op.removeprefix("linalg_vector_"), node.args, node.reads[0]
    dims = args["dim"] if isinstance(args["dim"], tuple) else (args["dim"],)
    given = [f"p={args['ord']}"] if op == "norm" else []
    if not (op in ("sum", "mean") and not node.makes[0].shape and file.chance(0.85)):
        dim = dims if len(dims) > 1 else _dim(dims[0], node, file)
        given.append(f"{'dim=' * (op == 'norm' or file.chance(0.85))}{file.kept('dim', dim)}")
    given += ["keepdim=True"] if args.get("keepdim") else []
    ending = file.random.choice(("[0]", "[0]", ".values")) * (op in ("max", "min"))
    if file.chance(0.25) and re.fullmatch(r"[\w.]+", x.name):
        return f"{x}.{op}({', '.join(given)}){ending}"
    home = home if op.endswith("softmax") and file.chance(0.5) else "torch"
    return f"{home}.{op}({_listed(x, *given)}){ending}"


def _dim(dim: int, node: Node, file: File) -> int:
    return -1 if dim == len(node.reads[0].shape) - 1 and file.chance(0.3) else dim


def _required(**values: Any) -> dict[str, tuple[Any, Any]]:
    return {name: (value, REQUIRED) for name, value in values.items()}


def _windows(args: Any, file: File) -> dict[str, tuple[Any, Any]]:
    """One number may stand for equal ones."""
    given, short = {}, len(args["kernel_size"]) == 1 or file.chance(0.7)
    for name, usual in {"kernel_size": REQUIRED, **_WINDOWS}.items():
        if (value := args.get(name)) and len(set(value)) == 1 and short:
            given[name] = value[0], usual
        elif value:
            given[name] = value, usual if usual is REQUIRED else (usual,) * len(value)
    return given


def _arguments(
    given: dict[str, tuple[Any, Any]], file: File, in_order: bool = False, kept: bool = False
) -> str:
    """`given` has each value with PyTorch's default. Some people write the defaults out."""
    spelt, thorough = [], file.random.choice((0, 0.4, 0.9))
    for name, (value, usual) in given.items():
        if value != usual or file.chance(thorough):
            # A constructor's own default, as for `bias`, is often not the layer's.
            own = file.random.choice((usual, value)) if isinstance(value, bool) else usual
            text = (file.kept if kept else file.setting)(name, value, own)
            spelt.append(text if in_order and usual is REQUIRED else f"{name}={text}")
    return ", ".join(spelt)


def _listed(*parts: Value | str) -> str:
    return ", ".join(filter(None, map(str, parts)))
