"""Guesses tokens, so that one step can yield several. A guess never decides a token: the sampler does."""
