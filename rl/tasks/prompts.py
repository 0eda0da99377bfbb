"""The chat that asks for a kernel."""

import re

from rl.config.tasks import TasksConfig
from rl.forms.cards import CARDS
from rl.problem import Problem
from rl.tasks import level0
from rl.tasks.flat import with_numbers
from rl.tasks.generated.examples import example_for
from rl.tasks.suites.scheduled import sizes_in_words
from rl.tasks.timed_kernels import TimedKernel, timed_kernels
from rl.types import Message, Verdict

SYSTEM_PROMPT = "You write GPU kernels in Triton that are correct and fast."
TEMPLATE = """\
Rewrite this PyTorch module with Triton kernels of your own.

```python
{problem}
```

{rules}

Reply with one Python code block that defines `ModelNew`, with the same constructor arguments, \
parameters and results as `Model`."""

EXAMPLE = """\
An example. This PyTorch module:

```python
{problem}
```

becomes:

```python
{solution}
```

"""

LEVEL0_SYSTEM_PROMPT = f"""\
You write the body of this Triton kernel, in three lines.

```python
{level0.SCAFFOLD[level0.SCAFFOLD.index("@triton.jit") :]}```"""
LEVEL0_TEMPLATE = "Write the kernel body for: y = {problem}"


def kernel_prompt(problem: Problem, settings: TasksConfig) -> list[Message]:
    if problem.suite == level0.SUITE:
        system, template = LEVEL0_SYSTEM_PROMPT, LEVEL0_TEMPLATE
        examples, shown = level0.WORKED_EXAMPLES, level0.expression_of(problem)
    else:
        system, template, examples, shown = (
            SYSTEM_PROMPT,
            TEMPLATE,
            {},
            with_numbers(problem).strip(),
        )
    if settings.system_prompt is not None:
        system = settings.system_prompt
    # First, so that prompts share it and it is computed once. Level 0 has examples of its own.
    wanted = settings.example and not examples
    opening = EXAMPLE.format(**example_for(problem)._asdict()) if wanted else ""
    opening += "" if examples else _earlier(problem, timed_kernels(problem, settings))

    def request(text: str) -> Message:
        # Not str.format: a template may well hold code, with braces of its own.
        slots = {"{problem}": text, "{rules}": rules(problem, settings.card)}
        filled = re.sub(
            r"\{problem\}|\{rules\}", lambda slot: slots[slot[0]], settings.template or template
        )
        return {"role": "user", "content": opening + filled}

    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    for in_pytorch, in_triton in examples.items():
        answer = level0.kernel_body(in_triton)
        messages += [request(in_pytorch), {"role": "assistant", "content": answer}]
    return [*messages, request(shown)]


def revision_request(verdict: Verdict) -> str:
    wish = "Make it better." if verdict.status == "correct" else "Try again."
    return f"{wish}\n\n{verdict.feedback or f'The reply was judged {verdict.status}.'}"


def rules(problem: Problem, card: str | None = None) -> str:
    """What the Scorer will hold a reply to."""
    lines = ["Your kernels do all the arithmetic. PyTorch may allocate, reshape and copy."]
    if problem.library_ops:
        lines.append(f"You may also leave these to PyTorch: {', '.join(problem.library_ops)}.")
    lines.append("Do not change the inputs. Their values may be of any sign and size.")
    if "nn.Parameter" in problem.source or "= nn." in problem.source.replace("torch.", ""):
        lines.append("The weights change between calls, so read them in `forward`.")
    lines.append("Take the sizes from the tensors.")
    if problem.allow_tf32:
        lines.append("Keep the precision of the inputs; fp32 matrix products may use TF32.")
    else:
        lines.append('Keep the precision of the inputs; `tl.dot` needs `input_precision="ieee"`.')
    if problem.mode:
        lines.append(f"The model is called in {problem.mode} mode.")
    if problem.dtype:
        lines.append(f"Floating-point inputs and weights are cast to {problem.dtype}.")
    if problem.scaffold:
        lines.append(f"You may reply with only the missing lines of:\n{problem.scaffold}")
    if card:
        facts = CARDS[card]
        lines.append(
            f"It runs on an {card}, with {facts.multiprocessors} multiprocessors, "
            f"{facts.shared_memory // 1024} KiB of shared memory for a block, and "
            f"{'TMA' if facts.tma else 'no TMA'}."
        )
    if sizes := [shape for shape in problem.shapes if shape]:
        listed = "; ".join(
            ", ".join(f"{key}={value}" for key, value in shape.items()) for shape in sizes
        )
        lines.append(f"It is judged at these sizes: {listed}.")
    if card and (words := sizes_in_words(problem)):
        lines.append(f"{words}.")
    return "\n".join(f"- {line}" for line in lines)


def _earlier(problem: Problem, kernels: list[TimedKernel]) -> str:
    parts = []
    for kernel in kernels:
        asked = "the problem below" if kernel.problem == problem.id else kernel.problem
        # Longer than any in the code, which a model wrote.
        fence = "`" * max(3, 1 + max(map(len, re.findall("`*", kernel.code))))
        parts.append(
            f"For {asked}, this earlier kernel took {kernel.seconds * 1e6:.1f} µs:\n\n"
            f"{fence}python\n{kernel.code.strip()}\n{fence}\n\n"
        )
    return "".join(parts)
