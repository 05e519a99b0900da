"""From generated tokens to a reply: stop strings, reasoning, tool calls and grammars.

When a model loads:

    detect.py              picks the model's formats, and gives them as a `Markup` (markup.py)
    learning/              works formats out from what the chat template renders
    formats.py             what a format describes; its texts are patterns (patterns.py)
    known_formats.py       the formats that have names; harmony.py has that of gpt-oss
    response_templates.py  fills gaps from a tokenizer's response template

For each request:

    planning.py            decides which parsers and which grammar a prompt's replies need
    prefill.py             starts that grammar after what the client has written of the answer
    reply.py               runs the parsers and the grammar over one reply, a token at a time
    parsers/               split a reply's text into reasoning, content and tool calls
    grammar/               restricts the next token (masks.py), so that a reply obeys its schema
    thinking_budget.py     closes reasoning that has used up its tokens
    schemas.py             reads JSON schemas, for both the parsers and the grammars
    argument_types.py      does so for arguments that are not written as JSON
    string_rules.py        does so for the lengths, patterns and formats of their strings
    rewriting/             rewrites a client's schema in the keywords that a grammar can enforce
    sets.py                drops the repeated items of a set, which no grammar can forbid
    stops.py               finds stop strings

Both the parser and the grammar follow a format, so a new model family usually needs no code.
"""
