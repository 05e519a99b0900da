"""Keeps transformers from warning about models that are only built to be examined."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers.utils import logging


@contextmanager
def transformers_silenced() -> Iterator[None]:
    """Its advice, such as to install faster kernels, would not apply to the model that serves."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
