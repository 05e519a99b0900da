"""Constrained decoding: keeps a reply within a schema or grammar, by means of llguidance.

lark.py          writes the Lark grammar of a request's constraint and tool calls
arguments.py     writes the part of that grammar for one tool's arguments
custom_input.py  writes the part for a custom tool's input, from the client's own grammar
client_lark.py   reads such a grammar
client_regex.py  checks the regular expressions in it
key_values.py    writes that part for arguments in tags or in Python's syntax
members.py       writes the part for an object's members, in any order
strings.py       writes the part for a string that is not JSON
json_values.py   writes the part for a JSON value
wide_objects.py  writes that part for objects with thousands of properties
lexemes.py       writes literals and regular expressions, and collects rules
compiler.py      compiles grammars
cache.py         keeps the ones that were used last
checker.py       tries each grammar in a child process first
errors.py        explains to the client why a grammar was refused
state.py         follows one reply through its grammar, and gives the token masks
"""
