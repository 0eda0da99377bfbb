"""One spelling for each operator, however the module called it."""

from typing import Any

from rl.graphs.graph import DEVICE, Code, Node, Value

_SAME = {
    **{"mm": "matmul", "bmm": "matmul", "mv": "matmul", "multiply": "mul", "subtract": "sub"},
    **{"divide": "div", "true_divide": "div", "negative": "neg", "absolute": "abs"},
    **{"clip": "clamp", "concat": "cat", "concatenate": "cat", "special_expit": "sigmoid"},
    **{"_softmax": "softmax", "_log_softmax": "log_softmax", "special_erf": "erf"},
}
_RESHAPES = {"view", "_unsafe_view", "view_as", "reshape", "reshape_as", "flatten", "unflatten"}
_RESHAPES |= {"squeeze", "unsqueeze"}
_REDUCTIONS = {"sum", "mean", "amax", "amin", "logsumexp", "var", "std", "linalg_vector_norm"}
_UNSAID = ("cudnn_enable", "cudnn_enabled", "half_to_float")


def canonical(op: str, args: dict[str, Any], outputs: tuple[Value, ...]) -> Node | Value:
    """The node to write, or the value that it only hands on."""
    op = _SAME.get(op, op)
    args = {name: each for name, each in args.items() if name not in _UNSAID}
    first: Any = next(iter(args.values()), None)
    result = outputs[0] if outputs else None
    source = first[0] if op == "cat" else first
    if op == "scalar_tensor" and result:
        dtype = Code(f"torch.{result.dtype}")
        op, args = "full", {"size": (), "fill_value": first, "dtype": dtype, "device": DEVICE}
    if result is None or not isinstance(source, Value):
        return Node(op, args, outputs)
    rank = len(source.shape)
    for name in ("dim", "dim0", "dim1") if rank else ():
        if isinstance(dim := args.get(name), int):
            args[name] = dim % rank
        elif isinstance(dim, tuple) and op in _REDUCTIONS:
            args[name] = tuple(sorted(each % rank for each in dim))
    alike = repr(result.shape) == repr(source.shape) and result.dtype == source.dtype
    if op in ("alias", "lift_fresh_copy", "lift_fresh") or (
        "dropout" in op and not (args["train"] and args["p"])
    ):
        return source
    if op == "as_strided" and result.numel == source.numel and not args["storage_offset"]:
        plain = all(x.dense and list(x.order) == sorted(x.order) for x in (source, result))
        op = "reshape" if plain else op
    if op in _RESHAPES and result.dtype == source.dtype:
        op, args = "reshape", {"self": source, "shape": result.shape}
    elif op in ("expand", "expand_as", "broadcast_to"):
        op, args = "expand", {"self": source, "size": result.shape, "implicit": False}
    elif op in ("t", "numpy_T", "mT", "transpose", "permute"):
        dims = [each % rank for each in args.get("dims", range(rank))]
        if op in ("mT", "transpose") and rank:
            one, other = args.get("dim0", -2), args.get("dim1", -1)
            dims[one], dims[other] = dims[other], dims[one]
        elif op != "permute":
            dims.reverse()
        op, args = "permute", {"self": source, "dims": tuple(dims)}
    elif op in ("to", "type_as", "_to_copy") and not args.get("copy"):
        op, args = "to", {"self": source, "dtype": Code(f"torch.{result.dtype}")}
    elif op == "matmul":
        args = dict(zip(("self", "other"), args.values(), strict=True))
    elif op == "rsub":
        op, args = "sub", {**args, "self": args["other"], "other": source}
    elif op == "square":
        op, args = "pow", {"self": source, "exponent": 2}
    elif op == "relu6":
        op, args = "hardtanh", {"self": source, "min_val": 0.0, "max_val": 6.0}
    elif op in ("clamp_min", "clamp_max"):
        op, args = "clamp", {"self": source, "min": args.get("min"), "max": args.get("max")}
    elif op in ("min", "max") and "other" in args:
        op += "imum"
    elif op in ("softmax", "log_softmax"):
        args.setdefault("dtype", None)
    elif op in _REDUCTIONS:
        args |= {"dim": args.get("dim") or tuple(range(rank)), "keepdim": bool(args.get("keepdim"))}
        if op in ("var", "std") and args.get("correction") is None:
            args["correction"] = int(args.pop("unbiased", True))
    if alike and op in ("reshape", "expand", "to", "slice"):
        return source
    return Node(op, args, outputs)
