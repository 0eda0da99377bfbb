"""Writes a recipe as a problem file."""

from rl.tasks.generated.recipe import Recipe

_FILE = """\
import torch
import torch.nn.functional as F

{sizes}
dtype = torch.{dtype}


class Model(torch.nn.Module):
{constructor}    def forward(self, {inputs}):
{body}
        return x


def get_inputs():
{tensors}
    return [{inputs}]
{init_inputs}"""

LINEAR_CONSTRUCTOR = """\
    def __init__(self, depth, columns):
        super().__init__()
        self.linear = torch.nn.Linear(depth, columns, dtype=torch.{dtype})

"""
_LINEAR_INIT_INPUTS = """

def get_init_inputs():
    return [depth, columns]
"""


def pytorch_source(recipe: Recipe) -> str:
    rows = "batch, rows" if "batch" in recipe.sizes else "rows"
    shapes = {"full": f"{rows}, columns", "column": "columns", "row": f"{rows}, 1"}
    tensors = {"x": "rows, depth" if recipe.is_matmul else shapes["full"]}
    tensors |= {s.operand: shapes[s.operator.operand] for s in recipe.steps if s.operator.operand}
    return _FILE.format(
        sizes="\n".join(f"{name} = {size}" for name, size in recipe.sizes.items()),
        dtype=recipe.dtype,
        constructor=LINEAR_CONSTRUCTOR.format(dtype=recipe.dtype) if recipe.is_matmul else "",
        inputs=", ".join(recipe.inputs),
        body="\n".join(f"        x = {step.spell(step.operator.pytorch)}" for step in recipe.steps),
        tensors="\n".join(
            f"    {name} = torch.randn({shape}, dtype=dtype)" for name, shape in tensors.items()
        ),
        init_inputs=_LINEAR_INIT_INPUTS if recipe.is_matmul else "",
    )
