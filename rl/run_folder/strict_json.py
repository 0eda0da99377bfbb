"""JSON that any parser reads."""

import json
import math
from typing import Any


def strict_json(value: Any) -> str:
    """One line of ASCII."""
    return json.dumps(_strict(value))


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, and a user's verdict may hold anything."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)
