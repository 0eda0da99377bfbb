"""Chat templates with the habits of public ones, for the byte tokenizer of tiny_models.py."""

from transformers import AutoTokenizer

from tests.tiny_models import CHAT_TEMPLATE, write_tokenizer

PLAIN = CHAT_TEMPLATE
OPENS_REASONING = PLAIN.replace("<|turn|>a{%", "<|turn|>a<think>\n{%")
BEGINS_REASONING = OPENS_REASONING.replace("<think>\n", "<think>\nOkay, ")
# As DeepSeek-R1's: no message keeps its reasoning, not even the last.
CUTS_ALL_REASONING = OPENS_REASONING.replace("content }}", "content.split('</think>')[-1] }}")
# As Qwen3's: a field or tags, shown in the last message only; tools; a switch.
FULL = (
    "{% if tools %}<|turn|>T{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages if m.role in ('system', 'developer', 'user', 'assistant', 'tool') %}"
    "{% set text = m.content if m.content is string else '' %}"
    "{% set inline = text.rpartition('</think>')[0].split('<think>')[-1] %}"
    "<|turn|>{{ m.role }}{{ ' ' + m.name if m.name }}\n"
    "{% if m.role == 'assistant' and loop.last %}"
    "<think>\n{{ (m.reasoning_content or inline) | trim }}\n</think>\n\n{% endif %}"
    "{{ text.split('</think>')[-1] | trim }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function.name }}"
    "{% for key, value in call.function.arguments.items() %} {{ key }}={{ value }}{% endfor %}"
    "</call>{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
# Knows reasoning only as a field, and shows it in every turn.
FIELD_ONLY = (
    "{% for m in messages %}<|turn|>{{ m.role[0] }}{% if m.role == 'assistant' %}"
    "<think>{{ m.thinking }}</think>{% endif %}{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a<think>{% endif %}"
)
# As Mistral's: the system prompt goes with the user's message, if that is the last one.
MOVES_SYSTEM = (
    "{% for m in messages[1:] %}<|turn|>{{ m.role[0] }}"
    "{{ messages[0].content if loop.last and m.role == 'user' }}{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a{% endif %}"
)
READS_PARTS = PLAIN.replace(
    "{{ message.content }}",
    "{{ message.content if message.content is string else message.content"
    " | map(attribute='text') | join('|') }}",
)


def tokenizer_with(folder, template, special=()):
    write_tokenizer(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer
