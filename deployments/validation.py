"""Field types and plain error messages, for settings and for the bodies of requests."""

import difflib
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

_MAX_UNKNOWN_KEYS_REPORTED = 5
_MAX_KEY_LENGTH_REPORTED = 80
_NEAR_SPELLING = 0.7
"""The share of their letters that two words must have in common, in order."""


class ConfigError(ValueError):
    """A mistake in the config file or the environment. The message names each bad setting."""


def _refuse_boolean(value: Any) -> Any:
    """YAML reads `yes` and `on` as true, which pydantic would then accept as the number 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def fold_case(value: Any) -> Any:
    """Strips and lowers a string, and leaves any other value for the field's type to judge."""
    if isinstance(value, str):
        return value.strip().lower()
    return value


def _refuse_tiny_resource(amount: float) -> float:
    """Ray counts CPUs and GPUs in fixed point, and cannot reserve a very small fraction."""
    if 0 < amount < 0.001:
        raise ValueError("should be 0 or at least 0.001")
    return amount


def _require_exact_as_float(amount: Decimal) -> Decimal:
    """JSON's numbers are read as 64-bit floats, which hold any 15 digits exactly."""
    if len(amount.normalize().as_tuple().digits) > 15:
        raise ValueError("should have at most 15 significant digits")
    return amount


NotBoolean = BeforeValidator(_refuse_boolean)
AnyCase = BeforeValidator(fold_case)
Count = Annotated[int, Field(ge=0), NotBoolean]
PositiveCount = Annotated[int, Field(ge=1), NotBoolean]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), NotBoolean]
PositiveAmount = Annotated[float, Field(gt=0, allow_inf_nan=False), NotBoolean]
Resource = Annotated[Amount, AfterValidator(_refuse_tiny_resource)]
Money = Annotated[
    Decimal,
    Field(ge=0, max_digits=18, decimal_places=6),
    NotBoolean,
    AfterValidator(_require_exact_as_float),
    PlainSerializer(float, return_type=float, when_used="json"),
]
Name = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]


def near_spelling(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is probably a misspelling of, if there is one."""
    by_lower_case = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=_NEAR_SPELLING)
    return by_lower_case[matches[0]] if matches else None


def describe_unknown_keys(given: Iterable[Any], known: Iterable[str]) -> list[str]:
    """Returns a message for each of the first few unknown keys, with any near spelling."""
    valid_keys = list(known)
    unknown_keys = (key for key in given if key not in valid_keys)
    messages = []
    for key in islice(unknown_keys, _MAX_UNKNOWN_KEYS_REPORTED):
        shown = str(key)[:_MAX_KEY_LENGTH_REPORTED]
        message = f"unknown key {shown!r}"
        if nearest := near_spelling(shown, valid_keys):
            message += f"; the nearest valid key is {nearest!r}"
        messages.append(message)
    return messages


def field_path(location: Iterable[int | str]) -> str:
    """Writes the location of a pydantic error as a path, such as `models[0].name`."""
    path = ""
    for part in location:
        if isinstance(part, int):
            path += f"[{part}]"
        else:
            path += f".{part}"
    return path.removeprefix(".")


def describe_errors(error: ValidationError, within: tuple[int | str, ...] = ()) -> str:
    """Returns a line for each problem. `within` is where the validated value lies in its file."""
    lines = []
    for problem in error.errors():
        line = problem["msg"].removeprefix("Value error, ")
        if isinstance(problem["input"], str | int | float):
            line += f" (got {problem['input']!r})"
        path = field_path((*within, *problem["loc"]))
        if path:
            line = f"{path}: {line}"
        lines.append(line)
    return "\n".join(lines)


def digest_of(settings: Any) -> str:
    """A short hash of plain data."""
    canonical = json.dumps(settings, sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


class Section(BaseModel):
    """A mapping of settings that refuses unknown keys, and reads null as "use the default"."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, extra="forbid")
    null_clears: ClassVar[Collection[str]] = ()
    """The keys for which a null is kept as a value, so that an update can clear the setting."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, str | int | float | list):
            first_key = next(iter(cls.model_fields))
            raise ValueError(f"should be a mapping with keys such as {first_key!r}")
        if not isinstance(given, Mapping):
            return given
        problems = cls._describe_misplaced_keys(given)
        if not problems:
            problems = describe_unknown_keys(given, cls.model_fields)
        if problems:
            raise ValueError("; ".join(problems))
        return {
            key: value
            for key, value in given.items()
            if value is not None or key in cls.null_clears
        }

    @classmethod
    def _describe_misplaced_keys(cls, given: Mapping[Any, Any]) -> list[str]:
        """Returns a message for each key that belongs one level down, in a nested section."""
        messages = []
        for section_name, field in cls.model_fields.items():
            if not isinstance(field.default, Section):
                continue
            for key in type(field.default).model_fields:
                if key in given and key not in cls.model_fields:
                    messages.append(f"unknown key {key!r}; it belongs under {section_name!r}")
        return messages
