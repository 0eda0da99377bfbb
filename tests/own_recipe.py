"""Losses and advantages as a user would write them, and with a user's mistakes."""

import torch

from rl.loss.policy_loss import PolicyLoss


class Reinforce(PolicyLoss):
    def advantages(self, rewards):
        return rewards - rewards.mean()

    def denominators(self, lengths):
        return lengths.sum().expand_as(lengths)

    def gain(self, tokens):
        gain = tokens.advantages * tokens.logprobs
        return gain, torch.zeros_like(gain, dtype=torch.bool)


def by_outcome(episodes):
    mean = sum(each.reward for each in episodes) / len(episodes)
    return [[each.reward - mean] * len(each.turns) for each in episodes]


class Detached(Reinforce):
    def gain(self, tokens):
        return tokens.advantages * tokens.old_logprobs, tokens.advantages > 9


class OfTheMicrobatch(Reinforce):
    def gain(self, tokens):
        gain, clipped = super().gain(tokens)
        return gain / len(gain), clipped


class OneDenominator(Reinforce):
    def denominators(self, lengths):
        return lengths.sum()


class Unguarded(Reinforce):
    def advantages(self, rewards):
        return (rewards - rewards.mean()) / rewards.std()


def not_a_class(settings, max_new_tokens):
    return None
