"""The Generator's requests, given to vLLM at its defaults: compiled, and in a process of its own.

Arguments: WORKLOAD.json RESULT.json.
"""

import json
import sys
from pathlib import Path

from benchmarks.beside_peers.results import ratio
from benchmarks.beside_peers.turns import Turns
from benchmarks.beside_peers.workload import Workload


def main(file: str, result: str) -> None:
    from transformers import AutoTokenizer
    from vllm import LLM, SamplingParams

    work = Workload.load(file)
    turns = Turns(work.steps)
    tokenizer = AutoTokenizer.from_pretrained(work.model)
    prompts = [
        {
            "prompt_token_ids": tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_dict=False
            )
        }
        for chat in work.chats().values()
        for _ in range(work.samples)
    ]
    engine = LLM(
        work.model,
        skip_tokenizer_init=True,
        logprobs_mode="processed_logprobs",
        **work.cache_arguments,
    )
    count, tokens = work.prompts * work.samples, []
    for first in range(0, len(prompts), count):
        sampling = [
            SamplingParams(
                max_tokens=work.reply_tokens,
                seed=first + place,
                logprobs=0,
                flat_logprobs=True,
                detokenize=False,
            )
            for place in range(count)
        ]
        outputs = engine.generate(prompts[first : first + count], sampling, use_tqdm=False)
        turns.end_step()
        tokens.append(sum(len(each.outputs[0].token_ids) for each in outputs))
        turns.wait()
    seconds = turns.seconds[work.timed]
    measured = {"seconds": seconds, "sampled_tokens_per_second": ratio(tokens[work.timed], seconds)}
    Path(result).write_text(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
