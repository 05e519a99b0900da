"""Real chat templates, and small ones in further styles, with what each should be found to do."""

import functools
import json
import re
from pathlib import Path
from typing import NamedTuple

from transformers import GPT2Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support import models, needs
from tests.support.replies import FakeModel

QUESTION = {"role": "user", "content": "Well?"}
THINKING = {"enable_thinking": True, "thinking": True}


class Template(NamedTuple):
    """What a reader of the template sees in it. Nothing here comes from the code under test."""

    tool_format: str
    header: str = "<|im_start|>assistant\n"
    """The last text before the part of a turn that the model writes."""
    end: str = "<|im_end|>"
    """The token that follows the last call."""
    reasoning_field: str | None = None
    """Set if the template writes the reasoning that comes before a call."""
    most_calls: int = 3
    source: str | None = None
    """The Jinja text, if the template is not one of the real ones."""


def _chatml(call, between="", before="", after="", turn="{{ m.content }}"):
    """A template whose `call` writes the call `c`, whose function is `f`."""
    return (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.role == 'assistant' %}" + turn + "{% else %}{{ m.content }}{% endif %}"
        "{% if m.tool_calls %}" + before + "{% for c in m.tool_calls %}{% set f = c.function %}"
        "{% if not loop.first %}{{ '" + between + "' }}{% endif %}" + call + "{% endfor %}"
        f"{after}" + "{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def _each_argument(argument, separator=""):
    return (
        "{% for k, v in f.arguments.items() %}"
        "{% if not loop.first %}" + separator + "{% endif %}" + argument + "{% endfor %}"
    )


_THINKS = "reasoning_content"
_MISTRAL = {"header": "[/INST]", "end": "</s>"}
_GLM = Template("learned_tags", "<|assistant|>", "<|observation|>", _THINKS)
_DEEPSEEK = {"header": "<\uff5cAssistant\uff5c>", "end": "<\uff5cend▁of▁sentence\uff5c>"}
REAL = {
    "ByteDance-Seed-OSS": Template("learned_tags", "<seed:bos>assistant\n", "<seed:eos>", _THINKS),
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": Template(
        "learned_json", "<|CHATBOT_TOKEN|>", "<|END_OF_TURN_TOKEN|>", _THINKS
    ),
    "GLM-4.6": _GLM,
    "GLM-4.7-Flash": _GLM,
    "LFM2.5-Instruct": Template("generic", most_calls=0),
    "Mistral-Small-3.2-24B-Instruct-2506": Template("mistral_args", **_MISTRAL),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": Template("qwen_xml", reasoning_field=_THINKS),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": Template("hermes"),
    "Qwen-Qwen2.5-7B-Instruct": Template("hermes"),
    "Qwen-Qwen3-0.6B": Template("hermes", reasoning_field=_THINKS),
    "Qwen3-Coder": Template("qwen_xml"),
    "Qwen3.5-4B": Template("qwen_xml", reasoning_field=_THINKS),
    "deepseek-ai-DeepSeek-V3.1": Template("learned_json", **_DEEPSEEK),
    "deepseek-ai-DeepSeek-V4": Template("learned_tags", **_DEEPSEEK, reasoning_field=_THINKS),
    "google-gemma-4-31B-it": Template("gemma4", "<|turn>model\n", "<|tool_response>", _THINKS),
    "meta-llama-Llama-3.3-70B-Instruct": Template(
        "llama3_json", "assistant<|end_header_id|>\n\n", "<|eot_id|>", most_calls=1
    ),
    "mistralai-Ministral-3-14B-Reasoning-2512": Template("mistral_args", **_MISTRAL),
    "mistralai-Mistral-Nemo-Instruct-2407": Template("mistral", **_MISTRAL),
    "moonshotai-Kimi-K2": Template("learned_json", "assistant<|im_middle|>"),
    "openai-gpt-oss-120b": Template(
        "harmony", "<|start|>assistant", "<|call|>", "thinking", most_calls=1
    ),
}
_AS_TEXT_OR_JSON = "{{ v if v is string else v | tojson }}"
MADE_UP = {
    "as in Python": Template(
        "learned_python",
        source=_chatml(
            "{{ f.name }}("
            + _each_argument("{{ k }}={{ '%r' | format(v) if v is not mapping else v }}", ", ")
            + ")",
            *("\\n", "<run>", "</run>"),
        ),
    ),
    "the name as a key": Template(
        "learned_json",
        source=_chatml('{"{{ f.name }}": {{ f.arguments | tojson }}}', ", ", "<go>[", "]</go>"),
    ),
    "an id first, and the name twice": Template(
        "learned_json",
        source=_chatml(
            "<do>{{ c.id }}<to>{{ f.name }}<as>{{ f.name }} {{ f.arguments | tojson }}</do>"
        ),
    ),
    "the type of each value": Template(
        "learned_tags",
        source=_chatml(
            '<use tool="{{ f.name }}" n="{{ loop.index }}">'
            + _each_argument(
                '<arg key="{{ k }}" type="{{ "string" if v is string else "boolean" if v is boolean'
                ' else "number" if v is number else "null" if v is none else "object" if v is '
                'mapping else "array" }}">' + _AS_TEXT_OR_JSON + "</arg>"
            )
            + "</use>"
        ),
    ),
    "CDATA where it is needed": Template(
        "learned_tags",
        source=_chatml(
            '<fn name="{{ f.name }}">'
            + _each_argument(
                '<p name="{{ k }}">{% if v is string and "<" in v %}<![CDATA[{{ v }}]]>'
                "{% else %}{{ v }}{% endif %}</p>"
            )
            + "</fn>"
        ),
    ),
    "markers around the answer": Template(
        "learned_json",
        reasoning_field="thought",
        source=_chatml(
            "<|act|>{{ f.name }}\n{{ f.arguments | tojson }}<|done|>",
            turn="{% if m.thought %}<|muse|>{{ m.thought }}<|done|>{% endif %}"
            "{% if m.content %}<|say|>{{ m.content }}<|done|>{% endif %}",
        ),
    ),
    "no marker at all": Template(
        "learned_json",
        source=_chatml('{"tool": "{{ f.name }}", "input": {{ f.arguments | tojson }}}', "\\n"),
    ),
}
TEMPLATES = REAL | MADE_UP
WRITE_CALLS = [name for name, template in TEMPLATES.items() if template.most_calls]


def source_of(name):
    return TEMPLATES[name].source or needs.spec(f"chat-templates/{name}.jinja").read_text()


def tokenizer_for(source, more_tokens=()):
    """SmolLM2's bytes and first merges, and a special token for each marker in the template."""
    vocab, merges = _first_tokens()
    words = GPT2Tokenizer(vocab=vocab, merges=merges, bos_token="<s>", eos_token="</s>")
    markers = re.findall(r"<[|\uff5c][^<>\s]+>|<[^<>\s]+\|>|\[/?[A-Z_]+\]|</?seed:\w+>", source)
    markers += [each for each in TEMPLATES["deepseek-ai-DeepSeek-V4"][1:3] if each in source]
    words.add_tokens(sorted(set(markers)), special_tokens=True)
    words.add_tokens(list(more_tokens))
    words.chat_template = source
    return words


@functools.cache
def _first_tokens():
    whole = json.loads(Path(models.folder(models.SMOL), "tokenizer.json").read_text())["model"]
    vocab = {token: index for token, index in whole["vocab"].items() if index < 700}
    merges = [tuple(merge.split(" ")) for merge in whole["merges"][:700]]
    return vocab, [pair for pair in merges if {*pair, "".join(pair)} <= vocab.keys()]


@functools.cache
def model_for(name):
    return FakeModel(words=tokenizer_for(source_of(name)), context=16384)


def written_by(name, tools, calls=(), text="", reasoning=""):
    """What the template says that its model writes after the prompt, without the turn's end."""
    template = TEMPLATES[name]
    message = {"role": "assistant", "content": text}
    if reasoning:
        message[template.reasoning_field] = reasoning
    if calls:
        message["tool_calls"] = [
            {"type": "function", "id": f"abcd{index:05}", "function": {"name": n, "arguments": a}}
            for index, (n, a) in enumerate(calls)
        ]

    def after_header(messages, **options):
        definitions = [
            {"type": "function", "function": {"description": "Does."} | vars(each)}
            for each in tools
        ]
        (rendered,), _ = render_jinja_template(
            [messages],
            definitions,
            chat_template=source_of(name),
            bos_token="<s>",
            eos_token="</s>",
            **THINKING | options,
        )
        return rendered.partition(QUESTION["content"])[2].partition(template.header)[2]

    in_prompt = after_header([QUESTION], add_generation_prompt=True).strip()
    return after_header([QUESTION, message]).removeprefix(in_prompt).partition(template.end)[0]
