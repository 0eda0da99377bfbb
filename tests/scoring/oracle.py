"""Says whether a mutant changes its kernel's result, without any of the Scorer's code.

Both run in Triton's stock interpreter on the same inputs, at several scales and signs. A mutant
has changed the result if it crashes, or if it differs from the original by more than eight times
the rounding error of the output's type and of the original against float64.
"""

import dataclasses
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

CPU_SECONDS = 120
SAME, CHANGED, UNKNOWN = 10, 11, 12
_DRAWS = [(1, None), (1, None), (1, "signed"), (1, "negative"), (30, "signed"), (0.01, "signed")]


def changes_result(mutants):
    """For each, True or False; None where the stock interpreter cannot run the original."""
    jobs = [[mutant.problem.source, mutant.original, mutant.code] for mutant in mutants]
    environment = os.environ | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
    finished = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps(jobs),
        env=environment | {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [None if code == UNKNOWN else code != SAME for code in json.loads(finished.stdout)]


def _compare(folder, sources):
    import torch

    def load(name, source):
        Path(folder, f"{name}.py").write_text(source)
        specification = importlib.util.spec_from_file_location(name, Path(folder, f"{name}.py"))
        module = sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        return module

    def flat(result):
        return [each.double() for each in (result if isinstance(result, tuple) else [result])]

    def vary(value, scale, signs):
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        if signs == "negative":
            return -value.abs()
        return value * scale * (torch.randint_like(value, 2) * 2 - 1 if signs else 1)

    def widened(value):
        return value.double() if torch.is_tensor(value) and value.is_floating_point() else value

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # Makes torch.empty return NaN, so that an element that is never written differs.
    torch.use_deterministic_algorithms(True)
    problem, original, mutant = map(load, ("problem", "original", "mutant"), sources)
    arguments = getattr(problem, "get_init_inputs", list)()
    reference = problem.Model(*arguments)
    for parameter in reference.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.1)
    models = [module.ModelNew(*arguments) for module in (original, mutant)]
    for model in models:
        model.load_state_dict(reference.state_dict())
    reference.double()
    for scale, signs in _DRAWS:
        inputs = [vary(value, scale, signs) for value in problem.get_inputs()]
        try:
            truths, result = flat(reference(*map(widened, inputs))), models[0](*inputs)
        except Exception:
            return UNKNOWN
        if not all(each.isfinite().all() for each in truths + flat(result)):
            continue
        try:
            others = flat(models[1](*inputs))
        except Exception:
            return CHANGED
        dtypes = [each.dtype for each in (result if isinstance(result, tuple) else [result])]
        for truth, own, other, dtype in zip(truths, flat(result), others, dtypes, strict=True):
            size = truth.abs() + truth.abs().mean() + 1e-30
            rounding = torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
            noise = max(rounding, float(((own - truth).abs() / size).max()))
            if not ((other - own).abs() <= 8 * noise * size).all():
                return CHANGED
    return SAME


def _main():
    import triton.runtime.interpreter as interpreter

    # Triton 3.6 asks NumPy for int() of a one-element array, which NumPy 2.4 no longer gives.
    patch_tensor = interpreter._patch_lang_tensor

    def patch_for_new_numpy(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_for_new_numpy
    # Once, for every child.
    importlib.import_module("torch._inductor.config")
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    jobs = json.load(sys.stdin)
    codes, running = [UNKNOWN] * len(jobs), {}

    def collect():
        pid, status = os.wait()
        codes[running.pop(pid)] = os.waitstatus_to_exitcode(status)

    with tempfile.TemporaryDirectory() as root:
        for index, sources in enumerate(jobs):
            if len(running) >= len(os.sched_getaffinity(0)):
                collect()
            if (pid := os.fork()) == 0:
                code = UNKNOWN
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
                    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                    code = _compare(tempfile.mkdtemp(dir=root), sources)
                finally:
                    os._exit(code)
            running[pid] = index
        while running:
            collect()
    print(json.dumps(codes))


if __name__ == "__main__":
    _main()
