"""A task that a tiny random model learns in a few steps, and plug-ins that misbehave."""

from dataclasses import dataclass

from rl.errors import ScorerFault
from rl.types import Verdict


@dataclass
class WriteLetters:
    id: str
    level: int = 0

    def prompt(self):
        return [{"role": "user", "content": self.id}]

    def score(self, reply):
        letters = sum(symbol.isascii() and symbol.isalpha() for symbol in reply.text)
        share = letters / max(len(reply.text), 1)
        feedback = f"{letters} letters <|end|>"
        return Verdict(
            "correct" if share > 0.9 else "incorrect", share, feedback, parts={"letters": share}
        )


def tasks(config):
    prefix = "unseen " if config.tasks.sources == ("unseen ",) else ""
    return [WriteLetters(prefix + name) for name in ("one", "two", "three")]


def unpicklable_tasks(config):
    class Local(WriteLetters):
        pass

    return [Local(task.id) for task in tasks(config)]


def constant_reward(task, reply, verdict):
    return 0.0


def flat_for_two(task, reply, verdict):
    return 0.0 if task.id == "two" else verdict.reward


def raising_reward(task, reply, verdict):
    raise ZeroDivisionError("the reward divided by nothing")


def faulty_for_two(task, reply, verdict):
    if task.id == "two":
        raise ScorerFault("the judge fell over")
    return verdict.reward


def toy_settings(model, output_dir, **sections):
    """The tables of a config for this task. `sections` are merged into them."""
    tables = {
        "run": {
            "output_dir": str(output_dir),
            "steps": 3,
            "prompts_per_step": 2,
            "samples_per_prompt": 8,
            "device": "cpu",
        },
        "model": {"name": str(model)},
        "tasks": {"factory": "tests.toy_task:tasks"},
        "generator": {"max_new_tokens": 12, "temperature": 0.8},
        "trainer": {"learning_rate": 1e-2},
    }
    return {name: tables.get(name, {}) | sections.get(name, {}) for name in tables | sections}
