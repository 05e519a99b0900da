"""From generated tokens to a reply: stop strings, reasoning, tool calls and grammars.

    formats.py   describes how each model family writes reasoning and tool calls
    detect.py    picks a model's formats from its templates, when the model loads
    planning.py  decides, for each prompt, which parsers and which grammar its replies need
    reply.py     runs those parsers and that grammar over one reply, a token at a time
    parsers/     split a reply's text into reasoning, content and tool calls
    grammar/     restricts the next token, so that a reply obeys its schema
    rewriting/   rewrites a client's schema in the keywords that a grammar can enforce
    sets.py      drops the repeated items of a set, which no grammar can forbid
    schemas.py   reads JSON schemas, for both the parsers and the grammars
    stops.py     finds stop strings

To parse a new model family's output, describe its format in formats.py. Both the parser and the
grammar follow that description. Only a format that cannot be described there needs a new module in
parsers/, which reply.py then has to choose.
"""
