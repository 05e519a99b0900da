"""Speculative decoding: guessing tokens, so that one step can yield several.

A guess never decides a token. The sampler does, and a guess is kept only if the two agree.
"""
