"""What a model reads in place of content that it cannot use.

An agent sends its whole history with every turn. Refusing something that a tool returned would
therefore refuse every later turn too.
"""


def left_out(what: str, why: str = "this model cannot read it") -> str:
    """`what` starts the sentence, as in "An image"."""
    return f"[{what} was left out: {why}.]"
