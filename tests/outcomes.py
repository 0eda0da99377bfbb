"""What a run has computed, in a form that two runs can be compared by."""

import hashlib
import json


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcome(folder):
    """All but times: the metrics, and digests of the weights, episodes and evaluations."""
    files = [*folder.glob("model/*.safetensors"), *folder.glob("e*.jsonl")]
    assert len(files) >= 2, f"{folder} is not a finished run"
    metrics = [
        {key: value for key, value in line.items() if not key.startswith("time/")}
        for line in read_lines(folder / "metrics.jsonl")
    ]
    digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    return {"metrics": metrics, **digests}
