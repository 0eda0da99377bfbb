"""Random checkpoints made by transformers, with a tokenizer of single bytes. No download."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rl.config.schema import from_tables
from rl.models.architecture import read_architecture
from rl.models.setup import ModelSetup
from rl.types import Batch

VOCABULARY, STOP = 262, 257
CHAT_TEMPLATE = (
    "{% for message in messages %}<|turn|>{{ message.role[0] }}{{ message.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>a{% endif %}"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "original_max_position_embeddings": 512,
}
VARIANTS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"tie_word_embeddings": False, "rope_parameters": LLAMA3_ROPE}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2_yarn": ("qwen2", {"tie_word_embeddings": False, "rope_parameters": YARN_ROPE}),
    "qwen3": ("qwen3", {"tie_word_embeddings": False, "head_dim": 16}),
    "qwen3_tied": ("qwen3", {"tie_word_embeddings": True, "head_dim": 16}),
}
_WINDOWS = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 5, **_WINDOWS}
# Those that the Trainer runs as transformers defines them. Windows and caps are small, to matter.
GENERAL_VARIANTS = {
    "gemma2": ("gemma2", {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0, **_GEMMA}),
    "gemma3": ("gemma3_text", _GEMMA),
    "mistral": ("mistral", {"sliding_window": 7}),
    "phi3": ("phi3", {"resid_pdrop": 0.5}),
    "phi": ("phi", {}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}),
    "granite": ("granite", {"logits_scaling": 0.5, "embedding_multiplier": 2.0}),
    "qwen3_biased": ("qwen3", {"attention_bias": True, "use_sliding_window": True, **_WINDOWS}),
    "qwen3_moe": (
        "qwen3_moe",
        {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
}


def write_tiny_model(folder, variant, spread=0.1, **changes):
    family, settings = (VARIANTS | GENERAL_VARIANTS)[variant]
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 54,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "bos_token_id": None,
        "pad_token_id": None,
        "eos_token_id": STOP,
    }
    if variant in GENERAL_VARIANTS:
        sizes["intermediate_size"] = 56
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **sizes | settings | changes)
    model = AutoModelForCausalLM.from_config(config)
    # Biases start at 0 and norms at 1, which would hide a mistake in either.
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, spread)
    model.save_pretrained(
        folder, max_shard_size="40KB" if not config.tie_word_embeddings and not changes else "5GB"
    )
    write_tokenizer(folder)
    return folder


def write_lopsided_mixture(folder, **changes):
    """Qwen3-MoE with 6 experts. Its first layer uses all, and its last only the first two."""
    sizes = {"num_experts": 6, "num_hidden_layers": 3, "mlp_only_layers": [1]}
    write_tiny_model(folder, "qwen3_moe", norm_topk_prob=True, **sizes | changes)
    model = load_plain(folder)
    first, _, last = model.model.layers
    # One feature is the same for every token, and only the last router heeds it.
    model.model.embed_tokens.weight.data[:, 0] = 0.5 * model.config.hidden_size**0.5
    first.mlp.gate.weight.data[:, 0] = first.self_attn.v_proj.weight.data[:, 0] = 0
    last.mlp.gate.weight.data[:, 0] = torch.tensor([1.0, 1, -2, -2, -2, -2])
    model.save_pretrained(folder)
    return folder


def write_tokenizer(folder, size=0):
    """Encodes each byte as a token. Up to `size`, further ids decode as words: vLLM's decoder is
    fifty times slower on ids that it does not know."""
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|turn|>", "<|end|>"]
    if size:  # Qwen's tokenizer class would add its padding token beyond the model's vocabulary.
        symbols += ["<|endoftext|>", *(f"w{index}" for index in range(len(symbols) + 1, size))]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|turn|>", "<|end|>"])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(folder)


def setup_of(folder, device="cpu", context_length=256):
    return ModelSetup(read_architecture(folder), device, context_length, (STOP,))


def config_of(**sections):
    return from_tables(sections)


def batch_of(pairs, advantages=None):
    """From (prompt, reply) pairs of tokens. The sampler's logprobs are left at 0."""
    tokens = torch.tensor([token for prompt, reply in pairs for token in prompt + reply]).long()
    mask = [flag for prompt, reply in pairs for flag in [False] * len(prompt) + [True] * len(reply)]
    lengths = torch.tensor([len(prompt + reply) for prompt, reply in pairs], dtype=torch.long)
    return Batch(
        tokens=tokens,
        sequence_ids=torch.repeat_interleave(lengths),
        loss_mask=torch.tensor(mask, dtype=torch.bool),
        sampler_logprobs=torch.zeros(len(tokens)),
        advantages=torch.linspace(-1, 2, len(pairs)) if advantages is None else advantages,
    )


def random_pairs(groups=3, samples=3, seed=0, vocabulary=VOCABULARY, scale=1):
    """Prompts with a common start, and replies of uneven length, two of them identical."""
    generator = torch.Generator().manual_seed(seed)

    def tokens(shortest, longest):
        length = int(torch.randint(shortest * scale, longest * scale, (), generator=generator))
        return torch.randint(vocabulary, (length,), generator=generator).tolist()

    start = tokens(5, 10)
    prompts = [start + tokens(1, 30) for _ in range(groups)]
    pairs = [(prompt, tokens(1, 20)) for prompt in prompts for _ in range(samples)]
    return [*pairs, pairs[0]]


def plain_logprobs(model, pairs, temperature):
    """What a transformers model says, one sequence at a time, laid out as in a Batch."""
    pieces = []
    for prompt, reply in pairs:
        tokens = torch.tensor(prompt + reply, device=model.device)
        logits = model(tokens[None]).logits[0, len(prompt) - 1 : -1].float()
        chosen = (logits / temperature).log_softmax(-1).gather(1, tokens[len(prompt) :, None])
        pieces += [chosen.new_zeros(len(prompt)), chosen[:, 0]]
    return torch.cat(pieces)


def load_plain(folder):
    # Only its eager attention caps scores.
    capped = getattr(AutoConfig.from_pretrained(folder), "attn_logit_softcapping", None)
    attention = "eager" if capped else None
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation=attention
    )
