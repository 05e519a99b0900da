"""Rewrites a client's JSON schema in the few keywords that llguidance enforces correctly.

A value that fits the rewritten schema fits the client's. The reverse holds too, wherever those
keywords can say the same.

- `rewrite`: the way in, which runs the steps below.
- `references`, `dialects`: one spelling for every draft, and every `$ref` in one place.
- `unions`, `negation`: `oneOf`, `not`, `if` and dependencies, as `anyOf` and `allOf`.
- `keys`, `scalars`, `unique_items`: the keywords of objects, of strings and numbers, and of sets.
- `formats`: a pattern for each `format`.
- `recursion`: takes out what could be begun and never finished.
- `patterns`, `regex_syntax`, `automata`: regular expressions without look-ahead.
"""
