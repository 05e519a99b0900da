"""Why a model cannot be served in some way."""


class UnsupportedModelError(Exception):
    """A description or a runner cannot serve this model. The message says why."""


class MismatchError(UnsupportedModelError):
    """What should have served this model gave other results than transformers."""
