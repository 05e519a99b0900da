"""The languages that Whisper knows, and the ways in which clients name them."""

from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

ENGLISH = "en"
NAMES: dict[str, str] = LANGUAGES
"""Each language's English name, by Whisper's code for it."""

# Whisper's codes for Javanese, Norwegian and Tagalog are not the ones that browsers give.
_OTHER_CODES = {"jv": "jw", "nb": "no", "fil": "tl"}


def language_code(given: str) -> str:
    """Whisper's code for `de`, `de-AT`, `de_AT` or `German`. The result may be no language's."""
    name = given.strip().lower()
    if name in TO_LANGUAGE_CODE:
        return str(TO_LANGUAGE_CODE[name])
    code = name.replace("_", "-").partition("-")[0]
    return _OTHER_CODES.get(code, code)
