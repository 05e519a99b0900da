"""A scripted model that thinks and calls tools in the Hermes format.

The last word of the last message picks its script.
"""

from transformers import AutoTokenizer

from tests.support import models

WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}
CLOCK = {
    "name": "get_time",
    "parameters": {"type": "object", "properties": {"offset": {"type": "integer"}}},
}
THOUGHT = "They ask two things."
TEXT = "Let me check."
CALLS = [("get_weather", '{"city": "Paris 🦩"}'), ("get_time", '{"offset": 12}')]

# Each piece is one token.
_SCRIPTS = [
    [
        *("WEATHER", "<think>", "\nThey ask", " two things.\n", "</think>"),
        *("\n\nLet me", " check.\n", "<tool_call>"),
        *('\n{"name": "get_weather", "arguments": {"city": "Pa', "ris ", '🦩"}}\n</tool_call>'),
        *('\n<tool_call>\n{"name": "get_time", "arguments": {"offset": 1', "2}}\n</tool_call>"),
    ],
    ["SUNNY", "It is sunny", " in Paris."],
    # These call tools of Codex CLI. Each call's result ends with the word for the next script.
    [
        *("EDITING", "I will edit.\n<tool_call>"),
        '\n{"name": "apply_patch", "arguments": {"input": "*** Begin Patch\\n'
        '*** Add File: RUNNING\\n+say \\"SUNNY\\"\\n*** End Patch"}}\n</tool_call>',
    ],
    [
        *("RUNNING", "I will run.\n<tool_call>"),
        '\n{"name": "exec_command", "arguments": {"cmd": "echo SUNNY", "login": false, '
        '"yield_time_ms": 30000}}\n</tool_call>',
    ],
]
_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    '{% for c in m.tool_calls or [] %}<tool_call>{"name": "{{ c.function.name }}", '
    '"arguments": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}'
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if reasoning_effort %}({{ reasoning_effort }}){% endif %}"
    "{{ messages[-1].content.split() | last }}{% endif %}"
)


def save(path, scripts=_SCRIPTS):
    words = AutoTokenizer.from_pretrained(models.folder(models.SMOL))
    words.add_tokens([piece for script in scripts for piece in script])
    words.chat_template = _TEMPLATE
    return models.save_scripted(path, words, ["".join(script) for script in scripts], context=2**15)
