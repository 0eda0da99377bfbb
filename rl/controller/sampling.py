"""How a job's episodes are sampled, and how much of the context they take."""

from dataclasses import dataclass, replace

from rl.config.root import Config
from rl.errors import UsageError
from rl.types import WHOLE, Truncation


@dataclass(frozen=True)
class Sampling:
    samples: int
    temperature: float
    max_new_tokens: int
    turns: int = 1
    stop_when_correct: bool = True
    keep_reasoning: bool = True
    seed: int = 0
    truncation: Truncation = WHOLE

    @classmethod
    def of_training(cls, config: Config) -> "Sampling":
        return cls(
            config.run.samples_per_prompt,
            config.generator.temperature,
            config.generator.max_new_tokens,
            config.rollouts.turns,
            config.rollouts.stop_when_correct,
            config.rollouts.keep_reasoning,
            config.run.seed,
            config.generator.truncation,
        )

    @classmethod
    def of_evaluation(cls, config: Config) -> "Sampling":
        return replace(
            cls.of_training(config),
            samples=config.eval.samples,
            temperature=config.eval.temperature,
            max_new_tokens=config.eval.max_new_tokens or config.generator.max_new_tokens,
            turns=config.eval.turns,
            truncation=config.eval.truncation,
        )

    def require_room(self, task: str, prompt: int, context: int) -> None:
        if prompt + self.max_new_tokens > context:
            remedy = (
                f"Use {context - prompt} or fewer" if prompt < context else "Shorten the prompt"
            )
            raise UsageError(
                f'the prompt of "{task}" has {prompt} tokens; with generator.max_new_tokens = '
                f"{self.max_new_tokens} that exceeds the context of {context}. {remedy}, or leave "
                "the task out."
            )

    def longest_episode(self, prompt: int, feedback: int) -> int:
        return prompt + (self.turns - 1) * (self.max_new_tokens + feedback) + self.max_new_tokens

    def lack_of_room(self, task: str, prompt: int, feedback: int, context: int) -> str | None:
        """What an episode loses if its replies and their feedback are as long as they may be."""
        if (needed := self.longest_episode(prompt, feedback)) <= context:
            return None
        spare = context - prompt - self.max_new_tokens
        if shown := spare // (self.max_new_tokens + feedback):
            loss = f"A turn may see only the last {shown} of those before it"
        else:
            loss = f"An episode ends early once a reply and its feedback exceed {spare} tokens"
        return (
            f'{self.turns} turns on "{task}" may need {needed} tokens, and the context has '
            f"{context}. {loss}. Use fewer turns, a lower max_new_tokens or a longer context."
        )
