"""The time that a problem's memory traffic and arithmetic take at the hardware's peak."""

from typing import Literal

import torch

from rl.scoring import operators
from rl.scoring.protocol import Device
from rl.scoring.verifier.survey import Survey

# Dense half-precision operations per multiprocessor and cycle, from NVIDIA's data sheets.
_TENSOR_CORE_RATES = {(7, 0): 1024, (7, 5): 1024, (8, 0): 2048, (9, 0): 4096}
_FLOAT32_RATE = 256
_CAUTION = 0.8


def roofline(survey: Survey, device: Device) -> tuple[float, Literal["bytes", "flops"]]:
    """Every input and weight read once and every output written once, or else the products."""
    traffic = survey.input_bytes + survey.weight_bytes + survey.output_bytes
    profile = survey.terms.profile
    rate = _half_precision_rate(device)
    if profile.product_dtypes & {torch.float32, torch.float64}:
        rate = rate / 2 if survey.terms.tf32 else _FLOAT32_RATE * _cycles(device)
    moving, multiplying = traffic / device.bytes_per_second, profile.flops / rate
    return (multiplying, "flops") if multiplying > moving else (moving, "bytes")


def impossible_seconds(survey: Survey, device: Device) -> float:
    """No kernel is faster than this. It errs low, as a time below it is refused."""
    profile = survey.terms.profile
    # Writes may still be in the L2 cache when a kernel ends; reads all find it cold.
    # Of what is updated in place, such as a cache, most may be neither read nor written.
    in_place = survey.terms.changed or survey.terms.state
    traffic = 0 if in_place else max(survey.output_bytes - device.l2_bytes, 0)
    if not in_place and not any(map(operators.may_skip_input, profile.names)):
        # Half of a symmetric or triangular matrix need not be read.
        traffic += survey.needed_bytes // (2 if profile.product_dtypes else 1)
    seconds = _CAUTION * traffic / device.bytes_per_second
    if profile.calls == 1 and all(map(operators.is_matrix_product, profile.computing)):
        # Two triangular factors leave a sixth of the work; nothing else comes near.
        seconds = max(seconds, profile.flops / 6 / _half_precision_rate(device))
    return seconds


def _half_precision_rate(device: Device) -> float:
    other = 8192 if device.capability[0] in (10, 11) else 1024
    return _TENSOR_CORE_RATES.get(device.capability, other) * _cycles(device)


def _cycles(device: Device) -> float:
    return device.multiprocessors * device.clock_hertz
