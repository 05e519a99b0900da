"""Output parsers, which split a reply's text into reasoning, content and tool calls.

Text passes through two parsers in turn. A `ReasoningParser` takes the reasoning off the front, and
the `AnswerParser` splits the rest into content and tool calls. Every parser takes text in pieces,
and must give the same result however the text was split.

A new parser is a module in this folder, chosen in `ReplyParser` (output/reply.py). Most model
families need none, as their formats are learned from their chat templates.
"""
