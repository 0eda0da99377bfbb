"""What transformers says of a reply that several versions of the weights have written."""

import torch


def token_versions(completion):
    starts = {0: completion.policy_version} | dict(completion.version_changes)
    return [starts[max(s for s in starts if s <= at)] for at in range(len(completion.tokens))]


@torch.no_grad()
def logprobs_by_version(models, prompt, completion, temperature):
    """Each token by its own version's model, on transformers' own cache of all before it."""
    cache, unread, logprobs = None, prompt, []
    for token, version in zip(completion.tokens, token_versions(completion), strict=True):
        output = models[version](torch.tensor([unread]), past_key_values=cache, use_cache=True)
        logprobs.append((output.logits[0, -1] / temperature).log_softmax(-1)[token])
        cache, unread = output.past_key_values, [token]
    return torch.stack(logprobs)
