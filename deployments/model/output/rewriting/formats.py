"""Patterns for the values of `format`. llguidance knows formats only for the values of JSON.

These serve for keys, and for strings without quotes. They match each format's usual texts.
"""

from deployments.model.output.rewriting.scalars import DATE

_HEX = "[0-9a-fA-F]"
_LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_HOURS_AND_LESS = r"T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)"
_DAYS_AND_MORE = r"(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)"


def _groups(least: int, most: int) -> str:
    """From `least` to `most` groups of an IPv6 address, with colons between them."""
    if not most:
        return ""
    groups = f"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{{max(least - 1, 0)},{most - 1}}}"
    return groups if least else f"(?:{groups})?"


_SHORTENED_IPV6 = [f"{_groups(count, count)}::{_groups(0, 7 - count)}" for count in range(8)]
_IPV6 = f"(?:{'|'.join([_groups(8, 8), *_SHORTENED_IPV6])})"

_IN_SEGMENT = rf"(?:[\w.~!$&'()*+,;=:@-]|%{_HEX}{{2}})"
_IN_QUERY = f"(?:{_IN_SEGMENT}|[/?])"
_AUTHORITY = rf"(?:[\w.~:-]+@)?(?:[\w.-]*|\[{_IPV6}\])(?::\d{{1,5}})?"
_PATH = f"(?:/{_IN_SEGMENT}*)*"
_URI = (
    f"[a-zA-Z][a-zA-Z0-9+.-]*:(?://{_AUTHORITY}|/?{_IN_SEGMENT}+){_PATH}"
    rf"(?:\?{_IN_QUERY}*)?(?:#{_IN_QUERY}*)?"
)

FORMAT_PATTERNS = {
    "uuid": f"^{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}$",
    "date": f"^{DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{DATE}T{_TIME}$",
    "duration": rf"^P(?:{_DAYS_AND_MORE}(?:{_HOURS_AND_LESS})?|{_HOURS_AND_LESS}|\d+W)$",
    "email": rf"^[\w+'-]+(?:\.[\w+'-]+)*@{_LABEL}(?:\.{_LABEL})+$",
    "hostname": rf"^{_LABEL}(?:\.{_LABEL})*$",
    "ipv4": f"^{_IPV4}$",
    "ipv6": f"^{_IPV6}$",
    "uri": f"^{_URI}$",
}
